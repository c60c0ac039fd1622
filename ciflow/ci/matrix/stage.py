"""The keys that machines, builds and suites share."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from ciflow.ci.matrix.steps import WorkflowStep
from ciflow.core.errors import BadInput
from ciflow.core.names import Vocabulary, quoted
from ciflow.core.toml.fields import Count, Many, Set, Table, one_of
from ciflow.core.toml.source import KeyPath

DEFAULT_TIMEOUT_MINUTES = 60

# ciflow's workflows and scripts pass the plan to jobs and steps through these.
_CIFLOW_VARIABLES = r"CIFLOW_(SUITES|OPS|SEED|JOB|SHARD|SHARDS|OUT|IMAGE|IMAGE_TAG|SETUP|BIN|BUILD|TOUCHED)"
# bash refuses or overwrites these. The last ones are the generated scripts' own.
_BASH_VARIABLES = (
    r"E?UID|PPID|GROUPS|(SHELL|BASH)OPTS|BASHPID|BASH_(ALIASES|ARG[CV]0?|CMDS|COMMAND|LINENO|SOURCE|SUBSHELL"
    r"|VERSINFO)|S?RANDOM|SECONDS|EPOCH(SECONDS|REALTIME)|LINENO|HISTCMD|OPTIND|FUNCNAME|DIRSTACK|PIPESTATUS"
    r"|(OLD)?PWD|_|ciflow_(caller|here|path|patterns|project|run|variables)"
)


def parse_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        help = "use letters, digits and _, not starting with a digit"
        raise BadInput(f"{quoted(name)} is not a valid environment variable name", help)
    if re.fullmatch(rf"GITHUB_.*|RUNNER_.*|{_CIFLOW_VARIABLES}", name, re.IGNORECASE):
        raise BadInput(f"the variable {name} is reserved by GitHub Actions or ciflow", "choose another name")
    if re.fullmatch(_BASH_VARIABLES, name):
        raise BadInput(f"the variable {name} is reserved by bash", "choose another name")
    return name


def parse_value(value: Any) -> Any:
    if isinstance(value, float):
        raise BadInput(
            f"TOML reads this as the number {value}, and drops any trailing zeros", "put it in quotes"
        )
    if isinstance(value, str) and re.search("[\0\r]", value):
        raise BadInput("an environment variable cannot contain a NUL or a carriage return")
    return str(value).lower() if isinstance(value, int) else value


def _distinct(env: dict[str, str]) -> dict[str, str]:
    seen: dict[str, str] = {}
    for name in env:
        if (twin := seen.setdefault(name.upper(), name)) != name:
            raise BadInput(f"GitHub treats {twin} and {name} as the same variable", "remove one of the two")
    return dict(sorted(env.items()))


_VariableName = Annotated[str, AfterValidator(parse_variable)]
_VariableValue = Annotated[str, BeforeValidator(parse_value, json_schema_input_type=str | int | bool)]
Environment = Annotated[dict[_VariableName, _VariableValue], AfterValidator(_distinct)]

_SCOPES = Vocabulary(
    "permission",
    [
        *("actions", "artifact-metadata", "attestations", "checks", "contents", "deployments", "discussions"),
        *("id-token", "issues", "models", "packages", "pages", "pull-requests", "security-events"),
        "statuses",
    ],
)
_LEVELS = Vocabulary("permission level", ["read", "write"])


def _grantable(permissions: dict[str, str]) -> dict[str, str]:
    for scope, level in (("id-token", "read"), ("models", "write")):
        if permissions.get(scope) == level:
            raise BadInput(
                f"GitHub has no {level} permission for {scope}", f"use the other level, or remove {scope}"
            )
    return permissions


class Stage(Table):
    env: Environment = Field(
        default_factory=dict,
        description="Environment variables. Values are literal: neither `$HOME` nor `${{ }}` is expanded.",
    )
    secrets: Set[_VariableName] = Field(
        default=(), description="Names of repository secrets to pass as environment variables."
    )
    permissions: Annotated[
        dict[Annotated[str, one_of(_SCOPES)], Annotated[str, one_of(_LEVELS)]], AfterValidator(_grantable)
    ] = Field(
        default_factory=dict,
        description="Permissions for GITHUB_TOKEN, beyond `contents: read`. "
        "On a Docker machine, only steps can use them.",
    )
    timeout_minutes: Count | None = Field(
        default=None,
        description="Timeout of the test or build step; the job gets 90 minutes more. "
        "Default: 60 plus the time for fuzzing, or 270 for training.",
    )
    steps: Many[WorkflowStep] = Field(
        default=(), description="Actions steps that run before ciflow is installed."
    )
    after: Many[WorkflowStep] = Field(
        default=(),
        description="Actions steps that run at the end, by default with `if: always()`.",
    )

    @property
    def default_timeout_minutes(self) -> int:
        return DEFAULT_TIMEOUT_MINUTES

    def all_steps(self) -> Iterator[tuple[KeyPath, WorkflowStep]]:
        for key, steps in (("steps", self.steps), ("after", self.after)):
            yield from (((key, index), step) for index, step in enumerate(steps))
