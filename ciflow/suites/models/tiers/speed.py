"""The tier speed: the median latency against the one recorded for this job."""

from dataclasses import replace
from statistics import median

from ciflow.backends.host import Adapter
from ciflow.backends.models.messages import VacuousCheck
from ciflow.numerics.judge import Verdict
from ciflow.spec.baselines import read_baselines
from ciflow.spec.platforms import Gpu
from ciflow.spec.results import NO_BASELINE, Status
from ciflow.spec.system import processor
from ciflow.suites.models.listing import ModelCase
from ciflow.suites.models.runner import ModelRunner
from ciflow.suites.models.tiers.outputs import in_form

_RECORD = "`ciflow baseline DIR` records these results"


def with_processor(adapter: Adapter, *, in_browser: bool) -> Adapter:
    """A device that is the processor, or part of it, has the same name on a slow one as on a fast one."""
    if in_browser:
        is_processor = adapter.gpu in (Gpu.SOFTWARE, Gpu.APPLE)
    else:
        is_processor = adapter.name.partition(":")[0] in ("cpu", "mps")
    return replace(adapter, name=f"{adapter.name} ({processor()})") if is_processor else adapter


def check(runner: ModelRunner, case: ModelCase) -> Verdict:
    job, name, speed = runner.options.job, runner.suite.baselines, case.model.speed
    recorded = read_baselines(runner.options.folder / name).get(job.id, {}).get(case.id)
    runner.subject.load(runner.spec(case))
    timed = runner.subject.time(case.inputs(), speed)
    in_form(timed.outputs, case.model.outputs, case.batch)
    if not (latency := float(f"{1000 * median(timed.seconds):.4g}")) > 0:
        raise VacuousCheck("the clock measures no time for a call")
    baseline = recorded.by_adapter.get(runner.adapter.name) if recorded else None
    per_second = float(f"{1000 * case.batch / latency:.4g}")
    row = {"batch": case.batch, "latency_ms": latency, "per_second": per_second, "baseline_ms": baseline}
    measured, reason = f"a call takes {latency:g} ms ({per_second:g} samples a second)", None
    if recorded is None:
        reason = f"{measured}, and {name} has no baseline for {job.id}; {_RECORD}"
    elif baseline is None:
        known = " and ".join(recorded.by_adapter)
        reason = f"{measured} on {runner.adapter.name}, and the baseline is from {known}; {_RECORD}"
    elif latency > baseline * speed.slowdown:
        slower = f"{latency / baseline:.3g} times the baseline's {baseline:g} ms"
        reason = f"{measured}: {slower}, allowed {speed.slowdown:g}"
    if baseline is None and not runner.suite.require_baseline:
        return Verdict(status=Status.SKIP, reason=reason, detail={"speed": [row]}, tag=NO_BASELINE)
    return Verdict(status=Status.FAIL if reason else Status.PASS, reason=reason, detail={"speed": [row]})
