"""Worker processes that prepare and compare. A batch stays in one, and only its bytes and results travel.

A worker holds nothing that cannot be made again. So if it dies or meets an error, the main process repeats
its step, and meets the same error if there is one.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ciflow.core.errors import CiflowError
from ciflow.core.rules import Rules
from ciflow.kernels.backends import host_for
from ciflow.kernels.backends.host import Adapter, HostLost, Target
from ciflow.kernels.backends.supervisor import Replies
from ciflow.kernels.backends.webgpu.loop_limit import LoopLimit
from ciflow.kernels.backends.worker import Worker
from ciflow.kernels.cases.case import Case
from ciflow.kernels.processes.shared_torch import torch_environment
from ciflow.kernels.runner.judging import Batch, Checker, Judging, StepReport

_log = logging.getLogger(__name__)


@dataclass
class PendingReport:
    worker: "PooledWorker"
    report: StepReport | None = None
    is_done: bool = False

    def is_ready(self) -> bool:
        self.worker.receive_reports()
        return self.is_done

    def wait(self) -> StepReport | None:
        """None if the worker died or met an error."""
        self.worker.receive_reports(until=self)
        report, self.report = self.report, None
        return report


class PooledWorker:
    def __init__(self, worker: Worker) -> None:
        self.is_alive = True
        self.pending = deque([PendingReport(self)])  # its first reply only says that it has started
        self._worker = worker

    def ask(self, batch_number: int, work: Sequence[Case] | Replies) -> PendingReport:
        """Asks it to prepare these cases, or to compare the device's replies to them."""
        pending = PendingReport(self, is_done=not self.is_alive)
        if self.is_alive:
            self.pending.append(pending)
            self._worker.send((batch_number, work))
        return pending

    def receive_reports(self, until: PendingReport | None = None) -> None:
        """Takes those that have arrived, and waits for `until`."""
        while self.pending and ((until and not until.is_done) or self._worker.has_reply()):
            pending = self.pending.popleft()
            pending.is_done = True
            try:
                pending.report = self._worker.receive(None) if self.is_alive else None
            except (HostLost, CiflowError, ModuleNotFoundError) as error:
                self.is_alive = False
                _log.warning(
                    "warning: a worker process died, and its cases are run again: %s. "
                    "If it ran out of memory, use fewer workers with --workers",
                    error,
                )


@contextmanager
def open_pool(
    count: int, judging: Judging, target: Target, *, needs_torch: bool
) -> Iterator[list[PooledWorker]]:
    env = torch_environment() if needs_torch else None
    with ExitStack() as stack:
        workers = [Worker(__name__, env) for _ in range(count)]
        for worker in workers:
            stack.callback(worker.stop)
            worker.launch((judging.rules, judging.repro, judging.checker, target, judging.adapter))
        yield list(map(PooledWorker, workers))


def serve(
    arguments: tuple[Rules, Callable[[str], str], Checker[Any], Target, Adapter],
) -> tuple[None, Callable[[tuple[int, Any]], StepReport | None]]:
    """The worker's side."""
    rules, repro, checker, target, adapter = arguments
    judging = Judging(
        rules=rules,
        repro=repro,
        checker=checker,
        host=host_for(target),
        adapter=adapter,
        loop_limit=LoopLimit(target, adapter),
    )
    batches: dict[int, Batch] = {}

    def answer(request: tuple[int, Sequence[Case] | Replies]) -> StepReport | None:
        number, work = request
        with suppress(Exception):
            if isinstance(work, Replies):
                report = judging.compare(batches.pop(number) if work.is_last else batches[number], work)
                report.observations = checker.take_observations()
            else:
                batch, report = judging.prepare(work)
                if batch.tasks:
                    batches[number] = batch
            return report
        return None

    return None, answer
