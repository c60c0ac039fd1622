"""`paths`: the workflow always starts, so that its required check always reports."""

import pytest

from tests.render.github import Event, manual, pull_request, push, walk
from tests.render.projects import matrix_text

PATHS = 'paths = ["src", "*.wgsl", "!src/**/*.md"]'


def changed(project, on, path, at="matrix.toml"):
    """The commit before a change to `path`."""
    project.render(matrix_text(flow=f"on = {on}\n{PATHS}"), at)
    base = project.commit()
    old = project.read(path) if (project.root / path).exists() else ""
    project.write(path, f"{old}\n# changed\n")
    project.commit()
    return base


@pytest.mark.parametrize(
    ("path", "runs"),
    [
        ("src/deep/add.rs", True),
        ("add.wgsl", True),
        ("matrix.toml", True),
        (".ci/test.sh", True),
        ("src/deep/notes.md", False),
        ("docs/add.wgsl", False),
        ("srcs/add.rs", False),
    ],
)
def test_only_these_files_run_the_flow(project, expressions, path, runs):
    base = changed(project, ["pull_request", "push"], path)
    for event in (
        pull_request("opened", base=base),
        Event("merge_group", {"merge_group": {"base_sha": base}}),
        push("refs/heads/main", before=base),
    ):
        run = walk(project, expressions, event)
        assert (run.check, run.gate, bool(run.shards)) == ("ciflow/gpu", "success", runs)


def test_what_cannot_be_compared_runs(project, expressions):
    base = changed(project, ["push"], "README.md")
    for event in (
        push("refs/heads/main", before="0" * 40),
        push("refs/heads/main", before="f" * 40),
        push("refs/tags/ciflow/gpu/7", before=base),
        manual(),
    ):
        assert walk(project, expressions, event).shards


def test_a_pull_request_is_compared_with_the_commit_that_it_was_merged_into(project, expressions):
    stale_base = changed(project, ["pull_request"], "src/add.rs")
    project.git("switch", "--quiet", "--create", "topic", stale_base)
    project.write("README.md", "text")
    head = project.commit()
    project.git("switch", "--quiet", "main")
    project.git("merge", "--quiet", "--no-edit", "topic")
    assert not walk(project, expressions, pull_request("opened", base=stale_base, head=head)).shards


@pytest.mark.parametrize(("path", "gate"), [("README.md", "success"), ("src/add.rs", "failure")])
def test_a_label_is_needed_only_for_these_files(project, expressions, path, gate):
    base = changed(project, ["label"], path)
    run = walk(project, expressions, pull_request("opened", base=base))
    assert (run.check, run.gate, run.shards) == ("ciflow/gpu", gate, {})
    assert ("add the label ciflow/gpu" in run.log) == (gate == "failure")
    assert walk(project, expressions, pull_request("labeled", "ciflow/gpu", base=base)).shards
