"""Mistakes that involve several tables.

The matrix may lack tables that were too broken to keep. Whatever refers to those is not checked.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from ciflow.ci.matrix.flow import Flow, Trigger
from ciflow.ci.matrix.model import Matrix, is_excluded_by
from ciflow.ci.matrix.project import default_pins
from ciflow.ci.matrix.runners import RunnerLabels, job_limit_minutes
from ciflow.ci.matrix.stage import Stage
from ciflow.ci.matrix.steps import secrets_read, unpinned_action
from ciflow.ci.matrix.suite import Suite
from ciflow.core.names import is_selected, quoted, suggestion
from ciflow.core.shards import MAX_SHARDS
from ciflow.core.toml.source import KeyPath, Mistake
from ciflow.core.versions import PYTHON, TWO_NUMBERS, VERSION

_MAX_CANDIDATES = 10 * MAX_SHARDS
"""Dropped jobs have no shards, but they take as long to check."""
_MARGIN_MINUTES = 30
"""The least time that a job needs besides its main step, to set up and to upload."""


def check_matrix(matrix: Matrix, *, is_complete: bool) -> list[Mistake]:
    """`is_complete` is false if invalid keys were left out, so that something may only seem undeclared."""
    flows = {
        name: flow
        for name, flow in matrix.flows.items()
        if matrix.suites.keys() >= set(flow.suites) and matrix.machines.keys() >= set(flow.machines)
    }
    if mistake := _check_size(matrix, flows):  # the other checks would take too long
        return [mistake]
    mistakes = [*_check_cycles(matrix), *_check_axes(matrix), *_check_torch_index(matrix)]
    mistakes += _check_launcher_secrets(matrix)
    machines: dict[str, set[str]] = defaultdict(set)
    for name, flow in flows.items():
        mistakes += _check_flow(matrix, name, flow)
        for suite in flow.suites:
            machines[suite].update(matrix.suites[suite].machines_among(flow.machines))
    for name, suite_table in matrix.suites.items():
        mistakes += _check_suite_axes(matrix, name, suite_table)
        for machine in sorted(machines[name]):
            mistakes += _check_on_machine(matrix, name, machine, is_complete)
    if is_complete:
        mistakes += _check_pins(matrix)
    return list(dict.fromkeys(mistakes))


def too_large(suite: str, *, is_auto: bool) -> Mistake:
    remedy = "raise `shard_minutes`" if is_auto else "lower `shards`"
    return Mistake(
        ("suites", suite, "shards"),
        f"the flows have too many jobs: the limit is {MAX_SHARDS:,} shards in all, "
        f"and {_MAX_CANDIDATES:,} combinations of suite, machine and backend",
        f"{remedy}, or give the flows fewer suites and machines",
    )


def _check_size(matrix: Matrix, flows: Mapping[str, Flow]) -> Mistake | None:
    shards = 0
    candidates = (candidate for flow in flows.values() for candidate in matrix.candidates(flow))
    for count, candidate in enumerate(candidates, 1):
        asked = matrix.suites[candidate.suite].shards
        if not candidate.drop_reason:
            shards += 1 if asked == "auto" else asked  # the planner counts again, with timings
        if shards > MAX_SHARDS or count > _MAX_CANDIDATES:
            return too_large(candidate.suite, is_auto=False)
    return None


def _check_flow(matrix: Matrix, name: str, flow: Flow) -> Iterator[Mistake]:
    candidates = list(matrix.candidates(flow))
    jobs = [candidate.id for candidate in candidates]
    for pattern in flow.exclude:
        if not any(is_excluded_by(pattern, job) for job in jobs):
            message = f"{quoted(pattern)} matches no job of this flow"
            yield Mistake(("flows", name, "exclude"), message, suggestion(pattern, jobs))
    running = {candidate.suite for candidate in candidates if not candidate.drop_reason}
    if not running:
        reasons = "; ".join(f"{candidate.id}: {candidate.drop_reason}" for candidate in candidates[:5])
        help = reasons or "the `machines` and `matrix` of its suites leave out all of its machines"
        yield Mistake(("flows", name), f"the flow {quoted(name)} has no jobs that can run", help, on_key=True)
    for suite in sorted(running):
        at = ("suites", suite, "needs")
        for needed in matrix.suites[suite].needs:
            if needed not in running:
                message = f"the suite {suite} needs {needed}, which the flow {name} does not run"
                help = f"add {needed} to the `suites` of [flows.{name}], with a machine that it can run on"
                yield Mistake(at, message, help)
            elif matrix.suites[needed].optional is True:
                message = f"the suite {suite} needs {needed} to pass, but {needed} is optional"
                yield Mistake(at, message, f"remove it from `needs`, or remove `optional` from {needed}")


def _check_cycles(matrix: Matrix) -> Iterator[Mistake]:
    try:
        TopologicalSorter({name: suite.needs for name, suite in matrix.suites.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"these suites wait for each other: {' needs '.join(cycle)}"
        yield Mistake(("suites", cycle[0], "needs"), message, "remove one of them from `needs`")


def _check_torch_index(matrix: Matrix) -> Iterator[Mistake]:
    for name, machine in matrix.machines.items():
        if machine.torch_index and matrix.project.torch is False:
            message = "`torch_index` has no effect, because [project] has torch = false"
            yield Mistake(("machines", name, "torch_index"), message, "remove one of the two", on_key=True)


def _check_launcher_secrets(matrix: Matrix) -> Iterator[Mistake]:
    """Any flow counts, since the tagged commit brings its own workflow files."""
    machines = ", ".join(name for name, one in matrix.machines.items() if one.has_launcher_credentials)
    for name, flow in matrix.flows.items():
        if machines and Trigger.LABEL_TAG in flow.on:
            message = f"label-tag would give a fork's code the credentials of the launcher of {machines}"
            yield Mistake(("flows", name, "on"), message, 'use "label", which gives a fork no secrets')


def _check_axes(matrix: Matrix) -> Iterator[Mistake]:
    for section, tables, packages_of in (
        ("suites", matrix.suites, matrix.suite_packages),
        ("builds", matrix.builds, matrix.build_packages),
    ):
        for name, table in tables.items():
            at = (section, name, "matrix")
            variables = {variable.upper() for variable in (*table.env, *table.secrets)}
            for key in table.matrix.keys:
                if key.upper() in variables:
                    message = f"the matrix key {key} is also in `env` or `secrets`"
                    yield Mistake(at, message, "remove one of the two")
            for key in packages_of(name):
                yield from _check_package(at, key, table.matrix.values_of(key))


def _check_package(at: KeyPath, key: str, values: list[str]) -> Iterator[Mistake]:
    """Nothing is guessed, or a variable named `scale` could install someone's package of that name."""
    as_variable = f"for a variable, write {key.upper()}"
    if invalid := [value for value in values if not VERSION.fullmatch(value)]:
        message = f"{quoted(invalid[0])} is not a version of the package {key}"
        yield Mistake(at, message, f"write a version such as 3.8.0 or 3.8.*; {as_variable}")
    elif values and all(map(TWO_NUMBERS.fullmatch, values)):
        message = f"{key} = {quoted(values[0])} could be a package's version or a variable's value"
        yield Mistake(at, message, f'to install that package, write "{values[0]}.*"; {as_variable}')


def _check_suite_axes(matrix: Matrix, name: str, suite: Suite) -> Iterator[Mistake]:
    """A suite has the values of its own matrix, and those of its build's."""
    build = matrix.build_of(suite)
    all_axes = [suite.matrix, build.matrix] if build else [suite.matrix]

    def values_of(key: str) -> list[str]:
        return [value for axes in all_axes for value in axes.values_of(key)]

    at = ("suites", name, "matrix" if suite.matrix else "build")
    for python in dict.fromkeys(values_of(PYTHON)):
        minor = int(python.split(".")[1].removesuffix("t"))
        if minor < 11 and not suite.runs_own_tests:
            message = f"a suite of kind {suite.kind} runs inside ciflow, which needs Python 3.11 or later"
            yield Mistake(at, message, f"remove {python} from matrix.python")
        elif minor < 10 and not suite.runs_a_script:
            message = f"a suite of kind {suite.kind} needs Python 3.10 or later"
            yield Mistake(at, message, f'for {python}, run pytest from a suite with kind = "command"')
    if isinstance(suite.optional, bool):
        return
    choices = {key: values_of(key) for axes in all_axes for key in axes.keys}
    choices.setdefault("backend", [backend for backend in suite.backend_choices() if backend])
    choices["machine"] = suite.machines_among(list(matrix.machines))
    for key, patterns in suite.optional.items():
        if not any(is_selected(patterns, value) for value in choices.get(key, ())):
            help = suggestion(patterns[0], choices[key]) if key in choices else suggestion(key, choices)
            message = f"`optional` selects a value of {quoted(key)} that no combination has"
            yield Mistake(("suites", name, "optional"), message, help)


def _check_on_machine(matrix: Matrix, name: str, machine_name: str, is_complete: bool) -> Iterator[Mistake]:
    """Checks a suite's test job on one machine, and the build job that it needs."""
    suite, machine = matrix.suites[name], matrix.machines[machine_name]
    stages: dict[KeyPath, Stage] = {("machines", machine_name): machine, ("suites", name): suite}
    yield from _check_job(stages, is_complete)
    yield from _check_timeout(stages, machine.labels, suite.max_fuzzing_minutes)
    build = matrix.build_of(suite)
    if build is None:
        return
    builder_name = build.machine or machine_name
    built = build.matrix.rows(builder_name)
    if unbuilt := [row for row in suite.matrix.rows(machine_name) if not any(map(row.agrees_with, built))]:
        which = ", ".join(map(" ".join, unbuilt[0].values.items())) or machine_name
        message = f"the build {suite.build} has no combination for {which}, which this suite tests"
        yield Mistake(("suites", name, "build"), message, "add it to the build's `matrix`")
    if builder_name in matrix.machines:
        builder = matrix.machines[builder_name].for_builds
        stages = {("machines", builder_name): builder, ("builds", str(suite.build)): build}
        yield from _check_job(stages, is_complete)
        yield from _check_timeout(stages, build.runner or builder.labels, fuzzing_minutes=0)


def _check_job(stages: Mapping[KeyPath, Stage], is_complete: bool) -> Iterator[Mistake]:
    secrets = {name.upper() for stage in stages.values() for name in stage.secrets}
    step_ids: set[str] = set()
    for table, stage in stages.items():
        for name in stage.env:
            if name.upper() in secrets:
                message = f"{name} is both a variable and a secret of one job"
                yield Mistake((*table, "env", name), message, "remove one of the two", on_key=True)
        for at, step in stage.all_steps():
            for name in secrets_read(step):
                if is_complete and name not in secrets and name != "GITHUB_TOKEN":
                    message = f"this step reads the secret {name}, which is not passed to its job"
                    yield Mistake((*table, *at), message, f'add secrets = ["{name}"] to this table')
            if step_id := step.get("id", "").lower():
                if step_id in step_ids:
                    message = f"two steps of one job have the id {quoted(step_id)}"
                    yield Mistake((*table, *at, "id"), message, "rename one")
                step_ids.add(step_id)


def _check_timeout(
    stages: Mapping[KeyPath, Stage], runner: RunnerLabels, fuzzing_minutes: int
) -> Iterator[Mistake]:
    """`stages` holds the machine, and then the suite or build, whose timeout wins."""
    limit = job_limit_minutes(runner)
    longest = limit - _MARGIN_MINUTES
    too_long = f"GitHub cancels jobs on {', '.join(runner)} after {limit} minutes, before results can upload"
    timeouts = [(table, stage.timeout_minutes) for table, stage in stages.items() if stage.timeout_minutes]
    if timeouts:
        table, minutes = timeouts[-1]
        if minutes > longest:
            yield Mistake((*table, "timeout_minutes"), too_long, f"use {longest} or less")
        elif minutes <= fuzzing_minutes:
            message = f"this timeout is too short: fuzzing alone may take {fuzzing_minutes} minutes"
            yield Mistake((*table, "timeout_minutes"), message, f"use more than {fuzzing_minutes}")
    elif fuzzing_minutes:
        table = list(stages)[-1]
        if stages[table].default_timeout_minutes > longest:
            help = "each shard fuzzes for this long: use fewer minutes, and more shards"
            yield Mistake((*table, "fuzz_minutes"), too_long, help)


def _check_pins(matrix: Matrix) -> Iterator[Mistake]:
    pinned = {*default_pins(), *matrix.project.pins}
    used = set(default_pins())
    sections: dict[str, Mapping[str, Stage]] = {
        "machines": matrix.machines,
        "builds": matrix.builds,
        "suites": matrix.suites,
    }
    for section, stages in sections.items():
        for name, stage in stages.items():
            for at, step in stage.all_steps():
                if action := unpinned_action(step):
                    used.add(action)
                    if action not in pinned:
                        message = f"the action {quoted(action)} has no version"
                        help = "add @COMMIT, or give its commit under [project.pins]"
                        yield Mistake((section, name, *at, "uses"), message, help)
    for action in sorted(pinned - used):
        message = f"the action {quoted(action)} is pinned, but no workflow uses it"
        yield Mistake(("project", "pins", action), message, suggestion(action, used), on_key=True)
