"""A suite of kind `ops`: the catalogue's cases, and fixtures, against a library."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from ciflow.ci.matrix.suite import OpFilter, Sharding
from ciflow.core.baselines import BASELINES, checked_slowdown
from ciflow.core.dtypes import USUAL_FLOATS, DType
from ciflow.core.errors import BadInput
from ciflow.core.expressions import Expression, call_names
from ciflow.core.fuzzing import DEFAULT_ELEMENTS, Fuzzing, limit_refusal
from ciflow.core.ids import Unit
from ciflow.core.libraries import Shipped, is_javascript
from ciflow.core.ops import OPS, Family
from ciflow.core.own_ops import has_examples
from ciflow.core.platforms import Backend, Gpu
from ciflow.core.rules import Facts
from ciflow.core.toml.fields import (
    Count,
    NonNegativeNumber,
    OneLine,
    OpPattern,
    RelativePath,
    Set,
    Text,
    one_of,
)
from ciflow.core.toml.source import Mistake
from ciflow.core.units import (
    ARITHMETICS,
    DEPTHS,
    Arithmetic,
    Depth,
    ops_listed_by_name,
    parse_unit,
    select_ops,
    units_of,
)
from ciflow.suites.tables import JudgedSuite, WorkerNeeds

MOST_WORKERS = 256

_WORKER_MODULES = ("ciflow.kernels.cases.oracle", "ciflow.kernels.runner.pool", "ciflow.suites.ops.checking")
_SPEED_KEYS = ("slowdown", "baselines", "require_baseline")
_LATER_KEYS = {
    "quantized_activations",
    "backward_reuses_buffers",
    "mixed_dtypes",
    "huge",
    "fuzz_when",
    "speed",
    *_SPEED_KEYS,
}
"""Unless they are given, a job keeps the digest that it had in a release without them."""


class OpsSuite(JudgedSuite):
    ops: Set[OpPattern] = Field(
        default=("*",),
        description="The ops to test: names, families, globs and `!exclusions`. "
        "The job fails if every case of an op that is listed by name is skipped.",
    )
    depth: Annotated[Depth, one_of(DEPTHS)] = Field(
        default=Depth.SMOKE, description="`full` adds more sizes, real shapes, and very large tensors."
    )
    arithmetic: Annotated[Arithmetic, one_of(ARITHMETICS)] = Field(
        default=Arithmetic.F32, description="`f16` if the code computes in f16 and does not only store it."
    )
    quantized_activations: bool = Field(
        default=False,
        description="Whether products with quantized weights round the other operand to 8 bits.",
    )
    nonfinite: bool | None = Field(
        default=None, description="Whether to run the cases with NaN and infinities. Default: on torch only."
    )
    mixed_dtypes: bool | None = Field(
        default=None, description="On torch, also test inputs of two dtypes. Default: off for an adapter."
    )
    huge: bool = Field(default=False, description="On torch, also run each op on over 2^31 elements.")
    gradients: bool = Field(default=False, description="On torch, also test the backward pass.")
    backward_reuses_buffers: bool = Field(
        default=False, description="Whether backward may overwrite the inputs and the gradient that it gets."
    )
    fuzz_minutes: NonNegativeNumber = Field(
        default=0, description="How long each shard fuzzes after its catalogue cases."
    )
    fuzz_max_elements: Count = Field(
        default=DEFAULT_ELEMENTS, description="The most elements in an input of a fuzzed case."
    )
    fuzz_when: dict[OpPattern, Text] = Field(
        default_factory=dict, description="By op, family or glob: a condition that fuzzed calls must meet."
    )
    speed: bool = Field(
        default=False, description="Also time each `[[case]]`, and compare with its baseline."
    )
    slowdown: Annotated[NonNegativeNumber, AfterValidator(checked_slowdown)] = Field(
        default=1.15, description="A timed case fails if it takes more than this times its baseline."
    )
    baselines: RelativePath = Field(
        default=BASELINES, description="The file of latencies that `speed` compares with."
    )
    require_baseline: bool = Field(
        default=False, description="Whether a timed case fails if its device has no baseline."
    )
    workers: Annotated[Count, Field(le=MOST_WORKERS)] | None = Field(
        default=None, description="How many processes compute and compare results. Default: one per CPU core."
    )
    fixtures: Set[RelativePath] = Field(
        default=(), description="Files or folders of fixtures, which run beside the catalogue."
    )
    imports: dict[OneLine, RelativePath] = Field(
        default_factory=dict, description="For JavaScript: the file or folder of each bare import name."
    )

    completions: ClassVar[Mapping[str, Iterable[str]]] = {"ops": [*Family, *OPS], "library": Shipped}
    sharding: ClassVar[Sharding] = Sharding.BY_CASE
    tests_catalogue: ClassVar[bool] = True

    @property
    def has_fixtures(self) -> bool:
        return bool(self.fixtures)

    @property
    def fuzzing_seconds(self) -> float:
        return self.fuzz_minutes * 60

    @property
    def worker_needs(self) -> WorkerNeeds:
        is_full = self.depth is Depth.FULL
        return WorkerNeeds(self.workers, 1 << 30 if is_full else 1 << 29, is_full, _WORKER_MODULES)

    @property
    def named_ops(self) -> set[str]:
        return ops_listed_by_name(self.ops, self.known_ops)

    @property
    def default_timeout_minutes(self) -> int:
        return super().default_timeout_minutes + self.max_fuzzing_minutes

    @property
    def baselines_file(self) -> str | None:
        return self.baselines

    @property
    def caches_bounds(self) -> bool:
        """Only the gradients of the catalogue's ops save more time than moving the cache takes."""
        return self.gradients and any(not self.known_ops[unit.op].is_own for unit in self.units() or ())

    def fuzzing(self, seed: int) -> Fuzzing:
        return Fuzzing(seed=seed, minutes=self.fuzz_minutes, max_elements=self.fuzz_max_elements)

    def needs_torch(self, backend: Backend | None) -> bool:
        """Fixtures hold their expected values."""
        return backend is Backend.TORCH or bool(self.ops)

    def units(self, only: OpFilter | None = None) -> tuple[Unit, ...] | None:
        if not self.ops and self.fixtures:
            return None
        known = self.known_ops
        chosen = set(select_ops(self.ops, known)) if self.ops else set()
        if only and self.ops:
            chosen &= set(select_ops(only.ops or only.touched, known))
        return units_of(chosen, self.dtypes, known)

    def fuzz_conditions(self, op: str) -> dict[str, str]:
        return {key: text for key, text in self.fuzz_when.items() if op in select_ops([key], self.known_ops)}

    def unit_facts(self, unit: Unit) -> Facts:
        return {"op": unit.op, "dtype": unit.dtype}

    def unused_keys(self, backends: Collection[Backend | None], gpus: Collection[Gpu]) -> Mapping[str, str]:
        if self.units() is None:
            keys = ("dtypes", "depth", "nonfinite", "gradients", "arithmetic", "matmul_precision")
            return dict.fromkeys(keys, "this suite runs only fixtures, which hold their own cases and bounds")
        if self.gradients and Backend.TORCH not in backends:
            return {"gradients": "no flow runs this suite on torch"}
        return {}

    def digest_keys(self) -> dict[str, Any]:
        # The units stand for the patterns, however those were spelled.
        left_out = {"ops", "backends", "workers"} | (_LATER_KEYS - self.model_fields_set)
        if not self.fuzz_minutes:
            left_out |= {"fuzz_minutes", "fuzz_max_elements"}
        keys = {key: value for key, value in super().digest_keys().items() if key not in left_out}
        return keys | ({"own": self.definitions} if self.definitions else {})

    @property
    def definitions(self) -> dict[str, object]:
        """The ops, cases and dtypes that its file adds to the catalogue."""
        known = self.known_ops
        ops = {name: op.cases if name in OPS else op for name, op in known.items() if op is not OPS.get(name)}
        formats = {dtype.value: dtype.block for dtype in known.dtypes.names if dtype.is_own}
        return {"ops": ops, "dtypes": formats} if ops or formats else {}

    def mistakes(self) -> Iterator[Mistake]:
        yield from super().mistakes()
        if self.units() == ():
            yield Mistake(
                ("ops",),
                f"no op that this suite selects supports a dtype among {', '.join(self.dtypes)}",
                "`ciflow ops` lists the dtypes of each op",
                depends_on=("dtypes", "fixtures"),
            )
        if self.fuzz_minutes and self.units() is None:
            message = "this suite has only fixtures, so there is no op to fuzz"
            yield Mistake(("fuzz_minutes",), message, "list some ops in `ops`", depends_on=("ops",))
        for op in sorted({unit.op for unit in self.units() or ()}) if self.fuzz_minutes else ():
            if has_examples(self.known_ops[op]):
                message = f"{op} has `examples` in place of `inputs`, so it cannot be fuzzed"
                yield Mistake(
                    ("fuzz_minutes",), message, "move it to a suite of its own", depends_on=("ops",)
                )
        yield from self._wrong_conditions()
        if "fuzz_max_elements" in self.model_fields_set and (refusal := self._fuzz_limit_refusal()):
            yield Mistake(("fuzz_max_elements",), refusal, depends_on=("dtypes", "fuzz_minutes"))
        if self.gradients and (
            Backend.TORCH not in self.backends or {*USUAL_FLOATS, DType.F64}.isdisjoint(self.dtypes)
        ):
            message = "gradients need the backend torch, and a dtype among f32, f16, bf16 and f64"
            yield Mistake(("gradients",), message, on_key=True, depends_on=("dtypes",))
        for key in ("mixed_dtypes", "huge"):
            if getattr(self, key) and Backend.TORCH not in self.backends:
                yield Mistake((key,), f"`{key}` needs the backend torch", on_key=True)
        if self.backward_reuses_buffers and not self.gradients:
            message = "`backward_reuses_buffers` would do nothing without `gradients`"
            yield Mistake(("backward_reuses_buffers",), message, on_key=True, depends_on=("gradients",))
        if not self.speed:
            for key in sorted(self.model_fields_set.intersection(_SPEED_KEYS)):
                yield Mistake(
                    (key,), f"`{key}` would do nothing without `speed`", on_key=True, depends_on=("speed",)
                )
        if self.speed and not self._has_listed_cases():
            message = "`speed` times [[case]]s, and no op of this suite has one in its dtypes"
            yield Mistake(
                ("speed",), message, "add a [[case]] with a shape that matters", depends_on=("ops",)
            )
        if self.imports and not is_javascript(self.library):
            message = f"`imports` applies only to JavaScript libraries, and not to {self.library}"
            yield Mistake(("imports",), message, on_key=True)
        if self.arithmetic is Arithmetic.F16 and DType.F16 not in self.dtypes:
            yield Mistake(
                ("arithmetic",),
                "`arithmetic` applies only to f16, which is not in `dtypes`",
                depends_on=("dtypes",),
            )
        if self.quantized_activations and not any(dtype.block for dtype in self.dtypes):
            message = "`quantized_activations` applies only to block formats, and `dtypes` has none"
            yield Mistake(
                ("quantized_activations",), message, "add one, such as q8_0", depends_on=("dtypes",)
            )

    def _has_listed_cases(self) -> bool:
        units = (parse_unit(unit, self.known_ops) for unit in self.units() or ())
        ops = ((self.known_ops[name], dtype) for name, dtype in units)
        return any(op.has_case(case, dtype) for op, dtype in ops for case in op.cases)

    def _wrong_conditions(self) -> Iterator[Mistake]:
        ops = {unit.op for unit in self.units() or ()} if self.fuzz_when else set()
        for key, text in self.fuzz_when.items():
            try:
                chosen = ops.intersection(select_ops([key], self.known_ops))
                if not chosen:
                    raise BadInput(f"{key} matches no op of this suite")
                for op in sorted(chosen):
                    Expression(text).check(self.known_ops[op], call_names(self.known_ops[op]))
            except BadInput as error:
                yield Mistake(("fuzz_when", key), error.message, error.help, depends_on=("ops", "dtypes"))

    def _fuzz_limit_refusal(self) -> str | None:
        if not self.fuzz_minutes:
            return "`fuzz_max_elements` would do nothing without `fuzz_minutes`"
        return limit_refusal(self.fuzz_max_elements, self.dtypes)

    def warnings(self) -> Iterator[Mistake]:
        yield from super().warnings()
        for op in filter(None, map(self.known_ops.names.find, self.ops)):
            if not units_of([op], self.dtypes, self.known_ops):
                help = f"its dtypes are {', '.join(self.known_ops[op].dtypes)}"
                yield Mistake(
                    ("ops",), f"{op} supports none of this suite's dtypes, so it is not tested", help
                )
        for name in sorted({unit.op for unit in self.units() or ()}):
            lacking = sorted({*USUAL_FLOATS} & {*self.dtypes} - {*self.known_ops[name].dtypes})
            if lacking and not self.known_ops[name].family:
                message = f"{name} is not tested in {' or '.join(lacking)}"
                yield Mistake(("dtypes",), message, f"add it to `dtypes` under [ops.{name}]")
        tested = {unit.dtype for unit in self.units() or ()}
        for dtype in sorted(set(self.dtypes) - tested) if tested else ():
            message = f"no op that this suite selects has {dtype}, so {dtype} is not tested"
            yield Mistake(("dtypes",), message, "`ciflow ops` lists the dtypes of each op")


TABLE = OpsSuite
