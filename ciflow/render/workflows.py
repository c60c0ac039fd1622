"""The files under .github."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ciflow.matrix.flow import Flow, Trigger
from ciflow.matrix.steps import Step, unpinned_action
from ciflow.render.files import File, Templates
from ciflow.render.layout import WORKFLOWS
from ciflow.render.limits import check_calls, check_size
from ciflow.render.paths import PathFilter
from ciflow.render.quoting import yaml_block
from ciflow.render.stages import Call, Callee


@dataclass(frozen=True, kw_only=True)
class PullRequests:
    """Which events of a pull request a flow listens to."""

    every: bool
    """It reports on pull requests that lack its label."""
    label: bool

    @classmethod
    def of(cls, flow: Flow, calls: Iterable[Call]) -> "PullRequests":
        automatic = Trigger.PULL_REQUEST in flow.on
        # A fork's code reaches a self-hosted runner through the label alone.
        label = Trigger.LABEL in flow.on or (automatic and not all(call.callee.hosted for call in calls))
        return cls(every=automatic or (label and bool(flow.paths)), label=label)

    @property
    def types(self) -> list[str]:
        listed = {"opened": self.every, "synchronize": True, "reopened": True, "labeled": self.label}
        return [name for name, wanted in listed.items() if wanted and (self.every or self.label)]


def workflow_files(templates: Templates, flows: Mapping[str, Mapping[str, Call]]) -> Iterator[File]:
    matrix, layout = templates.matrix, templates.layout
    callees: dict[str, Callee] = {}
    for name, calls in flows.items():
        flow = matrix.flows[name]
        called = {layout.reusable(c.callee.kind, *c.callee.names): c.callee for c in calls.values()}
        callees |= called
        check_calls(matrix, name, len(called))
        file = templates.fill(
            "workflows/flow.yml",
            f"{WORKFLOWS}/{name}.yml",
            name=name,
            label=f"ciflow/{name}",
            flow=flow,
            filtered=bool(PathFilter.of(matrix, layout, name).patterns),
            calls=calls.values(),
            pull_requests=PullRequests.of(flow, calls.values()),
        )
        yield check_size(matrix, file, ("flows", name))
    for path, callee in callees.items():
        steps = [step for stage in callee.stages for step in stage.steps]
        after = [step for stage in reversed(callee.stages) for step in stage.after]
        file = templates.fill(
            "workflows/image.yml" if callee.kind == "image" else "workflows/stage.yml",
            path,
            callee=callee,
            machine=callee.machine,
            steps=[_step_text(templates, step) for step in steps],
            after=[_step_text(templates, _with_condition(step)) for step in after],
        )
        yield check_size(matrix, file, ("machines", callee.machine_name))
    yield templates.fill("workflows/python.yml", f"{layout.python_action}/action.yml")
    yield templates.fill("workflows/check.yml", layout.helper("check"))
    if tagged := [f"ciflow/{name}" for name, flow in matrix.flows.items() if Trigger.LABEL_TAG in flow.on]:
        yield templates.fill("workflows/tags.yml", layout.helper("tags"), labels=tagged)


def _with_condition(step: Step) -> Step:
    heading: Step = {key: step[key] for key in ("name", "id") if key in step}
    return {**heading, "if": "always()", **step}


def _step_text(templates: Templates, step: Step) -> str:
    """A user's step in YAML, indented for its job."""
    step = dict(step)
    folder = step.get("working-directory")
    if folder and not re.match(r"\$\{\{|[A-Za-z]:", folder):
        step["working-directory"] = posixpath.normpath(posixpath.join(templates.layout.folder, folder))
    text = yaml_block([step])
    if action := unpinned_action(step):
        pinned = templates.matrix.project.pinned(action)
        text = re.sub(r"(?m)^([- ] uses: ).*$", lambda match: match[1] + pinned, text)
    return "\n".join(f"      {line}" if line else "" for line in text.split("\n"))
