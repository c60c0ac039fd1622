"""The walk-throughs in docs/tutorials, followed word for word with ciflow installed from a wheel."""

import re

import pytest

from tests.render.projects import run
from tests.starter.installing import install
from tests.support import REPO

BLOCK = re.compile(
    r"(?:`(?P<file>[^`\n]+)`:\n\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```", re.DOTALL | re.MULTILINE
)


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    install(wheel, folder := tmp_path_factory.mktemp("tutorials") / "venv")
    return folder


@pytest.mark.parametrize("page", sorted((REPO / "docs/tutorials").glob("*.md")), ids=lambda page: page.stem)
def test_each_command_ends_and_prints_as_the_page_says(page, venv, tmp_path):
    """A block after a file's name is that file. In a `text` block, ... stands for anything."""
    printed, checked = "", 0
    for block in BLOCK.finditer(page.read_text()):
        if block["file"]:
            (tmp_path / block["file"]).parent.mkdir(exist_ok=True)
            (tmp_path / block["file"]).write_text(block["text"])
        elif block["language"] == "sh":
            lines = re.sub(r"(?m)^(.*?) +# exits 1$", r"\1 && exit 9 || test $? = 1", block["text"])
            script = f"PATH=$0/bin:$PATH; unset PYTHONPATH\n{lines}"
            printed = run("bash", "-ec", script, venv, cwd=tmp_path, check=True).stdout
        else:
            assert block["language"] == "text"
            for line in block["text"].splitlines():
                assert re.search(".*".join(map(re.escape, line.split("..."))), printed), printed
                checked += 1
    assert checked >= 3
