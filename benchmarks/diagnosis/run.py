"""How often the diagnosis of a wrong kernel names the right place or cause, and how often a wrong one.

python -m benchmarks.diagnosis.run seen|unseen [--only TEXT] [--all]

Each fault runs the smoke cases of its unit as a shard, and the failure that the report leads with is read.
The diagnosis was built on the seen faults: those of tests/ops, and a sample of mutants. The unseen ones are
those of benchmarks/reported, and mutants of other lines. labels.json has a model-labelled judgement of each
diagnosis: "right", "vague" or "wrong". A diagnosis that is not among them is printed, to be judged.
"""

import argparse
import importlib
import json
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock, patch

import torch

from benchmarks.mutants import draw_mutants, with_edit
from ciflow.ci.report.causes import causes_of
from ciflow.ci.report.merge import merge
from ciflow.core.ids import CaseId, Unit
from ciflow.core.platforms import Backend, Gpu
from ciflow.core.results import Status
from ciflow.kernels.backends.host import HostLost, Target
from ciflow.kernels.backends.torch.adapter import USERS_MODULE
from ciflow.kernels.backends.webgpu.channel import NativeChannel
from ciflow.kernels.backends.webgpu.host import KernelHost
from ciflow.kernels.backends.webgpu.loop_limit import LoopLimit
from ciflow.kernels.libraries import builtin
from ciflow.kernels.libraries.builtin import kernel_for
from ciflow.kernels.libraries.kernel import Device
from ciflow.suites import runner
from ciflow.suites.recording import Provenance, open_attempt, record_shard
from tests.ops import faulty_torch, test_planted_wgsl
from tests.runner import in_process

LABELS = Path(__file__).with_name("labels.json")
SEEN_MUTANTS, SEEN_SEED = 130, 7
UNSEEN_MUTANTS, UNSEEN_SEED = 60, 8
READ_BEFOREHAND = 4
"""The first faults of benchmarks/reported/known.py."""
PLANTED = f"""
from tests.ops.faulty_torch import FAULTS
__name__ = "{USERS_MODULE}"
def run(call):
    return FAULTS[{{key!r}}][2](*call.inputs, **call.attrs)
"""
REPORTED = f"""
from ciflow.kernels.libraries import eager
from planting import FAULTS
__name__ = "{USERS_MODULE}"
def run(call):
    right = eager.run(call)
    return FAULTS[{{key}}].function(call, right[0] if len(right) == 1 else tuple(right))
"""


class Fault(NamedTuple):
    group: str
    name: str
    unit: Unit
    adapter: str | None = None
    edit: tuple[str, str] | None = None
    gradients: bool = False


def mutant(unit, line, new):
    return Fault(
        "mutants", f"{line.strip()}  ->  {new.strip()}", Unit(unit), edit=(f"\n{line}\n", f"\n{new}\n")
    )


def seen():
    for name, (unit, _, _) in faulty_torch.FAULTS.items():
        yield Fault("planted in torch", name, Unit(unit), PLANTED.format(key=name))
    for name, (case, *edit) in test_planted_wgsl.FAULTS.items():
        yield Fault("planted in WGSL", name, CaseId(case).unit, edit=tuple(edit))
    yield from (mutant(*drawn) for drawn in draw_mutants(SEEN_MUTANTS, [], SEEN_SEED, Gpu.SOFTWARE)[1])


def unseen():
    sys.path.append(str(Path(__file__).parents[1] / "reported"))
    planting, *_ = map(importlib.import_module, ["planting", "known", "found", "kinds"])
    for key, one in enumerate(planting.FAULTS):
        if key >= READ_BEFOREHAND and not one.is_huge:
            name = f"{one.source}, {one.function.__name__}"
            yield Fault("reported", name, Unit(one.unit), REPORTED.format(key=key), gradients=one.gradients)
    used = [fault.edit[0].strip() for fault in seen() if fault.edit]
    drawn = draw_mutants(10 * UNSEEN_MUTANTS, [], UNSEEN_SEED, Gpu.SOFTWARE)[1]
    fresh = [mutant(unit, line, new) for unit, line, new in drawn if not any(old in line for old in used)]
    yield from fresh[:UNSEEN_MUTANTS]


class EditedKernels(KernelHost):
    """The built-in kernels with one edit, on a device that all faults share."""

    def __init__(self):
        target = Target(backend=Backend.WGPU, library="builtin", folder=Path())
        super().__init__(NativeChannel(target), self.kernel_for)
        self.edit = self.adapter = None

    def kernel_for(self, task, features):
        return with_edit(kernel_for(task, Device()), *self.edit)

    def start(self):
        self.adapter = self.adapter or super().start()
        return self.adapter

    def collect(self, seconds):
        try:
            yield from super().collect(seconds)
        except HostLost:  # a mutant may loop for ever
            self.close()
            raise

    def stop(self):
        pass

    def close(self):
        self.adapter = None
        super().stop()


def leading_failure(fault, kernels):
    """None if no result is wrong, as when a mutant changes nothing or does not compile."""
    kernels.edit = fault.edit
    host = kernels if fault.edit else in_process.InProcessHost(fault.adapter)
    matrix = in_process.MATRIX
    if fault.edit:
        matrix = matrix.replace('"torch"', '"wgpu"').replace("adapter.py", "builtin")
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(runner, "host_for", lambda target: host),
        patch.object(in_process, "MATRIX", matrix),
        patch.object(builtin, "kernel_for", kernels.kernel_for),
        patch.object(LoopLimit, "note", lambda *_: None),  # it would start a device for each fault
    ):
        keys = f'ops = "{fault.unit.op}"\ndtypes = "{fault.unit.dtype}"\ncase_timeout_seconds = 20'
        keys += "\ngradients = true" if fault.gradients else ""
        attempt = open_attempt(in_process.options_for(Path(folder), keys, workers=1), Provenance(commit=None))
        record_shard(attempt, (), Mock())
        return next(iter(causes_of(merge([attempt.path]), Status.FAIL)), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", choices=["seen", "unseen"])
    parser.add_argument("--only", default="", help="the faults whose group or name has this text")
    parser.add_argument("--all", action="store_true", help="print the diagnoses that have a label too")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    labels, counts = json.loads(LABELS.read_text()), Counter()
    with closing(EditedKernels()) as kernels:
        for fault in seen() if arguments.faults == "seen" else unseen():
            if arguments.only not in f"{fault.group} {fault.name}":
                continue
            if (cause := leading_failure(fault, kernels)) is None:
                continue
            key, diagnosis = (
                f"{fault.group}, {fault.unit}: {fault.name}",
                [cause.title, *map(str, cause.statements)],
            )
            known = labels.get(key, {})
            label = known["label"] if known.get("diagnosis") == diagnosis else "not judged"
            counts[fault.group, label] += 1
            if arguments.all or label == "not judged":
                print(
                    json.dumps({key: {"case": cause.example.case, "diagnosis": diagnosis, "label": label}}),
                    flush=True,
                )
    for (group, label), count in sorted(counts.items()):
        print(f"{group}: {count} {label}")


if __name__ == "__main__":
    main()
