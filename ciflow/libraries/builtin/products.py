"""Programs in which each result is a sum of products, or a fold of a window."""

import math
from collections.abc import Sequence

from ciflow.libraries.builtin.program import Program
from ciflow.libraries.builtin.views import View, broadcast
from ciflow.numerics.calls import Task
from ciflow.numerics.tensors import Shape


def matmul(task: Task) -> Program:
    left, right = (tensor.shape for tensor in task.call.inputs[:2])
    depth = left[-1]
    if task.call.op == "linear":
        rows, columns = math.prod(left[:-1]), math.prod(right[:-1])
        batches = {"left": View([], []), "right": View([], [])}
        steps = {"row_step": 1, "column_step": depth}
    else:
        rows, columns = left[-2] if len(left) > 1 else 1, right[-1] if len(right) > 1 else 1
        batch = task.output.shape[: max(len(left), len(right), 2) - 2]
        batches = {
            "left": broadcast(left[:-2], batch, rows * depth),
            "right": broadcast(right[:-2], batch, depth * columns),
        }
        steps = {"row_step": columns, "column_step": 1}
    return Program(
        template="matmul", params={"rows": rows, "columns": columns, "depth": depth, **batches, **steps}
    )


def _sides(name: str, value: int | Sequence[int], flat: int | None = None) -> dict[str, int]:
    """A pair of parameters. One dimension is taken as two, of which the first is `flat`."""
    sides = [value] if isinstance(value, int) else value
    return {f"{name}_y": sides[0] if flat is None else flat, f"{name}_x": sides[-1]}


def convolution(task: Task) -> Program:
    attrs, weight = task.call.attrs, task.call.inputs[1].shape
    one, zero = (1, 0) if task.call.op == "conv1d" else (None, None)
    params = {
        **_sides("in", task.call.inputs[0].shape[-2:], one),
        **_sides("out", task.output.shape[-2:], one),
        **_sides("kernel", weight[-2:], one),
        **_sides("stride", attrs["stride"], one),
        **_sides("padding", attrs["padding"], zero),
        **_sides("dilation", attrs["dilation"], one),
        "filters": weight[0],
        "group_channels": weight[1],
        "groups": attrs["groups"],
    }
    return Program(template="convolution", params=params)


def pooling(task: Task) -> Program:
    attrs = task.call.attrs
    params = _sides("in", task.call.inputs[0].shape[-2:]) | _sides("out", task.output.shape[-2:])
    if "kernel_size" in attrs:
        params |= {
            **_sides("kernel", attrs["kernel_size"]),
            **_sides("stride", attrs["stride"] or attrs["kernel_size"]),
            **_sides("padding", attrs["padding"]),
            **_sides("dilation", attrs.get("dilation", 1)),
            "count_padding": int(attrs.get("count_include_pad", False)),
            "divisor": attrs.get("divisor_override") or 0,
        }
    return Program(template="pooling", params=params)


def transformer(task: Task) -> Program:
    shapes = [tensor.shape for tensor in task.call.inputs]
    if task.call.op != "rope":
        return _attention(task, shapes)
    pairs = (*shapes[0][:-1], shapes[0][-1] // 2)
    params = {"pairs": pairs[-1], "interleaved": int(task.call.attrs["interleaved"])}
    return Program(
        template="rope",
        params={**params, "cos": broadcast(shapes[1], pairs), "sin": broadcast(shapes[2], pairs)},
    )


def _attention(task: Task, shapes: list[Shape]) -> Program:
    attrs, batch = task.call.attrs, task.output.shape[:-2]
    (queries, depth), (keys, width) = shapes[0][-2:], shapes[2][-2:]

    def heads(shape: Shape) -> View:
        size = shape[-2] * shape[-1]
        if attrs["enable_gqa"]:  # neighbouring query heads share one head of keys and values
            return broadcast((*shape[:-2], 1), (*batch[:-1], shape[-3], batch[-1] // shape[-3]), size)
        return broadcast(shape[:-2], batch, size)

    rows = math.prod(batch) * queries
    return Program(
        template="attention",
        params={
            **{name: heads(shape) for name, shape in zip(("query", "key", "value"), shapes, strict=False)},
            "mask": broadcast(shapes[3] if len(shapes) > 3 else (), (*batch, queries, keys)),
            "queries": queries,
            "keys": keys,
            "depth": depth,
            "width": width,
            "causal": int(attrs["is_causal"]),
            "scale": float(depth**-0.5 if attrs["scale"] is None else attrs["scale"]),
        },
        stages=[rows * keys, rows],
        scratch_bytes=4 * rows * keys,
    )
