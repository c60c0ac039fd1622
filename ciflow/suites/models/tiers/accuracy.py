"""The tier accuracy: a checkpoint's score on its validation set, and its agreement with the CPU."""

import numpy as np

from ciflow.backends.models.messages import Arrays
from ciflow.numerics.judge import Verdict
from ciflow.spec.results import Status
from ciflow.suites.models.listing import ModelCase
from ciflow.suites.models.runner import ModelRunner
from ciflow.suites.models.tiers.outputs import agreement, in_form
from ciflow.suites.models.tiers.scoring import accuracy_of, check_above_chance, miss


def check(runner: ModelRunner, case: ModelCase) -> Verdict:
    declared = case.model.accuracy
    assert declared is not None
    samples = runner.samples(case, declared.data)
    if case.id.endswith("/agreement"):
        # Spread over the set, which may be sorted by class.
        rows = np.linspace(0, len(samples) - 1, min(len(samples), declared.compared)).round().astype(int)
        inputs = tuple(array[rows] for array in samples.inputs)
        runner.load_both(runner.spec(case))
        return agreement(runner, case, inputs, _outputs(runner, case, inputs))
    check_above_chance(declared.score, samples.labels, declared.top)
    runner.subject.load(runner.spec(case))
    score = accuracy_of(_outputs(runner, case, samples.inputs)[0], samples.labels, declared.top)
    reason = miss(
        f"the top-{declared.top} accuracy on {len(samples):,} samples", score, (declared.score, np.inf)
    )
    detail = {"score": round(score, 6), "target": declared.score, "samples": len(samples)}
    return Verdict(status=Status.FAIL if reason else Status.PASS, reason=reason, detail=detail)


def _outputs(runner: ModelRunner, case: ModelCase, inputs: Arrays) -> Arrays:
    """The last batch is filled up, since another shape would take another compilation or export."""
    count, parts = len(inputs[0]), []
    for start in range(0, count, case.batch):
        rows = np.arange(start, start + case.batch) % count
        outputs = runner.subject.forward(tuple(array[rows] for array in inputs))
        parts.append(in_form(outputs, case.model.outputs, case.batch))
    return tuple(np.concatenate(output)[:count] for output in zip(*parts, strict=True))
