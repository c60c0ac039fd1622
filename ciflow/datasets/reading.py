"""A model's `data`, checked against what the model declares."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ciflow.datasets import INPUTS, LABELS, Array, Samples
from ciflow.datasets.files import as_array, read_tensors
from ciflow.datasets.images import list_images, read_images
from ciflow.matrix.model_table import Images, Input, ModelTable
from ciflow.spec.errors import BadInput


def read_samples(path: Path, model: ModelTable) -> Samples:
    if not path.is_dir():
        return samples_of(read_tensors(path), path.name, model)
    classes = list_images(path, (1, *model.outputs[0])[-1])
    files = [file for paths in classes.values() for file in paths]
    labels = [label for label, paths in classes.items() for _ in paths]
    return samples_of(
        (read_images(files, model.inputs[0].shape, model.images.crop), labels), path.name, model
    )


def samples_of(content: Any, source: str, model: ModelTable) -> Samples:
    """`content` is the inputs and then the labels, or has them by name."""
    if isinstance(content, Mapping):
        content = _by_name(content, source, model)
    if not isinstance(content, tuple | list) or len(content) != len(model.inputs) + 1:
        raise BadInput(f"{source} must give {len(model.inputs) + 1} arrays: each input's, then the labels")
    *arrays, labels = map(as_array, content)
    if labels.ndim == 0 or not len(labels):
        raise BadInput(f"{source} has no samples")
    inputs = [
        _checked(array, len(labels), declared, model.images, source)
        for array, declared in zip(arrays, model.inputs, strict=True)
    ]
    return Samples(tuple(inputs), _labels(labels, model.outputs[0], source))


def _by_name(content: Mapping[str, Any], source: str, model: ModelTable) -> list[Any]:
    if len(model.inputs) == 1:
        names = [name if (name := model.inputs[0].name) and name in content else INPUTS]
    else:
        names = [one.name or f"{INPUTS}{number}" for number, one in enumerate(model.inputs)]
    if lacking := [name for name in (*names, LABELS) if name not in content]:
        raise BadInput(f"{source} lacks {' and '.join(lacking)}", f"it has: {', '.join(map(str, content))}")
    return [content[name] for name in (*names, LABELS)]


def _checked(array: Array, count: int, declared: Input, images: Images, source: str) -> Array:
    if array.shape != (wanted := (count, *declared.shape)):
        raise BadInput(f"{source} has inputs of shape {list(array.shape)}; expected {list(wanted)}")
    if declared.dtype != "float":
        if array.dtype.kind not in "iub":
            raise BadInput(f"{source} has {array.dtype} values for an input of {declared.dtype}")
        return array.astype(np.int64 if declared.dtype == "int" else np.bool_)
    if array.dtype == np.uint8:
        return _normalized(array, images)
    if not np.isfinite(array).all():
        raise BadInput(f"{source} has inputs that are NaN or infinite")
    return array.astype(np.float32)


def _normalized(pixels: Array, images: Images) -> Array:
    if not {len(images.mean), len(images.std)} <= {1, pixels.shape[1]}:
        raise BadInput(f"`mean` and `std` need one number, or one for each of {pixels.shape[1]} channels")
    per_channel = (-1, *[1] * (pixels.ndim - 2))
    mean, std = (np.array(numbers, np.float32).reshape(per_channel) for numbers in (images.mean, images.std))
    return np.asarray((pixels.astype(np.float32) / 255 - mean) / std, np.float32)


def _labels(labels: Array, output: tuple[int, ...], source: str) -> Array:
    """Integers are classes, and a negative one is ignored. Floats are the values to predict."""
    if labels.dtype.kind not in "iubf":
        raise BadInput(f"{source} has labels that are no numbers")
    are_values = labels.dtype.kind == "f"
    if labels.shape != (wanted := (len(labels), *(output if are_values else output[:-1]))):
        raise BadInput(
            f"{source} has {labels.dtype} labels of shape {list(labels.shape)}; expected {list(wanted)}",
            "classes are integers; floats are values to predict, in the shape of the first output",
        )
    if are_values:
        return labels.astype(np.float32)
    if not 0 <= labels.max() < (classes := (1, *output)[-1]):
        raise BadInput(f"{source} has the label {labels.max()}, and the model's are 0 to {classes - 1}")
    return labels.astype(np.int64)
