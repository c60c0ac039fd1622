"""Which events of a pull request a flow listens to, and the conditions that tell them apart."""

from collections.abc import Iterable
from dataclasses import dataclass

from ciflow.matrix.flow import Flow, Trigger
from ciflow.render.calls import Call

_HAS_LABEL = "contains(github.event.pull_request.labels.*.name, '{}')"


@dataclass(frozen=True, kw_only=True)
class PullRequests:
    name: str
    flow: Flow
    every: bool
    """It reports on pull requests that lack its label."""
    label: bool

    @classmethod
    def of(cls, name: str, flow: Flow, calls: Iterable[Call]) -> "PullRequests":
        automatic = Trigger.PULL_REQUEST in flow.on
        # A fork's code reaches a self-hosted runner through the label alone.
        label = Trigger.LABEL in flow.on or (automatic and not all(call.callee.hosted for call in calls))
        return cls(name=name, flow=flow, every=automatic or (label and bool(flow.paths)), label=label)

    @property
    def types(self) -> list[str]:
        listed = {
            "opened": self.every,
            "synchronize": True,
            "reopened": True,
            "labeled": self.label,
            "unlabeled": self.flow.skip_label,
            "ready_for_review": not self.flow.drafts,
        }
        return [name for name, wanted in listed.items() if wanted and (self.every or self.label)]

    @property
    def repeats(self) -> list[str]:
        """The events that may start a run which tests nothing, on a commit that has been tested."""
        found: list[str] = [
            name for name in ("labeled", "unlabeled", "reopened", "ready_for_review") if name in self.types
        ]
        return found if self.label or self.flow.skip_label else []

    @property
    def waived(self) -> str:
        """The condition under which a pull request is not tested, whatever asks for it."""
        draft = None if self.flow.drafts else "github.event.pull_request.draft"
        return " || ".join(
            filter(None, (draft, self.flow.skip_label and _HAS_LABEL.format(self.flow.skip_label)))
        )

    @property
    def unwanted(self) -> str:
        """The condition under which a commit that was never tested need not be."""
        unlabelled = "" if self.every else "!" + _HAS_LABEL.format(f"ciflow/{self.name}")
        return f"({' || '.join(filter(None, (unlabelled, self.waived)))})" if self.waived else unlabelled
