"""quantize and dequantize: blocks whose scales differ, vanish or sit on one side of zero."""

from collections.abc import Iterator

import numpy as np

from ciflow.spec.dtypes import DType
from ciflow.spec.ops import Op
from ciflow.truth.cases.elementwise import shaped
from ciflow.truth.cases.recipe import Recipe, normal, planted, recipe, then, uniform


def recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    yield from shaped(dtype, [normal])
    yield recipe("zeros", np.zeros(512))
    yield recipe("one-zero-group", then(normal((512,)), lambda values: values * (np.arange(512) // 32 != 5)))
    yield recipe("constant", np.repeat([3.0, -3.0], 256))
    yield recipe("positive", uniform((512,), 2, 5))
    yield recipe("negative", uniform((512,), -5, -2))
    yield recipe("outliers", planted(normal((512,)), {0: -40, 63: 40, 255: -90, 300: 25}))
    yield recipe("ramp", np.linspace(-127, 127, 512))
    yield recipe("small", normal((512,), 0.004))  # as real weights are: the f16 step is subnormal
    yield recipe("large", normal((512,), 1e5))
