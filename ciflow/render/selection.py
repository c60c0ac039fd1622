"""The first job of a flow's workflow: which of its jobs an event asks for."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ciflow.matrix.flow import Trigger
from ciflow.matrix.model import Matrix
from ciflow.plan.planner import Selection, make_plan
from ciflow.render.layout import ACTIONS, WORKFLOWS, Layout
from ciflow.render.paths import PathFilter, git
from ciflow.render.stages import Call, calls_for
from ciflow.spec.coverage import FILE_NAME as COVERAGE_FILE
from ciflow.spec.errors import BadInput, CiflowError
from ciflow.spec.names import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Event:
    name: str
    payload: Mapping[str, Any] = field(default_factory=dict)
    labels: frozenset[str] = frozenset()
    """Those of the pull request, in lower case."""

    def get(self, *keys: str) -> Any:
        value: Any = self.payload
        for key in keys:
            value = value.get(key) if isinstance(value, Mapping) else None
        return value

    @property
    def base(self) -> str | None:
        """The commit that `paths` compares with. None where the event runs everything."""
        is_branch = str(self.get("ref")).startswith("refs/heads/")
        commit = {
            "pull_request": self.get("pull_request", "base", "sha"),
            "merge_group": self.get("merge_group", "base_sha"),
            "push": self.get("before") if is_branch else None,
        }.get(self.name)
        return commit if re.fullmatch("[0-9a-f]{40,64}", str(commit)) else None

    @property
    def is_unapproved_fork(self) -> bool:
        head = self.get("pull_request", "head", "repo", "full_name")
        from_fork = self.name == "pull_request" and head != self.get("repository", "full_name")
        return from_fork and self.get("action") != "labeled"


@dataclass(frozen=True, kw_only=True)
class Decision:
    calls: Mapping[str, Call]
    """Empty where nothing under `paths` changed."""
    suites: tuple[str, ...] = ()
    partial: bool = False
    held: tuple[str, ...] = ()
    """The jobs that a fork's code may not start on this event."""

    def outputs(self) -> dict[str, str]:
        """Under each chosen job's id stand its shards, or true."""
        values = {id: list(map(str, call.shards)) or True for id, call in self.calls.items()}
        values |= {"partial": self.partial}
        outputs = {key: json.dumps(value, separators=(",", ":")) for key, value in values.items()}
        return outputs | {"count": str(len(self.calls)), "suites": " ".join(self.suites)}


def decide(matrix: Matrix, layout: Layout, name: str, event: Event, asked: Selection) -> Decision:
    flow = matrix.flows[name]
    labelled = f"ciflow/{name}" in event.labels
    if flow.paths and not labelled:
        if not _touches(layout, PathFilter.of(matrix, layout, name), event):
            return Decision(calls={})
        if event.name == "pull_request" and Trigger.PULL_REQUEST not in flow.on:
            message = f"this pull request changes files that ciflow/{name} tests"
            raise CiflowError(message, f"add the label ciflow/{name} to run it")
    known = Vocabulary("suite", flow.suites)
    suites = {suite for pattern in asked.suites for suite in known.select(pattern)}
    suites |= {suite for suite in flow.suites if f"test-config/{suite}" in event.labels}
    jobs = make_plan(matrix, Selection(suites=tuple(sorted(suites)), ops=asked.ops)).flows[name]
    if not jobs:
        raise BadInput(f"the chosen suites and ops leave ciflow/{name} no job")
    calls = calls_for(matrix, jobs)
    held = {call.name for call in calls.values() if event.is_unapproved_fork and not call.callee.hosted}
    return Decision(
        calls=calls,
        suites=tuple(sorted(suites)),
        partial=bool(asked.ops) or len(jobs) < len(make_plan(matrix).flows[name]),
        held=tuple(sorted(held)),
    )


def _touches(layout: Layout, theirs: PathFilter, event: Event) -> bool:
    """True also where git cannot tell, as after a force push."""
    if (base := event.base) is None:
        return True
    # The event's base may lag behind the commit that GitHub merged the pull request into.
    if git(layout, "rev-parse", "HEAD^2") == [f"{event.get('pull_request', 'head', 'sha')}\n"]:
        base = "HEAD^1"
    # Trees alone are compared, so a checkout without old file contents is enough.
    if (changed := git(layout, "diff-tree", "-r", "-z", "--name-only", "--no-renames", base, "HEAD")) is None:
        return True
    ours = (layout.source, layout.inside(COVERAGE_FILE), layout.scripts, layout.docker, WORKFLOWS, ACTIONS)
    folders = tuple(f"{path}/".removeprefix("./") for path in ours)
    return any(f"{path}/".startswith(folders) or theirs.selects(path) for path in changed)
