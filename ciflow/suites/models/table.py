"""A suite of kind `models`: tiers of checks on the file's [models]."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, ValidationInfo

from ciflow.ci.matrix.model_table import ModelTable
from ciflow.ci.matrix.suite import OpFilter
from ciflow.core.baselines import BASELINES
from ciflow.core.dtypes import USUAL_FLOATS, DType
from ciflow.core.errors import BadInput
from ciflow.core.ids import Tier, Unit
from ciflow.core.libraries import Shipped, is_javascript, parse_library
from ciflow.core.names import is_selected, quoted
from ciflow.core.platforms import BACKENDS, Backend, Gpu
from ciflow.core.rules import Facts
from ciflow.core.tiers import TIERS
from ciflow.core.toml.fields import NOT_EMPTY, Count, Many, OneLine, RelativePath, Set, context_of, one_of
from ciflow.core.toml.source import Mistake
from ciflow.core.units import selected
from ciflow.suites.tables import JudgedSuite

_TRAINING_MINUTES = 270
"""What the six hours of a job on GitHub's own runners leave, after setting up and uploading."""
_SLOW_TIERS = frozenset({Tier.SPEED, Tier.TRAINING})
"""These run only where they are named, and each in a job of its own."""
_BROWSER_TIERS = frozenset({Tier.BUILD, Tier.SHAPES, Tier.ACCURACY, Tier.SPEED})
_EXPORTING = (Shipped.ONNXRUNTIME_WEB, Shipped.ONNXRUNTIME_WEB_NATIVE)


def _chosen(value: Any, info: ValidationInfo) -> dict[str, ModelTable]:
    context, patterns = context_of(info), value if isinstance(value, list) else [value]
    if not (known := context.names["models"]).names:
        raise BadInput(
            'this suite has kind = "models", but the file defines no model',
            "add a table such as [models.cnn]",
        )
    if wrong := [pattern for pattern in patterns if not isinstance(pattern, str)]:
        raise BadInput(f"expected the name of a model, found {quoted(wrong[0])}")
    names = selected(patterns, known.select, known.names) if patterns else ()
    if not names:
        raise BadInput("`models` selects no model", "name at least one, or remove the key to run all")
    # A model with mistakes of its own is left out, and the file is refused for those.
    found = ((name, context.models.get(name)) for name in sorted(names))
    return {name: table for name, table in found if isinstance(table, ModelTable)}


_DUMPED = PlainSerializer(lambda models: models, return_type=dict[str, ModelTable])


class ModelsSuite(JudgedSuite):
    backends: Annotated[Set[Annotated[Backend, one_of(BACKENDS)]], NOT_EMPTY] = Field(
        default=(Backend.TORCH,), description="Where the models run: `torch`, or browsers."
    )
    library: Annotated[OneLine, AfterValidator(parse_library)] = Field(
        default=Shipped.BUILTIN.value,
        description="What runs them: `builtin` (eager), `inductor`, `onnxruntime-web` or a Python adapter.",
    )
    models: Annotated[
        dict[str, ModelTable], PlainValidator(_chosen, json_schema_input_type=Many[str]), _DUMPED
    ] = Field(
        default_factory=lambda: "*",
        validate_default=True,
        description="The models to test: names, globs and `!exclusions`.",
    )
    tiers: Annotated[Set[Annotated[Tier, one_of(TIERS)]], NOT_EMPTY] = Field(
        default=(),
        description="The tiers to run. Default: all that each model declares, except `speed` and `training`.",
    )
    case_timeout_seconds: Count = Field(
        default=600,
        description="The timeout for each phase of a case, such as loading the model or one forward pass. "
        "Training has none unless you set this.",
    )
    baselines: RelativePath = Field(
        default=BASELINES, description="The file of recorded latencies that the tier `speed` compares with."
    )
    require_baseline: bool = Field(
        default=True, description="Whether a `speed` case fails if its device has no baseline."
    )

    installs: ClassVar[frozenset[str]] = frozenset({"models"})
    busy_waits: ClassVar[bool] = True

    @property
    def in_browser(self) -> bool:
        return is_javascript(self.library)

    @property
    def downloads(self) -> list[str]:
        """The pinned checkpoints that its jobs may fetch."""
        if self.tiers == (Tier.TRAINING,):
            return []
        files = set()
        for model in self.models.values():
            if model.hub:
                default = "" if model.pretrained else "config.json"
                files.add(f"{model.hub}@{model.revision}/{model.checkpoint or default}")
        return sorted(files)

    @property
    def default_timeout_minutes(self) -> int:
        return _TRAINING_MINUTES if Tier.TRAINING in self.tiers else super().default_timeout_minutes

    @property
    def baselines_file(self) -> str | None:
        return self.baselines

    @property
    def _possible_tiers(self) -> frozenset[Tier]:
        """Generation does not run with inductor, which would recompile at each step as the cache grows."""
        lacking = {Tier.GENERATION} if self.library == Shipped.INDUCTOR else set()
        return _BROWSER_TIERS if self.in_browser else frozenset(Tier) - lacking

    def tiers_of(self, model: ModelTable) -> list[Tier]:
        if self.tiers:
            return list(self.tiers)
        possible = self._possible_tiers - _SLOW_TIERS
        return [tier for tier in possible if model.has(tier) and not (model.large and tier is Tier.ACCURACY)]

    def units(self, only: OpFilter | None = None) -> tuple[Unit, ...]:
        """A model stands in the place of an op."""
        return tuple(
            sorted(
                Unit.of(name, dtype, tier)
                for name, model in self.models.items()
                if is_selected(map(str.strip, only.typed if only else ()), name)
                for tier in self.tiers_of(model)
                for dtype in self.dtypes
            )
        )

    def facts(self) -> Facts:
        return {"library": self.library}

    def unit_facts(self, unit: Unit) -> Facts:
        return {"op": unit.op, "model": unit.op, "tier": unit.tier, "dtype": unit.dtype}

    def unused_keys(self, backends: Collection[Backend | None], gpus: Collection[Gpu]) -> Mapping[str, str]:
        if Tier.SPEED in self.tiers:
            return {}
        return dict.fromkeys(("baselines", "require_baseline"), "this suite does not run the tier `speed`")

    def digest_keys(self) -> dict[str, Any]:
        # A key at its default stays out if it is newer than the first release, whose digests must hold.
        idle = ("backends", "require_baseline") if self.require_baseline else ("backends",)
        return {key: value for key, value in super().digest_keys().items() if key not in idle}

    def mistakes(self) -> Iterator[Mistake]:
        yield from super().mistakes()
        yield from self._library_mistakes()
        supported = set(USUAL_FLOATS) - {DType.BF16} if self.in_browser else set(USUAL_FLOATS)
        if unsupported := [dtype for dtype in self.dtypes if dtype not in supported]:
            help = f"with {self.library}, use: {', '.join(sorted(supported))}"
            yield Mistake(
                ("dtypes",), f"models do not run in {', '.join(unsupported)}", help, depends_on=("library",)
            )
        for tier in self.tiers:
            if tier in _SLOW_TIERS and len(self.tiers) > 1:
                help = f'give it a suite with tiers = ["{tier}"]'
                yield Mistake(("tiers",), f"the tier {tier} cannot share a suite with other tiers", help)
            if tier not in self._possible_tiers:
                help = f"the tiers that do are: {', '.join(filter(self._possible_tiers.__contains__, Tier))}"
                where = "in a browser" if self.in_browser else f"under {self.library}"
                yield Mistake(("tiers",), f"the tier {tier} does not run {where}", help)
            for name in (name for name, model in self.models.items() if not model.has(tier)):
                help = f"add [models.{name}.{tier}], or leave {name} out of this suite's `models`"
                yield Mistake(
                    ("tiers",),
                    f"the model {name} has no settings for the tier {tier}",
                    help,
                    depends_on=("models",),
                )

    def _library_mistakes(self) -> Iterator[Mistake]:
        if self.library == Shipped.BUILTIN and self.backends != (Backend.TORCH,):
            help = 'for browsers, write a suite with library = "onnxruntime-web"'
            yield Mistake(
                ("backends",),
                "the library builtin runs models only on the torch backend",
                help,
                depends_on=("library",),
            )
        is_python_adapter = self.library.lower().endswith(".py")
        if self.library not in (Shipped.BUILTIN, Shipped.INDUCTOR, *_EXPORTING) and not is_python_adapter:
            help = "use builtin, inductor, onnxruntime-web, or a Python adapter"
            yield Mistake(("library",), f"the library {self.library} cannot run models", help)


TABLE = ModelsSuite
