"""Suites of kind `ops`: catalogue cases and fixtures, through a backend, before the judge."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version

from ciflow.backends import host_for
from ciflow.backends.host import Target
from ciflow.backends.identity import check_system
from ciflow.backends.supervisor import Supervisor
from ciflow.suites.execution import Execution, Order
from ciflow.suites.ops.listing import Case, list_cases, suite_of
from ciflow.suites.ops.runner import Runner


@contextmanager
def open_shard(order: Order) -> Iterator[Execution]:
    listing = list_cases(order)
    with open_cases(order, listing.cases) as execution:
        execution.collection = listing.fixtures_digest
        yield execution


@contextmanager
def open_cases(order: Order, cases: Sequence[Case]) -> Iterator[Execution]:
    target = target_of(order)
    check_system(target.os)
    with Supervisor(host_for(target), target.gpu, suite_of(order).case_timeout_seconds) as supervisor:
        adapter = supervisor.adapter
        runner = Runner(order, supervisor)
        yield Execution(
            units=sorted({f"{case.op}/{case.dtype}" for case in cases}),
            planned=[case.id for case in cases],
            results=runner.run(cases),
            library=target.library,
            adapter={"name": adapter.name, "gpu": adapter.gpu, "features": adapter.features},
            versions={**_oracle_version(), **adapter.versions},
            problems=runner.problems,
            durations=runner.durations,
        )


def target_of(order: Order) -> Target:
    job, suite = order.job, suite_of(order)
    assert job.backend is not None
    return Target(
        backend=job.backend,
        library=suite.library,
        folder=order.folder,
        os=job.machine.os if job.machine else None,
        gpu=job.machine.gpu if job.machine else None,
        device=job.machine.torch_device if job.machine else order.device,
        options=suite.model_dump(mode="json"),
    )


def _oracle_version() -> dict[str, str]:
    try:
        return {"torch": version("torch")}
    except PackageNotFoundError:  # fixtures need none
        return {}
