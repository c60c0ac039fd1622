import pytest

from tests.own_tests.project import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "a project")
