"""Making the plan: which jobs each flow has."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from ciflow.matrix.model import Matrix
from ciflow.matrix.source import Mistake
from ciflow.plan.job import Job, shares_of
from ciflow.spec.errors import BadInput
from ciflow.spec.names import Vocabulary, quoted, suggestion


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Narrows a plan, as a manual run does. Empty means everything."""

    suites: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()


EVERYTHING = Selection()


@dataclass(frozen=True, kw_only=True)
class Plan:
    jobs: Mapping[str, Job]
    flows: Mapping[str, tuple[Job, ...]]
    dropped: Mapping[str, Mapping[str, str]]
    """By flow and job id, why a combination is no job."""

    def flow_name(self, text: str) -> str:
        return Vocabulary("flow", self.flows).parse(text.removeprefix("ciflow/"))

    def job(self, text: str) -> Job:
        job_id = text.strip().lower()
        if job := self.jobs.get(job_id):
            return job
        for dropped in self.dropped.values():
            if job_id in dropped:
                raise BadInput(f"{job_id} is in no flow: {dropped[job_id]}")
        raise BadInput(
            f"unknown job {quoted(text)}", suggestion(text, self.jobs) or "`ciflow plan` lists them"
        )


def make_plan(matrix: Matrix, selection: Selection = EVERYTHING) -> Plan:
    suite_names = Vocabulary("suite", matrix.suites)
    chosen = {name for pattern in selection.suites for name in suite_names.select(pattern)}
    shares = {
        name: shares_of(suite.units(selection.ops), 1 if suite.shards == "auto" else suite.shards)
        for name, suite in matrix.suites.items()
        if name in chosen or not chosen
    }
    jobs: dict[str, Job] = {}
    flows: dict[str, tuple[Job, ...]] = {}
    dropped: dict[str, dict[str, str]] = {}
    for name, flow in matrix.flows.items():
        kept, dropped[name] = [], {}
        for combination in matrix.combinations(flow):
            unselected = None if shares.get(combination.suite) else "the selection leaves it out"
            if reason := combination.dropped_from(flow) or unselected:
                dropped[name][combination.id] = reason
                continue
            job = Job(
                id=combination.id,
                suite_name=combination.suite,
                suite=matrix.suites[combination.suite],
                machine_name=combination.machine,
                machine=matrix.machines[combination.machine],
                backend=combination.backend,
                shares=shares[combination.suite],
                matrix_rules=matrix.rules,
            )
            kept.append(jobs.setdefault(job.id, job))
        flows[name] = tuple(kept)
    return Plan(jobs=dict(sorted(jobs.items())), flows=flows, dropped=dropped)


def plan_warnings(matrix: Matrix, plan: Plan) -> Iterator[Mistake]:
    """What the file says to no effect. `plan` is the whole plan, not a selection."""
    jobs = plan.jobs.values()
    used: dict[str, tuple[Iterable[str], set[str | None]]] = {
        "suites": (matrix.suites, {job.suite_name for job in jobs}),
        "machines": (matrix.machines, {job.machine_name for job in jobs}),
        "builds": (matrix.builds, {job.suite.build for job in jobs}),
    }
    for section, (defined, names) in used.items():
        for name in defined:
            if name not in names:
                yield Mistake((section, name), f"no job uses [{section}.{name}]", on_key=True)
    for name, suite in matrix.suites.items():
        for warning in suite.warnings():
            yield replace(warning, at=("suites", name, *warning.at))
    for section in ("tolerance", "skip", "xfail"):
        for index, rule in enumerate(getattr(matrix.rules, section)):
            if not any(next(job.shards_under(rule), None) for job in jobs):
                help = "compare its selectors with `ciflow plan`, or remove it"
                yield Mistake((section, index), f"{rule.name} matches no job", help, on_key=True)
