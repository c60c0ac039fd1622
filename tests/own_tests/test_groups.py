"""Tests that belong together stay in one shard, in order, and in one process."""

import shlex

import pytest

from tests.own_tests.project import passing, rule
from tests.support import result_lines

DEPENDENCY = ["-p", "pytest_dependency"]

CHAIN = """
import os, pytest
RETRY = int(os.environ["CIFLOW_RETRY"])

@pytest.mark.dependency()
def test_compiles(): {first}
def test_between(): {between}
@pytest.mark.dependency(depends=["test_compiles"])
def test_result(): {second}
"""


def chain(project, first="pass", between="pass", second="assert False", rest="", **keys):
    project.write("test_it.py", CHAIN.format(first=first, between=between, second=second))
    project.suite("pytest", rest, args=DEPENDENCY, **keys)
    return project.run()


def shares(project):
    headers = (line for line in result_lines(project.results) if "planned" in line)
    return sorted(
        " ".join(test.rpartition("test_")[2] for test in header["planned"])
        for header in headers
        if header["planned"]
    )


def test_every_kind_of_tie_is_kept_and_nothing_else(project):
    project.write(
        "test_it.py",
        """
        import pytest
        needs = pytest.mark.dependency
        @needs(name="built")
        def test_a(): pass
        @needs(depends=["built"])
        def test_b(): pass
        @needs()
        def test_alone(): pass
        class TestSteps:
            @needs()
            def test_c(self): pass
            @needs(depends=["test_c"], scope="class")
            def test_d(self): pass
        @pytest.mark.xdist_group("model")
        def test_f(): pass
        """,
    )
    project.write(
        "test_more.py",
        """
        import pytest
        @pytest.mark.dependency(depends=["test_it.py::TestSteps::test_d"], scope="session")
        def test_e(): pass
        @pytest.mark.xdist_group(name="model")
        def test_g(): pass
        """,
    )
    project.write("test_runtime.py", "from pytest_dependency import depends\n" + passing("h", "i"))
    project.suite("pytest", args=DEPENDENCY, shards=5)
    assert project.run().stdout.endswith("green: 10 pass\n")
    assert shares(project) == ["a b", "alone", "c d e", "f g", "h i"]


@pytest.mark.parametrize(
    ("mark", "expected"),
    [
        ("depends(on=['test_a'])", ["a b", "c", "d", "e"]),
        ("order(after='test_a')", ["a b", "c", "d", "e"]),
        ("order(before=['gpu/test_more.py::test_c'])", ["c d a b", "e"]),
        ("depends(on='built')", ["a b e", "c", "d"]),
    ],
)
def test_the_test_that_a_mark_names_needs_no_mark(project, mark, expected):
    project.write("test_it.py", f"import pytest\n{passing('a')}@pytest.mark.{mark}\n{passing('b')}")
    project.write("gpu/test_more.py", passing("c", "d"))
    project.write("test_last.py", "import pytest\n@pytest.mark.depends(name='built')\n" + passing("e"))
    project.suite("pytest", shards=4)
    assert (project.run().returncode, shares(project)) == (0, expected)


def test_a_group_stays_on_one_worker_under_xdist(project):
    tests = "def test_load(): loaded.append(1)\ndef test_use(): assert loaded"
    project.write(
        "test_it.py", f"import pytest\npytestmark = pytest.mark.xdist_group('m')\nloaded = []\n{tests}"
    )
    project.suite("pytest", args=["-p", "xdist", "-n2", "--dist", "loadgroup"], shards=2)
    assert project.run().stdout.endswith("green: 2 pass\n")


@pytest.mark.parametrize(("scope", "expected"), [("file", ["b a c", "d"]), ("classes", ["b a", "c", "d"])])
def test_the_key_keeps_files_or_classes_whole(project, scope, expected):
    project.write("test_it.py", "class TestA:\n def test_b(s): pass\n def test_a(s): pass\n" + passing("c"))
    project.write("test_more.py", passing("d"))
    project.suite("pytest", keep_together=scope, shards=3)
    assert (project.run().returncode, shares(project)) == (0, expected)


def test_a_dependent_failure_is_seen_and_its_command_repeats_it(project):
    assert (chain(project, shards=2).returncode, project.statuses["test_result"]) == (1, "fail")
    done = project.ciflow(*shlex.split(project.verdicts["test_result"]["repro"])[1:])
    assert (done.returncode, "FAIL test_it.py::test_result" in done.stdout) == (1, True)
    assert project.ciflow("repro", "test_it.py::test_typo", "--job", "own.here").returncode == 2


def test_after_a_crash_the_rest_of_a_group_still_runs(project):
    done = chain(project, between="os._exit(1)", rest=rule("xfail", "*between"))
    assert (done.returncode, project.statuses["test_result"]) == (1, "fail")


def test_a_retry_runs_what_the_failure_had_skipped(project):
    done = chain(project, first="assert RETRY", retries=1)
    assert project.statuses == {"test_compiles": "flaky", "test_between": "pass", "test_result": "fail"}
    assert done.returncode == 1


def test_a_retry_runs_what_the_failure_depends_on(project):
    done = chain(project, second="assert RETRY", retries=1)
    assert (done.returncode, project.statuses["test_result"]) == (0, "flaky")
