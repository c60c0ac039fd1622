import re
import subprocess
import sys

import pytest

from ciflow.spec.ops import OPS
from tests.support import REPO, ciflow, clean_environment

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "[flows." in "".join(blocks(page, "toml"))], ids=lambda page: page.name
)
def test_a_whole_matrix_in_the_docs_loads(page, tmp_path):
    for text in blocks(page, "toml"):
        if "[flows." in text and "[machines." in text:
            (tmp_path / "matrix.toml").write_text(text)
            done = ciflow("plan", cwd=tmp_path)
            assert done.returncode == 0, done.stderr


def test_the_python_example_passes(tmp_path):
    (tmp_path / "test_example.py").write_text(blocks(REPO / "docs/python.md", "python")[0])
    command = [sys.executable, "-m", "pytest", "--quiet", "--hypothesis-seed=0"]
    done = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                assert anchor in {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}, anchor


def test_the_number_of_ops_is_current():
    for page in ("README.md", "docs/ops.md"):
        assert f"{len(OPS)} ops" in (REPO / page).read_text()
