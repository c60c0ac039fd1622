"""How the values of one input are drawn. What a function here draws must never change."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from ciflow.core.dtypes import FLOATS, DType, FloatFormat
from ciflow.kernels.numerics.tensors import Shape

# RandomState is the one generator whose streams numpy promises never to change.
Draw = Callable[[RandomState], ArrayLike]
Distribution = Callable[[Shape], Draw]
INF, NAN = float("inf"), float("nan")


def limits(dtype: DType) -> FloatFormat:
    return FLOATS.get(dtype, FLOATS[DType.F32])


def normal(shape: Shape, scale: float = 1.0, mean: float = 0.0) -> Draw:
    if (scale, mean) == (1, 0):
        return lambda rng: rng.standard_normal(shape)
    return lambda rng: mean + scale * rng.standard_normal(shape)


def uniform(shape: Shape, low: float, high: float) -> Draw:
    return lambda rng: rng.uniform(low, high, shape)


def integers(shape: Shape, low: int, high: int) -> Draw:
    """From `low` to `high`, both included."""
    return lambda rng: rng.randint(low, high + 1, shape, dtype=np.int64)


def bernoulli(shape: Shape, chance: float = 0.5) -> Draw:
    return lambda rng: rng.uniform(size=shape) < chance


def signed(draw: Draw) -> Draw:
    def with_signs(rng: RandomState) -> ArrayLike:
        values = np.asarray(draw(rng))
        return np.where(rng.uniform(size=values.shape) < 0.5, -values, values)

    return with_signs


def then(draw: Draw, change: Callable[[NDArray[Any]], ArrayLike]) -> Draw:
    return lambda rng: change(np.asarray(draw(rng)))


def with_values(draw: Draw, values: Mapping[Any, float]) -> Draw:
    """With some elements, given by index, replaced."""

    def plant(array: NDArray[Any]) -> ArrayLike:
        for index, value in values.items():
            array[index] = value
        return array

    return then(draw, plant)


def typical(dtype: DType) -> Distribution:
    """Ordinary values of a dtype."""
    if dtype.is_real:
        return normal
    if dtype is DType.BOOL:
        return bernoulli
    return partial(integers, low=0 if dtype.is_unsigned else -100, high=255 if dtype is DType.U8 else 100)


def extremes(dtype: DType) -> list[float]:
    """Values that only survive if they are never put through another type."""
    if dtype is DType.BOOL:
        return [0, 1]
    if dtype is DType.U32:
        return [0, 1, 255, 65_537, 2**24 + 1, 2**31 - 1, 2**31, 2**31 + 1, 2**32 - 2, 2**32 - 1]
    if dtype is DType.I32:
        return [0, 1, -1, 255, -65_537, 2**24 + 1, -(2**24) - 1, 2**31 - 2, 2**31 - 1, -(2**31) + 1]
    if dtype is DType.I64:
        return [0, 1, -1, 2**24 + 1, 2**31, -(2**31) - 1, 2**32, 2**32 + 1, 2**53 - 1, -(2**53) + 1]
    if dtype in (DType.I8, DType.U8):
        return [0, 1, 15, 16, 126, 127, *((128, 129, 254, 255) if dtype.is_unsigned else (-1, -127))]
    finfo = limits(dtype)
    return [
        0,
        1 + finfo.eps,
        -1 / 3,
        finfo.smallest_normal,
        -finfo.smallest_normal,
        finfo.largest,
        -finfo.largest,
    ]
