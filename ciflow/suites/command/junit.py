"""Reading JUnit XML, as the runners that write it understand it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ciflow.spec.results import FAILED, CaseResult, Status
from ciflow.suites.external import verdict

_SUITES = ("testsuites", "testsuite")
_FAILURES = {"error": Status.ERROR, "failure": Status.FAIL}
_EARLIER_FAILURES = ("flakyFailure", "flakyError", "rerunFailure", "rerunError")

# GoogleTest and CTest may say these in an attribute alone.
_NOT_RUN = {"notrun", "disabled", "skipped", "suppressed"}
_FAILING = {"fail", "failed", "failure", "error"}

# Where one id has several entries, as pytest gives a test whose teardown fails too, the last here stands.
_GRAVITY = (Status.SKIP, Status.PASS, Status.XFAIL, Status.FLAKY, Status.FAIL, Status.ERROR)


@dataclass
class Findings:
    """What one run of a command came to."""

    results: dict[str, CaseResult] = field(default_factory=dict)
    seconds: float = 0.0
    problems: list[str] = field(default_factory=list)

    def add(self, result: CaseResult) -> None:
        known = self.results.get(result.case, result)
        self.results[result.case] = max(known, result, key=lambda found: _GRAVITY.index(found.status))


def read_junit(path: Path, name: str, findings: Findings) -> None:
    """`name` is what messages call the file."""
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError, LookupError, ValueError) as error:
        findings.problems.append(f"cannot read the JUnit file {name}: {error}")
        return
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag not in _SUITES:
        findings.problems.append(f"{name} is no JUnit file: it starts with <{root.tag}>")
        return
    has_failed = False
    for suite, case in _cases(root):
        if not case.get("name"):
            findings.problems.append(f"{name} has a test with no name")
        findings.add(result := verdict(_id(suite, case), *_verdict(case)))
        findings.seconds += _number(case.get("time"))
        has_failed |= result.status in FAILED or result.status is Status.FLAKY
    suites = [element for element in root.iter() if element.tag in _SUITES]
    for outside in (child for suite in suites for child in suite if child.tag in _FAILURES):
        findings.problems.append(f"{name} has a failure outside any test: {_message(outside)}")
    if not has_failed and any(_number(suite.get(key)) for suite in suites for key in ("failures", "errors")):
        findings.problems.append(f"{name} counts failures, and lists no test that failed")


def _cases(root: Element) -> Iterator[tuple[str, Element]]:
    """Each with the name of its nearest <testsuite>."""
    waiting = [("", root)]
    while waiting:
        suite, element = waiting.pop()
        if element.tag == "testcase":
            yield suite, element
        elif element.tag == "testsuite":
            suite = element.get("name", suite)
        waiting += [(suite, child) for child in reversed(element)]


def _id(suite: str, case: Element) -> str:
    """SUITE::CLASS::NAME, less each part that tells nothing more."""
    name, group = case.get("name") or "unnamed", case.get("classname", "")
    adds_nothing = suite == "pytest" or group == suite or group.startswith((f"{suite}.", f"{suite}::"))
    return "::".join(filter(None, ("" if adds_nothing else suite, "" if group == name else group, name)))


def _verdict(case: Element) -> tuple[Status, str | None]:
    for tag, status in _FAILURES.items():
        if (failure := case.find(tag)) is not None:
            return status, _message(failure)
    marks = {case.get(key, "").lower() for key in ("status", "result")}
    if marks & _FAILING:
        return Status.FAIL, "the runner marks it as failed"
    if (skipped := case.find("skipped")) is not None:
        return Status.XFAIL if skipped.get("type") == "pytest.xfail" else Status.SKIP, _message(skipped)
    if marks & _NOT_RUN:
        return Status.SKIP, "the runner did not run it"
    if earlier := [child for child in case if child.tag in _EARLIER_FAILURES]:
        return Status.FLAKY, f"passed on the runner's own retry, after: {_message(earlier[0])}"
    return Status.PASS, None


def _message(element: Element) -> str:
    text = element.get("message") or (element.text or "").strip() or element.get("type")
    return text or "the runner gives no reason"


def _number(text: str | None) -> float:
    """Times and counts are optional, and never decide a test's verdict."""
    try:
        number = float(text or 0)
    except ValueError:
        return 0.0
    return number if 0 < number < math.inf else 0.0
