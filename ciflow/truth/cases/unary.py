"""Unary ops: a ladder of magnitudes, cut to each op's domain, and the points where its formula changes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ciflow.spec.dtypes import BLOCKS, FLOATS, DType
from ciflow.spec.ops import Op
from ciflow.truth.cases.elementwise import shaped
from ciflow.truth.cases.recipe import (
    INF,
    NAN,
    Drawer,
    Recipe,
    extremes,
    limits,
    nonfinite,
    recipe,
    signed,
    typical,
    uniform,
)
from ciflow.truth.tensors import Tensor


@dataclass(frozen=True)
class Domain:
    """Where the op's result is finite in the dtype, ends included."""

    low: float
    high: float
    pole_at_zero: bool = False


def domain_of(op: str, dtype: DType) -> Domain:
    edges = limits(dtype)
    top, least, below_one = edges.largest, edges.smallest_normal, 1 - edges.eps / 2
    # Backing off by a rounding keeps the input, and so the result, on the finite side.
    log_top = math.log(top) * (1 - edges.eps) - 0.01
    domains = {
        **dict.fromkeys(["log", "log2", "log10", "rsqrt"], Domain(least, top)),
        **dict.fromkeys(["asin", "acos"], Domain(-1, 1)),
        **dict.fromkeys(["exp", "expm1"], Domain(-top, log_top)),
        **dict.fromkeys(["sinh", "cosh"], Domain(-log_top, log_top)),
        "sqrt": Domain(0, top),
        "log1p": Domain(-below_one, top),
        "atanh": Domain(-below_one, below_one),
        "acosh": Domain(1, top),
        "exp2": Domain(-top, log_top / math.log(2)),
        "square": Domain(-math.sqrt(top) * 0.99, math.sqrt(top) * 0.99),
        "reciprocal": Domain(-1 / least, 1 / least, pole_at_zero=True),
        "tan": Domain(-1000, 1000),
    }
    # PyTorch's own activations multiply x by up to 6 on the way.
    return domains.get(op, Domain(-top / 8, top / 8))


def _both_signs(*magnitudes: float) -> list[float]:
    return [sign * magnitude for magnitude in magnitudes for sign in (1, -1)]


def _around(points: Sequence[float], eps: float) -> list[float]:
    return [point * (1 + step) for point in points for step in (-1 / 64, -eps, -eps / 2, 0, eps, 1 / 64)]


def _ladders(dtype: DType, domain: Domain) -> dict[str, list[float]]:
    edges = limits(dtype)
    whole = 1 / edges.eps
    return {
        "zeros": [0.0, -0.0],
        "tiny": _both_signs(
            edges.smallest_normal, 1e-30, 1e-20, 1e-10, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 3e-4, 1e-3
        ),
        "small": _both_signs(*(2.0 ** -np.arange(0.5, 10, 0.25))),
        "near-one": _both_signs(*(1 + sign * 2.0**-bits for bits in range(1, 25) for sign in (1, -1)), 1),
        # Where activations bend or switch to another formula.
        "corners": _around(_both_signs(0.5, 1, 2, 3, 6, 20), edges.eps),
        "sweep": list(np.linspace(-10, 10, 321)),
        "halves": _both_signs(*np.arange(0.5, 8, 0.5), 0.5 - edges.eps / 4, whole / 2 - 0.5, whole / 2 + 1.5),
        "whole": _both_signs(whole - 0.5, whole, whole + 1, whole + 3, 2 * whole + 2, 3e9, 5e9),
        "turns": [quarter * math.pi / 2 + 0.1 * side for quarter in range(-8, 9) for side in (-1, 1)],
        "large": _both_signs(10, 11, 12, 15, 17, 20, 30, 44, 45, 50, 80, 87, 89, 90, 100, 127, 256, 1000),
        "huge": _both_signs(1e4, 6e4, 1e6, 1e10, 1e13, 1e19, 2e19, 1e30, 1e37),
        "ends": [domain.low, domain.high],
    }


ATTRS: dict[str, dict[str, dict[str, Any]]] = {
    "gelu": {"tanh": {"approximate": "tanh"}},
    "elu": {"alpha": {"alpha": 0.375}},
    "celu": {"alpha": {"alpha": 2.5}},
    "leaky_relu": {"slope": {"negative_slope": 0.25}, "steep": {"negative_slope": 1.5}},
    "softplus": {"beta": {"beta": 2.0}, "threshold": {"beta": 0.5, "threshold": 2.125}},
    "hardtanh": {"limits": {"min_val": -2.0, "max_val": 0.5}},
    "hardshrink": {"lambd": {"lambd": 2.0}},
    "softshrink": {"lambd": {"lambd": 2.0}},
}


def recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    if dtype in FLOATS:
        yield from _float_recipes(op.name, dtype)
    elif dtype in BLOCKS:
        yield from shaped(dtype, [typical(dtype)])
        yield recipe("zeros", np.zeros(256))
        yield recipe("large", uniform((512,), -1000, 80 if op.name == "exp" else 1000))
    else:
        yield from shaped(dtype, [typical(dtype)])
        yield recipe("extremes", [0, 4097, -46_340, 46_339] if op.name == "square" else extremes(dtype))


def ordinary(op: str, dtype: DType) -> Drawer:
    domain = domain_of(op, dtype)
    if domain.pole_at_zero:
        return lambda shape: signed(uniform(shape, 0.1, 4))
    return lambda shape: uniform(shape, max(domain.low, -4), min(domain.high, 4))


def _float_recipes(op: str, dtype: DType) -> Iterator[Recipe]:
    domain = domain_of(op, dtype)
    yield from shaped(dtype, [ordinary(op, dtype)])
    ladders = {name: _within(values, domain, dtype) for name, values in _ladders(dtype, domain).items()}
    yield from (recipe(name, values) for name, values in ladders.items() if values)
    for variant, attrs in ATTRS.get(op, {}).items():
        for name in ("sweep", "corners", "tiny", "large", "huge"):
            yield recipe(f"{variant}-{name}", ladders[name], **attrs)
    if op == "round":
        yield recipe("decimals", [0.13, -0.17, 2.62, 14.06, 0.0, -7.98], decimals=1)
        yield recipe("decimals-halves", [0.25, 0.75, -0.25, 1.25], decimals=1)
        yield recipe("decimals-negative", [14.0, -16.0, 3.0, 127.0], decimals=-1)
    if op in ("sinh", "cosh") and dtype is DType.F16:
        yield recipe("past-exp", _both_signs(11.25, 11.5, 11.75))  # finite, though exp(x) is not
    yield nonfinite(recipe("nan", [NAN, 1.0, NAN, 0.5] * 9))
    # What gelu, silu, mish and hardswish give at an infinity differs between PyTorch's own kernels.
    if op not in ("gelu", "silu", "mish", "hardswish"):
        yield nonfinite(recipe("infinite", [INF, -INF, 1.0] * 11))
    yield nonfinite(recipe("outside", _both_signs(0, 1, 2, 200) * 5))


def _within(values: Sequence[float], domain: Domain, dtype: DType) -> list[float]:
    least = limits(dtype).smallest_normal
    low, high = Tensor.of([domain.low, domain.high], dtype).values()
    return [
        float(value)
        for given, value in zip(values, Tensor.of(values, dtype).values(), strict=True)
        if low <= value <= high and (abs(value) >= least or (given == 0 and not domain.pole_at_zero))
    ]
