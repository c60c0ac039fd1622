"""Making the plan: which jobs each flow has."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ciflow.ci.matrix.checks import too_large
from ciflow.ci.matrix.model import JobCandidate, Matrix
from ciflow.ci.matrix.suite import OpFilter
from ciflow.ci.plan.estimates import recorded_for
from ciflow.ci.plan.job import Job
from ciflow.ci.plan.shares import ShardUnits, shard_count, shares_of
from ciflow.ci.plan.warnings import warnings_of
from ciflow.core.errors import BadInput, InvalidFile
from ciflow.core.ids import Unit
from ciflow.core.names import Vocabulary, glob_matches, quoted, suggestion
from ciflow.core.rules import Facts
from ciflow.core.shards import MAX_SHARDS
from ciflow.core.timings import JobTimings
from ciflow.core.toml.source import Mistake
from ciflow.core.units import ops_listed_by_name, ops_named, split_exclusion


@dataclass(frozen=True, kw_only=True)
class PlanSelection:
    """Narrows a plan, as a manual run does. Empty means everything."""

    suites: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    touched: tuple[str, ...] = ()
    """Patterns for the ops that a pull request affects. They narrow suites of kind `ops` alone."""

    def patterns(self) -> dict[str, tuple[str, ...]]:
        given = {"suites": self.suites, "ops": self.ops or self.touched}
        return {key: patterns for key, patterns in given.items() if patterns}


EVERYTHING = PlanSelection()


@dataclass(frozen=True, kw_only=True)
class Plan:
    jobs: Mapping[str, Job]
    flows: Mapping[str, tuple[Job, ...]]
    dropped: Mapping[str, Mapping[str, str]]
    """By flow and job id, why the job does not run."""

    def flow_name(self, text: str) -> str:
        return Vocabulary("flow", self.flows).parse(text.removeprefix("ciflow/"))

    def job(self, text: str) -> Job:
        """Finds a job by the id that a user typed."""
        job_id = text.strip().lower()
        if job := self.jobs.get(job_id):
            return job
        if variants := [job.id for job in self.jobs.values() if job.id.without_variant == job_id]:
            message = f"{job_id} has a `matrix`, so each of its combinations is a separate job"
            raise BadInput(message, f"name one, such as {variants[0]}")
        help = "`ciflow plan` lists the jobs"
        for dropped in self.dropped.values():
            if job_id in dropped:
                raise BadInput(f"no flow runs {job_id}: {dropped[job_id]}", help)
        raise BadInput(f"unknown job {quoted(text)}", suggestion(text, self.jobs) or help)


def make_plan(matrix: Matrix, selection: PlanSelection = EVERYTHING) -> Plan:
    factory = _JobFactory(matrix, selection)
    jobs: dict[str, Job] = {}
    flows: dict[str, tuple[Job, ...]] = {}
    dropped: dict[str, dict[str, str]] = {}
    shards = 0
    for name, flow in matrix.flows.items():
        kept, dropped[name] = [], {}
        for candidate in matrix.candidates(flow):
            if candidate.drop_reason or candidate.suite not in factory.units:
                dropped[name][candidate.id] = candidate.drop_reason or "it is not in the selection"
                continue
            job = jobs.setdefault(candidate.id, factory.job(candidate))
            kept.append(job)
            shards += len(job.shares)
            if shards > MAX_SHARDS:
                mistake = too_large(candidate.suite, is_auto=job.suite.shards == "auto")
                raise InvalidFile(matrix.source.findings([mistake]))
        flows[name] = tuple(kept)
    return Plan(jobs=dict(sorted(jobs.items())), flows=flows, dropped=dropped)


def plan_warnings(matrix: Matrix, plan: Plan) -> list[Mistake]:
    """`plan` must be the whole plan, not a selection."""
    return list(dict.fromkeys(warnings_of(matrix, plan.flows)))


def ops_left_out(whole: Iterable[Job], kept: Iterable[Job]) -> list[str]:
    def ops_of(jobs: Iterable[Job]) -> set[str]:
        return {op for job in jobs if job.suite.tests_catalogue for op in job.ops}

    return sorted(ops_of(whole) - ops_of(kept))


_UnitsBySuite = Mapping[str, tuple[Unit, ...] | None]


class _JobFactory:
    """Works out once what the jobs of a suite share."""

    def __init__(self, matrix: Matrix, selection: PlanSelection) -> None:
        self.units = _selected_units(matrix, selection)
        self._matrix = matrix
        self._packages = {name: matrix.suite_packages(name) for name in self.units}
        self._requested_ops = _requested_ops(matrix, selection, self.units)
        self._shares: dict[str, tuple[JobTimings, tuple[ShardUnits, ...]]] = {}
        patterns = selection.ops or selection.touched
        self._partial = {
            name: patterns
            for name, units in self.units.items()
            if patterns and units != matrix.suites[name].units()
        }
        left_out = [] if selection == EVERYTHING else list(_left_out(matrix, self.units))
        self._partly_run_xfails = frozenset(
            rule.name for rule in matrix.rules.xfail if any(map(rule.matches, left_out))
        )

    def job(self, candidate: JobCandidate) -> Job:
        name, matrix = candidate.suite, self._matrix
        suite, units = matrix.suites[name], self.units[name]
        # The jobs of a suite that have no timings of their own are all divided alike.
        key = candidate.id if candidate.id in suite.timings.jobs else name
        if key not in self._shares:
            recorded = recorded_for(candidate.id, suite.timings)
            self._shares[key] = (
                recorded,
                shares_of(suite, units, shard_count(suite, units, recorded), recorded),
            )
        recorded, shares = self._shares[key]
        if build := matrix.build_of(suite):
            builder = matrix.machines[build.machine or candidate.machine]
            build = build.model_copy(update={"env": builder.env | build.env})
        return Job(
            id=candidate.id,
            suite_name=name,
            suite=suite,
            machine_name=candidate.machine,
            machine=matrix.machines[candidate.machine],
            backend=candidate.backend,
            shares=shares,
            matrix_rules=matrix.rules,
            matrix_models=tuple(matrix.models),
            recorded=recorded,
            partial=self._partial.get(name, ()),
            requested_ops=self._requested_ops[name],
            variant=candidate.variant,
            packages=tuple(key for key in self._packages[name] if key in candidate.variant.values),
            build=build,
            partly_run_xfails=self._partly_run_xfails,
        )


def _selected_units(matrix: Matrix, selection: PlanSelection) -> _UnitsBySuite:
    """Suites of which nothing is selected are left out."""
    suite_names = Vocabulary("suite", matrix.suites)
    chosen = {name for pattern in selection.suites for name in suite_names.select(pattern)}
    only = OpFilter(
        typed=selection.ops, ops=_without_models(selection.ops, matrix), touched=selection.touched
    )
    units = {name: suite.units(only) for name, suite in matrix.suites.items() if name in chosen or not chosen}
    return {name: selected for name, selected in units.items() if selected != ()}


def _without_models(patterns: Sequence[str], matrix: Matrix) -> list[str]:
    """The patterns for a suite of ops. If they select only models, they select no op."""
    kept = [pattern for pattern in patterns if not _names_only_models(split_exclusion(pattern)[1], matrix)]
    inclusions = {pattern for pattern in patterns if not split_exclusion(pattern)[0]}
    return [*kept, "!*"] if inclusions and inclusions.isdisjoint(kept) else kept


def _names_only_models(pattern: str, matrix: Matrix) -> bool:
    try:
        ops_named(pattern, matrix.ops)
    except BadInput:
        return any(glob_matches(pattern, name) for name in matrix.models)
    return False


def _requested_ops(
    matrix: Matrix, selection: PlanSelection, units: _UnitsBySuite
) -> dict[str, frozenset[str]]:
    """By suite, the ops named with `--op` that must run in it: those it has, and those that no suite has."""
    asked = frozenset(ops_listed_by_name(selection.ops, matrix.ops) - matrix.models.keys())
    tested = {name: {unit.op for unit in selected or ()} for name, selected in units.items()}
    untested = asked.difference(*tested.values())
    # Another suite's fixtures may have them, which only the flow's report can tell.
    with_fixtures = {name for name in units if matrix.suites[name].has_fixtures}
    return {
        name: (asked & ops) | untested if with_fixtures <= {name} else asked & ops
        for name, ops in tested.items()
    }


def _left_out(matrix: Matrix, kept: _UnitsBySuite) -> Iterator[Facts]:
    """What rules see of each unit that a selection leaves out, or of a whole suite that lists no units."""
    for name, suite in matrix.suites.items():
        facts, units = {"suite": name, **suite.facts()}, suite.units()
        if units is None and name not in kept:
            yield facts
        for unit in set(units or ()) - set(kept.get(name) or ()):
            yield {**facts, **suite.unit_facts(unit)}
