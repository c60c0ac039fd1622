"""What the steps hand forward. It is all plain data, and none of it points back at a step."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from ciflow.numerics.calls import Call, NotComputed, Outcome, Task
from ciflow.spec.dtypes import DType
from ciflow.spec.results import CaseResult, case_facts
from ciflow.spec.rules import Facts, Tolerance, attr_facts


class Listed(Protocol):
    """A case whose inputs are made only when it is about to run."""

    @property
    def id(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def after(self) -> Self | None:
        """A case that runs just before, and is not judged."""

    def call(self) -> Call: ...


Case = TypeVar("Case", bound=Listed)
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Prepared(Task, Generic[Case, Answer]):
    """The device is only given the task."""

    case: Case
    answer: Answer


class Checker(Protocol[Case, Answer]):
    """The steps before and after the device, for one kind of suite."""

    def prepare(
        self, case: Case, call: Call, rule: Tolerance | None
    ) -> Prepared[Case, Answer] | NotComputed: ...

    def compare(self, task: Prepared[Case, Answer], outcome: Outcome, line: CaseResult) -> CaseResult:
        """Gives the line its verdict. That of an outcome that was not computed is already in it."""

    def problems(self) -> Iterable[str]:
        """What is wrong with the checks themselves, once all are made."""


def call_facts(case: str, call: Call) -> Facts:
    """What rules see of a case."""
    return case_facts(case, call.op, call.dtype) | attr_facts(call.attrs)
