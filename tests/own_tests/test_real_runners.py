"""What real runners wrote, printed and exited with. tools/record-junit records it."""

from pathlib import Path

import pytest

from tests.own_tests.project import rule
from tests.support import result_lines

RECORDED = Path(__file__).with_name("runners") / "recorded"


def replay(project, name):
    """Each project has a test named `known`, which fails under a rule. CTest gives up another for it."""
    stem = RECORDED / name
    script = f"cp '{stem}.xml' out.xml; cat '{stem}.log'; exit $(cat '{stem}.status')"
    rules = "" if name == "go-retried" else rule("xfail", "*known")
    project.suite("command", rules, run=script, junit="out.xml")
    done = project.run()
    lines = (line for line in result_lines(project.results) if "case" in line)
    return done, sorted(f"{line['status']} {line['case'].rpartition('::')[2].strip()}" for line in lines)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("jest", ["pass works", "pass works", "skip later", "xfail known"]),
        ("vitest", ["pass works", "pass works", "skip later", "xfail known"]),
        ("ctest", ["pass works", "skip later", "skip needs-known", "skip off", "xfail known"]),
        ("go", ["flaky TestRetried", "pass TestWorks", "skip TestLater", "xfail TestKnown"]),
        ("go-retried", ["flaky TestRetried", "pass TestWorks"]),
        ("nextest", ["flaky retried", "pass adds", "pass works", "xfail known"]),
    ],
)
def test_each_test_gets_its_verdict(project, name, expected):
    done, found = replay(project, name)
    assert found == expected
    assert (done.returncode, "problem:" in done.stdout) == (0, False)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("jest-broken", "ERROR broken.test.js::Test suite failed to run"),
        ("jest-broken-unlisted", "that rules expect: ● Test suite failed to run"),
        ("vitest-broken", "FAIL broken.test.js"),
        ("vitest-late", "Unhandled Errors"),
        ("ctest-broken", "ERROR (empty)::broken\n    Unable to find executable"),
        ("go-broken", "counts failures that it does not list: 1 more"),
        ("nextest-fail-fast", "tests were not run due to test failure"),
    ],
)
def test_an_expected_failure_hides_no_other_trouble(project, name, said):
    done, found = replay(project, name)
    assert any(line.startswith("xfail") for line in found)
    assert (done.returncode, said in project.report().stdout) == (1, True)
