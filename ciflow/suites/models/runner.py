"""What every tier works with: the model under test, its reference, and its data."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

from ciflow.core.ids import Tier
from ciflow.core.libraries import Shipped
from ciflow.core.platforms import check_system
from ciflow.core.rules import Tolerance, case_facts, last_match
from ciflow.kernels.backends.host import Adapter, Target
from ciflow.kernels.backends.supervisor import ProcessSupervisor
from ciflow.kernels.backends.torch.host import TorchWorker
from ciflow.suites.models.bounds import ReferenceResults, noise_of
from ciflow.suites.models.cases import ModelCase
from ciflow.suites.models.datasets import Samples
from ciflow.suites.models.downloads import ModelFiles, check_paths, fetch
from ciflow.suites.models.table import ModelsSuite
from ciflow.suites.models.under_test import Arrays, ModelSpec, ModelUnderTest
from ciflow.suites.models.under_test.browser import BrowserModel
from ciflow.suites.models.under_test.worker import ServiceProxy
from ciflow.suites.runner import target_of
from ciflow.suites.shard import ShardOptions
from ciflow.suites.speed import with_processor

if TYPE_CHECKING:  # they import torch, which only the workers need
    from ciflow.suites.models.reference import ReferenceService
    from ciflow.suites.models.under_test.service import ModelService


@dataclass(kw_only=True)
class ModelRunner:
    options: ShardOptions[ModelsSuite]
    model: ModelUnderTest
    torch_model: "ModelService"
    """The same as `model`, except in a browser, where it only exports the model."""
    supervisors: Sequence[ProcessSupervisor[Any]]
    """Those of the code under test."""
    adapter: Adapter
    reference: "ReferenceService"
    files: Mapping[str, ModelFiles]
    began: float
    """When the shard started, by `time.monotonic`."""
    _samples: dict[tuple[str, str], Samples] = field(default_factory=dict)

    @property
    def suite(self) -> ModelsSuite:
        return self.options.suite

    def spec(self, case: ModelCase) -> ModelSpec:
        files = self.files[case.model_name]
        return ModelSpec(
            table=case.table,
            dtype=case.dtype,
            folder=self.options.folder,
            snapshot=files.snapshot,
            weights=files.weights,
        )

    def samples(self, case: ModelCase, data: str) -> Samples:
        """They are cached for one model at a time."""
        name = case.model_name
        if (name, data) not in self._samples:
            self._samples = {key: kept for key, kept in self._samples.items() if key[0] == name}
            self._samples[name, data] = self.reference.samples(data, case.table, self.files[name].tokenizer)
        return self._samples[name, data]

    def load_both(self, spec: ModelSpec) -> None:
        """The reference reads a checkpoint for itself. Other weights come from the model under test."""
        return_weights = not spec.weights or spec.fill_zeros
        self.reference.load(spec, self.model.load(spec, return_weights))

    def reference_outputs(self, case: ModelCase, inputs: Arrays) -> ReferenceResults:
        return self.reference.outputs(inputs, self.noise(case))

    def noise(self, case: ModelCase) -> float:
        return noise_of(
            case.dtype, webgpu=self.suite.in_browser, matmul_precision=self.suite.matmul_precision
        )

    def tolerance(self, case: ModelCase) -> Tolerance | None:
        return last_match(self.options.job.rules.tolerance, case_facts(case.id, case.model_name, case.dtype))


@contextmanager
def open_runner(options: ShardOptions[ModelsSuite], tiers: Mapping[str, set[Tier]]) -> Iterator[ModelRunner]:
    """Starts the device, and fetches the files that each model needs for its `tiers`."""
    suite, target, began = options.suite, target_of(options), time.monotonic()
    seconds = suite.case_timeout_seconds
    check_system(target.os)
    for name in tiers:
        check_paths(name, suite.models[name], tiers[name], options.folder)
    with ExitStack() as stack:

        def supervised(module: str, target: Target) -> ProcessSupervisor[TorchWorker]:
            supervisor = ProcessSupervisor(TorchWorker(module, target, spins=True), target.gpu)
            stack.callback(supervisor.stop)
            return supervisor

        cpu = replace(target, library=Shipped.BUILTIN, gpu=None, device=None)
        reference = supervised("ciflow.suites.models.reference", cpu)
        worker = supervised("ciflow.suites.models.under_test.service", cpu if suite.in_browser else target)
        torch_model = cast("ModelService", ServiceProxy(worker, seconds))
        browser = BrowserModel(target, torch_model, seconds) if suite.in_browser else None
        device = browser.supervisor if browser else worker
        stack.enter_context(device)
        adapter = device.adapter
        if Tier.SPEED in suite.tiers:
            adapter = with_processor(adapter, in_browser=suite.in_browser)
        yield ModelRunner(
            options=options,
            model=browser or torch_model,
            torch_model=torch_model,
            supervisors=[worker, device] if browser else [worker],
            adapter=adapter,
            reference=cast(
                "ReferenceService", ServiceProxy(reference, seconds, "in the float64 reference: ")
            ),
            files={name: fetch(suite.models[name], tiers[name], options.folder) for name in tiers},
            began=began,
        )
