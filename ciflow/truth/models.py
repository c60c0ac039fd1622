"""How far a whole model's numbers may be from its float64 reference.

No formula covers every model, so the reference is run again with rounding errors simulated, and how far that
moves a result is the measure. The simulation is in float64 too: a fault in a kernel for a narrower type
cannot widen its own bound.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ciflow.spec.dtypes import FLOATS, DType
from ciflow.spec.rules import Tolerance
from ciflow.truth.expected import Expected
from ciflow.truth.tensors import Doubles

_ORIGIN = "the model's own bound"
_MARGIN = 4

# The deviation of the relative error that a layer leaves. In f32 that is the error of its long sums and
# approximations. Halves are summed in f32, so theirs is one rounding; but onnxruntime-web sums in f16.
_NOISE = {DType.F32: 2.0**-17, DType.F16: 2.0**-12, DType.BF16: 2.0**-9}
_NOISE_OF_F16_SUMS = 2.0**-10


def noise_of(dtype: DType, *, webgpu: bool) -> float:
    return _NOISE_OF_F16_SUMS if webgpu and dtype is DType.F16 else _NOISE[dtype]


def norm(values: Doubles) -> float:
    return float(np.linalg.norm(values.reshape(-1)))


def expected_output(exact: Doubles, disturbed: Sequence[Doubles], dtype: DType, noise: float) -> Expected:
    """Every element may be off by as much as the worst one moved, since they share their sums."""
    moved = max(float(np.abs(other - exact).max()) for other in disturbed)
    # Among few elements, the worst may by luck have hardly moved.
    least = noise * float(np.abs(exact).max())
    allowed = _MARGIN * (moved + least) + FLOATS[dtype].smallest_normal
    return Expected(dtype=dtype, values=exact, allowed=np.full(exact.shape, allowed), origin=_ORIGIN)


def gradient_bounds(
    exact: Mapping[str, Doubles],
    disturbed: Sequence[Mapping[str, Doubles]],
    layers: Iterable[Sequence[str]],
    dtype: DType,
    noise: float,
    rule: Tolerance | None,
) -> dict[str, Expected]:
    """For the norm of each gradient's error.

    Single elements have no useful bound: where rounding takes a value across the kink of a ReLU, a few jump.
    """
    bounds = {}
    typical = float(np.median([norm(values) / math.sqrt(values.size or 1) for values in exact.values()]))
    floor = noise * typical + FLOATS[dtype].smallest_normal * FLOATS[dtype].eps
    for names in layers:
        # A gradient that cancels to zero, as that of a bias before a softmax, has the error of its terms.
        whole = math.hypot(*(norm(exact[name]) for name in names))
        for name in names:
            values = exact[name]
            moved = max(norm(other[name] - values) for other in disturbed)
            allowed = _MARGIN * (moved + noise * whole + floor * math.sqrt(values.size))
            spread = np.full(values.shape, allowed / math.sqrt(values.size or 1))
            ruled = Expected(dtype=dtype, values=values, allowed=spread, origin=_ORIGIN).under(rule)
            total = np.array(norm(ruled.allowed))
            bounds[name] = Expected(dtype=dtype, values=np.array(0.0), allowed=total, origin=ruled.origin)
    return bounds
