"""Running a shard's cases on its device, with retries and the time that each unit took."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from typing import Any

from ciflow.core.ids import CaseId
from ciflow.core.platforms import Gpu, check_system
from ciflow.core.results import CaseResult
from ciflow.kernels.backends import host_for
from ciflow.kernels.backends.host import Target
from ciflow.kernels.backends.supervisor import Supervisor
from ciflow.kernels.backends.webgpu.loop_limit import LoopLimit
from ciflow.kernels.cases.case import Case
from ciflow.kernels.runner.judging import Checker, Judging
from ciflow.kernels.runner.pipeline import AnyCase, Pipeline, batched
from ciflow.kernels.runner.pool import PooledWorker, open_pool
from ciflow.suites.retries import retried
from ciflow.suites.shard import Execution, ShardOptions
from ciflow.suites.tables import JudgedSuite

_FIRST_CASES = 8


def target_of(options: ShardOptions[Any]) -> Target:
    """For a job that has a backend."""
    job = options.job
    suite: JudgedSuite = options.suite
    assert job.backend is not None
    return Target(
        backend=job.backend,
        library=suite.library,
        folder=options.folder,
        os=job.machine.os if job.machine else None,
        gpu=job.machine.gpu if job.machine else None,
        device=job.machine.torch_device if job.machine else options.device,
        pinned_browser=job.pinned_browser,
        options=suite.model_dump(mode="json"),
        runs_opinfo=suite.runs_opinfo,
        ops=suite.known_ops,
    )


@contextmanager
def open_judged(
    options: ShardOptions[Any], planned: Sequence[CaseId], cases: Iterable[Case], checker: Checker[Any]
) -> Iterator[Execution]:
    """`cases` has the ids `planned`, and may be a generator."""
    with open_runner(options, lambda _: checker) as runner:
        yield runner.execution(planned, cases)


@contextmanager
def open_runner(
    options: ShardOptions[JudgedSuite], checker_for: Callable[[Gpu | None], Checker[Any]], workers: int = 1
) -> Iterator["CaseRunner"]:
    """`checker_for` is given the vendor of the device that is found. One worker means this process itself."""
    target = target_of(options)
    check_system(target.os)
    with (
        Supervisor(host_for(target), target.gpu, options.suite.case_timeout_seconds) as supervisor,
        closing(LoopLimit(target, supervisor.adapter)) as loop_limit,
    ):
        judging = Judging(
            rules=options.job.rules,
            repro=options.repro,
            checker=checker_for(supervisor.adapter.gpu),
            host=supervisor.host,
            adapter=supervisor.adapter,
            loop_limit=loop_limit,
        )
        needs_torch = bool(options.job.all_units)  # fixtures need none
        with open_pool(workers if workers > 1 else 0, judging, target, needs_torch=needs_torch) as pool:
            runner = CaseRunner(options, judging, supervisor, pool)
            yield runner
            runner.problems += supervisor.finish()


class CaseRunner:
    def __init__(
        self,
        options: ShardOptions[JudgedSuite],
        judging: Judging,
        supervisor: Supervisor,
        pool: Sequence[PooledWorker],
    ) -> None:
        self._suite, self._judging, self._pool = options.suite, judging, pool
        self._bounds_gpu, self._is_watched = options.gpu, options.on_failure is not None
        self.rules, self.checker, self.supervisor = judging.rules, judging.checker, supervisor
        self.problems: list[str] = []
        """The execution's list. A crash after the last case is added to it as the runner closes."""

    def execution(self, planned: Sequence[CaseId], cases: Iterable[Case]) -> Execution:
        adapter = self.supervisor.adapter
        described = adapter.described()
        if self._bounds_gpu not in (None, adapter.gpu):
            described["tolerances_for"] = self._bounds_gpu
        execution = Execution(
            units=sorted({case_id.unit for case_id in planned}),
            planned=planned,
            results=iter(()),
            library=self._suite.library,
            adapter=described,
            problems=self.problems,
            versions={**_torch_version(), **adapter.versions},
        )
        execution.results = self._run(cases, execution)
        return execution

    def pipeline(self) -> Pipeline:
        return Pipeline(self._judging, self.supervisor, self._pool)

    def run_once(self, cases: Iterable[AnyCase]) -> Iterator[tuple[AnyCase, CaseResult]]:
        """With no retries and no workers."""
        return Pipeline(self._judging, self.supervisor, ()).run(batched(cases))

    def retried(self, failures: Iterable[tuple[AnyCase, CaseResult]]) -> list[tuple[AnyCase, CaseResult]]:
        """The same results, but flaky where one of the suite's retries passes."""

        def run_again(cases: list[AnyCase], retry: int) -> Iterator[tuple[AnyCase, CaseResult]]:
            self.supervisor.renew()
            return self.run_once(cases)

        return list(retried(dict(failures), self._suite.retries, self.rules.is_unexpected, run_again).items())

    def _batches(self, cases: Iterable[Case]) -> Iterator[list[Case]]:
        """A batch has no result until all of it is judged, so one that someone waits for is small."""
        rest = iter(cases)
        if self._is_watched:
            yield from batched(islice(rest, _FIRST_CASES))
        yield from batched(rest)

    def _run(self, cases: Iterable[Case], execution: Execution) -> Iterator[CaseResult]:
        failures: list[tuple[Case, CaseResult]] = []
        pipeline, began = self.pipeline(), time.monotonic()
        for case, result in pipeline.run(self._batches(cases)):
            if self._suite.retries and self.rules.is_unexpected(result):
                failures.append((case, result))
            else:
                yield result
        # The steps overlap, so each unit gets its share of the time that really passed.
        scale = (time.monotonic() - began) / (sum(pipeline.seconds.values()) or 1)
        execution.durations |= {unit: scale * seconds for unit, seconds in pipeline.seconds.items()}
        yield from (result for _, result in self.retried(failures))
        execution.problems += self.checker.problems()


def _torch_version() -> dict[str, str]:
    try:
        return {"torch": version("torch")}
    except PackageNotFoundError:  # fixtures need none
        return {}
