"""The tiers build and shapes, and what the others also ask of a model's outputs."""

from collections.abc import Callable, Sequence

import numpy as np

from ciflow.backends.models.messages import Arrays, Unmet
from ciflow.spec.names import counted
from ciflow.spec.results import Status
from ciflow.suites.models.bench import Bench
from ciflow.suites.models.listing import ModelCase
from ciflow.truth.calls import Call
from ciflow.truth.judge import Verdict, compare
from ciflow.truth.models import expected_output
from ciflow.truth.vacuity import Sharpness


def check_build(bench: Bench, case: ModelCase) -> Verdict:
    """Compilers and exports do their work on the first call."""
    bench.subject.load(bench.blueprint(case))
    bench.subject.forward(case.inputs())
    return Verdict(status=Status.PASS)


def check_shapes(bench: Bench, case: ModelCase) -> Verdict:
    """In a browser, the values are also held against PyTorch's."""
    load: Callable[..., object] = bench.load_both if bench.suite.in_browser else bench.subject.load
    load(bench.blueprint(case))
    inputs = case.inputs()
    outputs = in_form(bench.subject.forward(inputs), case.model.outputs, case.batch)
    return agreement(bench, case, inputs, outputs) if bench.suite.in_browser else Verdict(status=Status.PASS)


def in_form(outputs: Arrays, shapes: Sequence[tuple[int, ...]], batch: int, whose: str = "") -> Arrays:
    """The outputs, if they are finite and have the declared shapes."""
    if len(outputs) != len(shapes):
        found = ", ".join(str(list(output.shape)) for output in outputs)
        reason = (
            f"{whose}returned {counted(len(outputs), 'tensor')} ({found}), and {len(shapes)} are declared"
        )
        raise Unmet(Status.FAIL, reason)
    for number, (output, shape) in enumerate(zip(outputs, shapes, strict=True)):
        if output.shape != (batch, *shape):
            reason = f"{whose}output {number} has the shape {list(output.shape)}, expected {[batch, *shape]}"
            raise Unmet(Status.FAIL, reason)
        if wrong := int((~np.isfinite(output)).sum()):
            raise Unmet(
                Status.FAIL, f"{whose}output {number}: {wrong:,} of {output.size:,} are NaN or infinite"
            )
    return outputs


def agreement(bench: Bench, case: ModelCase, inputs: Arrays, outputs: Arrays) -> Verdict:
    """With the float64 reference, which is loaded."""
    truth = bench.true_outputs(case, inputs)
    in_form(tuple(truth.exact.values()), case.model.outputs, len(inputs[0]), "in the float64 reference: ")
    sharpness, used = Sharpness(), 0.0
    for name, output in zip(truth.exact, outputs, strict=True):
        expected = expected_output(truth, name, case.unit.dtype, bench.noise(case)).under(
            bench.tolerance(case)
        )
        verdict = compare(output.astype(np.float64), expected, f"{name} differs from the CPU's: ")
        if verdict.status is not Status.PASS:
            return verdict
        used = max(used, verdict.used or 0.0)
        sharpness.observe(
            Call(op=f"{name} of {case.unit.model}", dtype=case.unit.dtype, attrs={}, inputs=()), expected
        )
    if problem := next(sharpness.problems(), None):
        raise Unmet(Status.ERROR, problem)
    return Verdict(status=Status.PASS, used=used)
