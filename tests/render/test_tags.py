"""The workflow that turns labels into tags, run against a stand-in for GitHub's API."""

import pytest

from tests.render.api import Api
from tests.render.github import REPOSITORY, pull_request
from tests.render.projects import Project, matrix_text, run

LABEL, TAG = "ciflow/gpu", "ciflow/gpu/7"
OLD, HEAD, NEWER = "0" * 40, "1" * 40, "2" * 40


@pytest.fixture(scope="module")
def workflow(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("tags")).render(matrix_text(flow='on = "label-tag"'))
    return project.workflow("ciflow.tags")


@pytest.fixture
def api():
    with Api() as server:
        server.tags["ciflow/gpu/70"] = OLD
        yield server
        assert server.tags["ciflow/gpu/70"] == OLD


@pytest.fixture
def deliver(workflow, expressions, api, tmp_path):
    def deliver(event, *, key="key", now=None):
        """The last step that ran. `now` is the pull request by the time of the run."""
        event.name = "pull_request_target"
        state = "closed" if event.payload["action"] == "closed" else "open"
        api.pull_request = {"state": state, **(now or event).payload["pull_request"]}
        context = event.context() | {
            "vars": {"CIFLOW_APP_CLIENT_ID": "id"},
            "secrets": {"CIFLOW_APP_PRIVATE_KEY": key},
            "steps": {"app": {"outputs": {"token": "token"}}},
        }
        job, done = workflow["jobs"]["tags"], None
        if event.starts(workflow) and expressions.holds(job["if"], context):
            for step in (step for step in job["steps"] if "run" in step):
                env = {name: expressions.text(value, context) for name, value in step["env"].items()}
                env |= {"GITHUB_API_URL": api.url, "GITHUB_REPOSITORY": REPOSITORY}
                done = run("bash", "-eo", "pipefail", "-c", step["run"], cwd=tmp_path, env=env)
                if done.returncode:
                    break
        return done

    return deliver


TABLE = {
    "label": (None, pull_request("labeled", LABEL), HEAD),
    "push": (OLD, pull_request("synchronize", labels=[LABEL]), HEAD),
    "reopen": (None, pull_request("reopened", labels=[LABEL]), HEAD),
    "unlabel": (HEAD, pull_request("unlabeled", LABEL), None),
    "close": (HEAD, pull_request("closed", labels=[LABEL]), None),
    "fork, label": (None, pull_request("labeled", LABEL, fork=True), HEAD),
    "fork, push": (OLD, pull_request("synchronize", labels=[LABEL], fork=True), None),
    "fork, reopen": (None, pull_request("reopened", labels=[LABEL], fork=True), None),
}


@pytest.mark.parametrize(("before", "event", "after"), TABLE.values(), ids=TABLE)
def test_the_tag_follows_the_label(api, deliver, before, event, after):
    api.tags |= {TAG: before} if before else {}
    done = deliver(event)
    assert (done.returncode, api.tags.get(TAG)) == (0, after), done.stdout + done.stderr


@pytest.mark.parametrize(
    "event", [pull_request("labeled", "bug", labels=[LABEL], fork=True), pull_request("synchronize")]
)
def test_other_events_do_nothing(deliver, event):
    assert deliver(event) is None


def test_a_fork_that_pushes_after_the_label_gets_no_tag(api, deliver):
    pushed = pull_request("synchronize", labels=[LABEL], fork=True, head=NEWER)
    assert "add it again" in deliver(pull_request("labeled", LABEL, fork=True), now=pushed).stdout
    assert TAG not in api.tags


def test_a_triager_cannot_tag_a_fork(api, deliver):
    api.permission = "read"
    done = deliver(pull_request("labeled", LABEL, fork=True))
    assert done.returncode == 1 and "write access" in done.stdout and TAG not in api.tags


def test_a_push_during_the_run_is_followed(api, deliver):
    api.after_write = lambda: api.pull_request.update(head=api.pull_request["head"] | {"sha": NEWER})
    assert deliver(pull_request("labeled", LABEL)).returncode == 0
    assert api.tags[TAG] == NEWER


def test_it_fails_loudly_without_the_app(api, deliver):
    done = deliver(pull_request("labeled", LABEL), key="")
    assert done.returncode == 1 and "CIFLOW_APP_PRIVATE_KEY" in done.stdout and TAG not in api.tags


def test_it_fails_loudly_if_the_app_may_not_write(api, deliver):
    api.read_only = True
    done = deliver(pull_request("labeled", LABEL))
    assert done.returncode == 1 and "needs write access" in done.stdout


def test_it_runs_nothing_from_the_repository(workflow):
    steps = workflow["jobs"]["tags"]["steps"]
    assert [step["uses"].split("@")[0] for step in steps if "uses" in step] == [
        "actions/create-github-app-token"
    ]
    assert workflow["permissions"] == {}
