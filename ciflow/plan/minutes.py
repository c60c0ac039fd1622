"""How many runner minutes a job's shards will take."""

import math
from dataclasses import dataclass

from ciflow.plan.estimates import estimated
from ciflow.plan.job import Job
from ciflow.plan.parts import seconds_of
from ciflow.spec.timings import WHOLE_COMMAND

SETUP_MINUTES = 2
"""An allowance for checking out, installing and starting. It is assumed, not measured."""


@dataclass(frozen=True, kw_only=True)
class Estimate:
    seconds: tuple[float | None, ...]
    """Of each shard's tests; None where neither the units nor any timings are known."""
    is_timed: bool
    """Whether it rests on recorded timings."""

    @property
    def minutes(self) -> tuple[int, ...]:
        """GitHub rounds each job up to a whole minute."""
        return tuple(SETUP_MINUTES + math.ceil((seconds or 0) / 60) for seconds in self.seconds)


def estimate(job: Job) -> Estimate:
    count = len(job.shares)
    if job.all_units is not None:
        seconds = estimated(job.all_units, job.recorded)
        return Estimate(
            seconds=tuple(seconds_of(share or (), seconds) for share in job.shares),
            is_timed=not job.recorded.keys().isdisjoint(job.all_units),
        )
    # Its runner divides the tests, evenly at best.
    timed = job.recorded.keys() & {WHOLE_COMMAND} if job.suite.kind == "command" else job.recorded.keys()
    total = math.fsum(job.recorded[unit].seconds for unit in timed)
    return Estimate(seconds=(total / count if timed else None,) * count, is_timed=bool(timed))
