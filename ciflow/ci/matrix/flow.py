"""[flows.NAME] and [[touches]]: which events and files start which tests, and on which machines."""

import itertools
import re
from collections.abc import Collection, Iterator
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

from ciflow.ci.matrix.path_patterns import parse_pattern
from ciflow.core.errors import BadInput
from ciflow.core.names import Vocabulary, quoted
from ciflow.core.toml.fields import (
    NOT_EMPTY,
    Count,
    Label,
    Many,
    OneLine,
    OpPattern,
    Set,
    Table,
    defined_in,
    one_of,
)
from ciflow.core.toml.source import Mistake

_MIN_CRON_MINUTES = 5

_CRON_HELP = 'write minute, hour, day, month and weekday (0 to 6), in UTC, such as "29 8 * * *"'

# cronsim also knows seconds, L, # and 7 for Sunday. GitHub does not.
_CRON_VALUE = "([0-9]+|[A-Z]{3})"
_CRON_TERM = re.compile(rf"(\*|{_CRON_VALUE}(-{_CRON_VALUE})?)(/[0-9]+)?")


def _cron(text: str) -> str:
    fields = text.upper().split()
    if len(fields) != 5:
        raise BadInput(f"the cron schedule {quoted(text)} does not have five fields", _CRON_HELP)
    try:
        schedule = CronSim(" ".join(fields), datetime(2000, 1, 1))
    except CronSimError as error:
        raise BadInput(f"the cron schedule {quoted(text)} has a {str(error).lower()}", _CRON_HELP) from error
    terms = ",".join(fields).split(",")
    if not all(map(_CRON_TERM.fullmatch, terms)) or re.search("(?<!/)7", fields[4]):
        raise BadInput(f"GitHub does not support the cron syntax in {quoted(text)}", _CRON_HELP)
    times = sorted(hour * 60 + minute for hour in schedule.hours for minute in schedule.minutes)
    if min(b - a for a, b in itertools.pairwise([*times, times[0] + 24 * 60])) < _MIN_CRON_MINUTES:
        help = f"GitHub needs at least {_MIN_CRON_MINUTES} minutes between runs"
        raise BadInput(f"the cron schedule {quoted(text)} runs too often", help)
    return " ".join(fields)


class Trigger(StrEnum):
    LABEL = "label"
    LABEL_TAG = "label-tag"
    PULL_REQUEST = "pull_request"
    MERGE_GROUP = "merge_group"
    PUSH = "push"


TRIGGERS = Vocabulary("trigger", Trigger, {"pr": Trigger.PULL_REQUEST, "merge-queue": Trigger.MERGE_GROUP})


def _ref_pattern(pattern: str) -> str:
    form = r"!?(?![/?+])(\[[A-Za-z0-9-]+\]|[^\s~^:\\\[\]])+(?<![/.!])"
    if not re.fullmatch(form, pattern) or re.search(r"\.\.|//|\$\{\{|[*?+][?+]", pattern):
        help = 'write a name or a GitHub filter pattern, such as "release/*"'
        raise BadInput(f"{quoted(pattern)} is not a valid branch or tag pattern", help)
    return pattern


def _not_only_exclusions(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if all(pattern.startswith("!") for pattern in patterns):
        raise BadInput("a list of only exclusions matches nothing", 'add "**" as its first item')
    return patterns


RefPatterns = Annotated[
    Many[Annotated[OneLine, AfterValidator(_ref_pattern)]], NOT_EMPTY, AfterValidator(_not_only_exclusions)
]
_PathPatterns = Annotated[Many[Annotated[OneLine, AfterValidator(parse_pattern)]], NOT_EMPTY]


class Flow(Table):
    suites: Annotated[Set[Annotated[str, defined_in("suites")]], NOT_EMPTY] = Field(
        description="list the [suites] that this flow runs"
    )
    machines: Annotated[Set[Annotated[str, defined_in("machines")]], NOT_EMPTY] = Field(
        description="list the [machines] that this flow runs on"
    )
    on: Set[Annotated[Trigger, one_of(TRIGGERS)]] = Field(
        default=(Trigger.LABEL,), description="The events that start it."
    )
    branches: RefPatterns = Field(default=("main",), description="The branches that `push` applies to.")
    tags: RefPatterns = Field(default=(), description="Tags that start it, besides `ciflow/NAME/*`.")
    cron: Set[Annotated[OneLine, AfterValidator(_cron)]] = Field(
        default=(), description="A cron schedule in UTC. GitHub often delays runs at minute 0."
    )
    paths: _PathPatterns = Field(default=(), description="Run only if these files or folders changed.")
    exclude: Set[OneLine] = Field(
        default=(), description='Job ids or globs to leave out, such as `"browser.windows.*"`.'
    )
    base: RefPatterns = Field(default=(), description="Only pull requests into these branches. Default: all.")
    drafts: bool = Field(default=True, description="Whether it runs on draft pull requests.")
    skip_label: Label | None = Field(default=None, description="Pull requests with this label skip the flow.")
    max_parallel: Count | None = Field(
        default=None,
        description="How many jobs of a suite or a build run at once on each machine. "
        "Optional jobs are counted separately.",
    )
    comment: bool = Field(
        default=False, description="Keep one comment with the results on each pull request."
    )
    issue: bool = Field(default=False, description="Keep one issue open while the cron run is failing.")

    @property
    def waits_for_merge_queue(self) -> bool:
        """Whether pull requests are tested only once they are in the merge queue."""
        return Trigger.MERGE_GROUP in self.on and not {*self.on} & {
            Trigger.LABEL,
            Trigger.LABEL_TAG,
            Trigger.PULL_REQUEST,
        }

    def opt_out(self, is_draft: bool, labels: Collection[str]) -> tuple[str, str] | None:
        """Why it skips such a pull request, and how to start it. `labels` are in lower case."""
        if self.skip_label and self.skip_label.lower() in labels:
            return f"it has the label {quoted(self.skip_label)}", "remove the label"
        if is_draft and not self.drafts:
            return "it is a draft", "mark it as ready for review"
        return None

    def mistakes(self) -> Iterator[Mistake]:
        def unused(key: str, reason: str, help: str) -> Mistake:
            return Mistake((key,), f"`{key}` has no effect: {reason}", help, on_key=True, depends_on=("on",))

        on = set(self.on)
        add_trigger = 'add "pull_request" or "label" to `on`'
        if not on & {Trigger.LABEL, Trigger.PULL_REQUEST}:
            for key in ("base", "skip_label", "drafts"):
                is_used = key == "base" and self.waits_for_merge_queue
                if getattr(self, key) != Flow.model_fields[key].default and not is_used:
                    yield unused(key, "pull requests do not start this flow directly", add_trigger)
        if self.comment and not on & {Trigger.LABEL, Trigger.LABEL_TAG, Trigger.PULL_REQUEST}:
            yield unused("comment", "pull requests do not start this flow", add_trigger)
        if "branches" in self.model_fields_set and Trigger.PUSH not in on:
            yield unused("branches", "pushes do not start this flow", 'add "push" to `on`')
        if self.paths and on <= {Trigger.LABEL_TAG}:
            help = "remove `paths`: tags, cron and manual runs always run everything"
            yield unused(
                "paths", "it filters pull requests and pushes, and this flow starts on neither", help
            )
        if self.issue and not self.cron:
            message = "`issue` has no effect: it reports failed cron runs, and this flow has no `cron`"
            yield Mistake(
                ("issue",), message, "add `cron`, or remove `issue`", on_key=True, depends_on=("cron",)
            )
        if on >= {Trigger.LABEL, Trigger.LABEL_TAG}:
            message = 'with both "label" and "label-tag", adding a label would start two runs'
            yield Mistake(("on",), message, "remove one of the two")


class Touches(Table):
    """The ops that some files affect. A pull request that changes only those files runs only those ops."""

    paths: _PathPatterns = Field(description="list the files, as GitHub filter patterns")
    ops: Set[OpPattern] = Field(description="list the ops that they affect: names, families and globs, or []")
