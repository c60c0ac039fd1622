"""Running an ops shard with no command and no child process. Only the process boundaries are replaced."""

import pickle
import textwrap
from collections import deque
from dataclasses import dataclass
from types import ModuleType
from unittest.mock import patch

import torch

from ciflow.ci.matrix.load import load_matrix
from ciflow.ci.plan.planner import make_plan
from ciflow.core.platforms import Gpu
from ciflow.core.results import Status
from ciflow.core.shards import Shard
from ciflow.kernels.backends.crashes import ProcessCrashed
from ciflow.kernels.backends.host import Adapter, HostLost, Packed
from ciflow.kernels.backends.torch.catalogue import prepare
from ciflow.kernels.numerics.calls import NotComputed, Task
from ciflow.kernels.runner import pool
from ciflow.suites import runner
from ciflow.suites.ops.run import open_shard
from ciflow.suites.shard import Execution, ShardOptions

MATRIX = """\
machines.box = { os = "linux", gpu = "software" }
flows.f = { suites = "s", machines = "box" }
[suites.s]
backends = "torch"
library = "adapter.py"
"""
RIGHT = "from ciflow.testing import eager as run"


class InProcessHost:
    """Each start runs the adapter's source anew. The adapter crashes by raising SystemExit."""

    answers_each = True

    def __init__(self, source):
        self.source, self.starts, self.calls = textwrap.dedent(source), 0, []

    def start(self):
        self.starts += 1
        self.library = ModuleType("adapter")
        self.library.STARTS = self.starts
        exec(self.source, vars(self.library))
        return Adapter(name="cpu", gpu=Gpu.SOFTWARE)

    def pack(self, tasks, adapter):
        return Packed([Task(task.call, task.outputs) for task in tasks], lambda number, reply: [reply])

    def submit(self, request):
        self.tasks = request

    def collect(self, seconds):
        for task in self.tasks:
            self.calls.append(task.call)
            yield self._outcome(task)

    def _outcome(self, task):
        try:
            trial = prepare(self.library, task, torch.device("cpu"))
            if isinstance(trial, NotComputed):
                return trial
            trial.run()
        except SystemExit:
            raise ProcessCrashed("the process crashed") from None
        except Exception as error:
            return NotComputed(Status.ERROR, repr(error), traceback="in the adapter")
        return trial.outcome()

    def finish(self):
        pass

    def stop(self):
        pass


class InProcessWorker:
    """It gets and returns copies, as a real one does. It dies on the request numbered `dies_at`."""

    dies_at = None

    def __init__(self, *arguments):
        self.replies, self.requests = deque(), 0

    def launch(self, arguments):
        greeting, self.answer = pool.serve(copied(arguments))
        self.replies.append(greeting)

    def send(self, request):
        self.requests += 1
        is_dead = self.dies_at is not None and self.requests >= self.dies_at
        self.replies.append(HostLost("it was killed") if is_dead else copied(self.answer(copied(request))))

    def has_reply(self):
        return bool(self.replies)

    def receive(self, seconds):
        reply = self.replies.popleft()
        if isinstance(reply, HostLost):
            raise reply
        return reply

    def stop(self):
        pass


def copied(value):
    return pickle.loads(pickle.dumps(value))


def options_for(folder, keys, **options):
    """`keys` continues the table of the suite."""
    (folder / "adapter.py").touch()
    (folder / "matrix.toml").write_text(MATRIX + keys)
    [job] = make_plan(load_matrix(folder / "matrix.toml")).jobs.values()
    return ShardOptions(
        job=job, shard=Shard(1, len(job.shards)), folder=folder, out=folder / "out", **options
    )


@dataclass
class Finished:
    options: ShardOptions
    execution: Execution
    results: list
    host: InProcessHost

    def having(self, *statuses):
        return [result for result in self.results if result.status in statuses]


def run_shard(folder, keys, adapter=RIGHT, *, host=None, results=None, **options):
    """`results` is a list to fill, for a run that ends in an error."""
    options, host = options_for(folder, keys, **options), host or InProcessHost(adapter)
    results = [] if results is None else results
    with (
        patch.object(runner, "host_for", lambda target: host),
        patch.object(pool, "host_for", lambda target: host),
        patch.object(pool, "Worker", InProcessWorker),
        open_shard(options) as execution,
    ):
        results.extend(execution.results)
    return Finished(options, execution, results, host)
