"""The tier training: the user's own command, judged by the figure that it prints."""

import itertools
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from ciflow.backends.processes import scratch_folder
from ciflow.matrix.models import Training
from ciflow.spec.errors import CannotRun
from ciflow.spec.results import Status
from ciflow.suites.external import ending, prepare, started
from ciflow.suites.models.bench import Bench
from ciflow.suites.models.listing import ModelCase
from ciflow.suites.models.tiers.scoring import curve, miss
from ciflow.truth.judge import Verdict

_LOGGED = Path(__file__).with_name("logged.sh")
_SHARE_OF_STEP = 0.98
"""The command ends before the workflow's step would, so that its verdict is still written."""
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf(?:inity)?\b)"

Points = list[tuple[float, float]]


def check(bench: Bench, case: ModelCase) -> Verdict:
    training = case.model.training
    assert training is not None
    bench.subject.stop()  # it has shown that the device is there, and now must not hold its memory
    log, status = _run(bench, case, training)
    with log.open(encoding="utf-8", errors="replace") as lines:
        points = read_points(lines, training.metric)
    detail = {"curve": curve(training.metric, points), "log": log.name}
    if status != 0:
        end = f"was stopped after {_seconds(bench):,.0f} seconds" if status is None else ending(status)
        return Verdict(status=Status.ERROR, reason=f"the command {end}; see {log.name}", detail=detail)
    if not points:
        reason = f"the command printed no line such as `step=100 {training.metric}=0.5`; see {log.name}"
        return Verdict(status=Status.ERROR, reason=reason, detail=detail)
    if missed := miss(f"the last {training.metric}", points[-1][1], training.target):
        return Verdict(status=Status.FAIL, reason=missed, detail=detail)
    if points[0][0] == 0 and not miss(training.metric, points[0][1], training.target):
        reason = (
            f"vacuous check: the {training.metric} at step 0, {points[0][1]:.4g}, already meets the target"
        )
        return Verdict(status=Status.ERROR, reason=reason, detail=detail)
    return Verdict(status=Status.PASS, detail=detail)


def read_points(lines: Iterable[str], metric: str) -> Points:
    """Each `metric=0.5`, `metric: 0.5` or JSON's form, by the line's step or epoch, or else by count."""
    figure, *counters = (
        re.compile(rf"(?<![\w/.@-]){name}[\"']?\s*{between}\s*(?:tensor\(|[\"'])?({_NUMBER})", re.IGNORECASE)
        for name, between in ((re.escape(metric), "[=:]"), ("(?:global_)?step", "[=: ]"), ("epoch", "[=: ]"))
    )
    points: Points = []
    for line in (_COLOUR.sub("", line) for line in lines):
        if found := figure.search(line):
            steps = (float(match[1]) for counter in counters if (match := counter.search(line)))
            step = next((step for step in steps if abs(step) < 2**53), points[-1][0] + 1 if points else 1)
            points.append((int(step) if step == int(step) else step, float(found[1])))
    return points


def _seconds(bench: Bench) -> float:
    suite, machine = bench.suite, bench.order.job.machine
    if "case_timeout_seconds" in suite.model_fields_set:
        return suite.case_timeout_seconds
    minutes = suite.timeout_minutes or (machine and machine.timeout_minutes) or suite.default_timeout_minutes
    return _SHARE_OF_STEP * 60 * minutes


def _run(bench: Bench, case: ModelCase, training: Training) -> tuple[Path, int | None]:
    """Its log, and its exit status unless it ran out of time."""
    order = bench.order
    if (bash := shutil.which("bash")) is None:
        raise CannotRun(f"{order.job.id} trains in bash, which is not on PATH", "install bash")
    environment = {"PYTHONUNBUFFERED": "1"} | prepare(
        order, CIFLOW_MODEL=case.unit.model, CIFLOW_DTYPE=case.unit.dtype
    )
    stem = f"{order.job.id}.{case.unit.model}.{case.unit.dtype}"
    logs = (order.out.absolute() / f"{stem}.{number}.log" for number in itertools.count(1))
    (log := next(path for path in logs if not path.exists())).touch()
    with scratch_folder() as folder:
        (script := folder / "run.sh").write_bytes(f"{training.run}\n".encode())
        command = [bash, *(path.as_posix() for path in (_LOGGED, script, log))]
        with started(command, order, environment, 0) as process:
            try:
                return log, process.wait(_seconds(bench))
            except subprocess.TimeoutExpired:
                return log, None
