import pytest

from tests.render.github import Expressions
from tests.render.projects import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "repo")


@pytest.fixture(scope="session")
def expressions():
    with Expressions() as evaluator:
        yield evaluator
