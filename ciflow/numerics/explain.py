"""One case laid out for a person: the call, and the result beside what was expected."""

from collections.abc import Iterator

import numpy as np

from ciflow.numerics.calls import Call, Computed
from ciflow.numerics.expected import Expected
from ciflow.numerics.judge import excess
from ciflow.numerics.tensors import Tensor

_ROWS = 12


def signature(call: Call) -> str:
    return f"{call.op}({', '.join([*map(str, call.inputs), *(f'{k}={v!r}' for k, v in call.attrs.items())])})"


def explain(call: Call, expected: Expected, computed: Computed | None) -> Iterator[str]:
    yield signature(call)
    for position, tensor in enumerate(call.inputs):
        layout = f", {call.layouts[position]}" if call.layouts else ""
        shown = np.array2string(tensor.values(), threshold=64, max_line_width=110, precision=9)
        yield f"input {position}{layout}{', the same tensor' if call.twice and position else ''}:\n{shown}"
    outputs = computed.outputs if computed else ()
    for result, output in zip(expected.refined().results, outputs, strict=False):
        if output.shape == result.values.shape:
            yield from _worst(result, output)


def _worst(expected: Expected, output: Tensor) -> Iterator[str]:
    got = output.values()
    ratios = excess(got, expected.values, expected.allowed)
    yield f"result {output}, worst elements first:"
    yield f"{'index':>16} {'got':>18} {'expected':>18} {'allowed':>10}"
    for flat in np.argsort(-ratios, axis=None, kind="stable")[:_ROWS]:
        index = np.unravel_index(flat, ratios.shape)
        numbers = f"{got[index]:>18.10g} {expected.values[index]:>18.10g} {expected.allowed[index]:>10.3g}"
        yield f"{list(map(int, index))!s:>16} {numbers}{'  wrong' if ratios[index] > 1 else ''}"
