"""The variables that the matrix gives a job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ciflow.plan.job import Job


@contextmanager
def job_environment(job: Job) -> Iterator[None]:
    """Sets the `env` of its machine and its suite, for every process that the job starts.

    Where the suite has a `setup`, a variable that is already set stays, as the setup may have changed it.
    """
    given = {**(job.machine.env if job.machine else {}), **job.suite.env}
    before = {name: os.environ.get(name) for name in given}
    os.environ.update({name: given[name] for name in given if before[name] is None or not job.suite.setup})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
