import re
import runpy
import shutil
import subprocess
import sys
import tomllib

import pytest
import typer
from jsonschema import Draft7Validator

from ciflow.ci.matrix.load import parse_matrix
from ciflow.ci.matrix.schema import matrix_schema
from ciflow.ci.plan.planner import make_plan
from ciflow.cli.adhoc import adhoc_job
from ciflow.cli.main import application
from ciflow.core.ops import OPS
from ciflow.core.shards import Shard
from ciflow.core.toml.source import Source
from ciflow.core.units import CATALOGUE
from ciflow.kernels.backends.webgpu.listing import load_kernels
from ciflow.suites.runner import target_of
from ciflow.suites.shard import ShardOptions
from tests.support import REPO, ciflow, clean_environment

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


EXAMPLES = {
    f"{page.name}-{number}": text for page in PAGES for number, text in enumerate(blocks(page, "toml"), 1)
}
KERNEL_LISTS = [name for name, text in EXAMPLES.items() if "[[kernel]]" in text]
SCHEMA = matrix_schema()
FILLERS = {
    "machines": 'os = "linux"\ngpu = "software"\n',
    "suites": 'library = "tfjs"\nbackends = "chromium"\n',
    "models": 'factory = "nets.py:make"\ninputs = [3]\noutputs = [2]\n',
}


def completed(text):
    """An example that shows some tables, or some keys of a suite, with the rest of a file around it."""
    if not tomllib.loads(text).keys() <= SCHEMA["properties"].keys():
        text = f"[suites.example]\n{FILLERS['suites']}{text}"
    tables = tomllib.loads(text)
    rules = [rule for kind in ("tolerance", "skip", "xfail") for rule in tables.get(kind, ())]
    users = [*rules, *tables.get("flows", {}).values(), *tables.get("suites", {}).values()]
    names = {}
    for section, filler in FILLERS.items():
        values = [table.get(section, table.get(section[:-1], [])) for table in users]
        used = {name for value in values for name in ([value] if isinstance(value, str) else value)}
        defined = tables.get(section, {}).keys()
        names[section] = sorted(defined | set(filter(re.compile(r"[\w-]+").fullmatch, used))) or ["example"]
        text += "".join(f"[{section}.{name}]\n{filler}" for name in names[section] if name not in defined)
    if "flows" not in tables:
        text += f"[flows.example]\nsuites = {names['suites']}\nmachines = {names['machines']}\n"
    return text


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in KERNEL_LISTS])
def test_a_matrix_in_the_docs_loads_and_meets_the_schema(name, tmp_path):
    text = completed(EXAMPLES[name])
    assert make_plan(parse_matrix(Source(name, text), tmp_path / "matrix.toml")).jobs
    Draft7Validator(SCHEMA).validate(tomllib.loads(text))


def test_the_matrix_in_the_readme_renders_as_it_is(tmp_path):
    (tmp_path / "matrix.toml").write_text(EXAMPLES["README.md-1"])
    done = ciflow("render", "--root", ".", cwd=tmp_path)
    assert done.returncode == 0 and (tmp_path / ".github/workflows/gpu.yml").is_file(), done.stderr


@pytest.mark.parametrize("name", KERNEL_LISTS)
def test_a_list_of_kernels_in_the_docs_loads(name, tmp_path):
    shutil.copytree(REPO / "examples/wgsl", tmp_path, dirs_exist_ok=True)
    (tmp_path / "kernels.toml").write_text(EXAMPLES[name])
    job = adhoc_job("wgpu", None, CATALOGUE, library="kernels.toml")
    assert load_kernels(
        target_of(ShardOptions(job=job, shard=Shard(1, 1), folder=tmp_path, out=tmp_path))
    ).entries


def test_every_key_has_a_description_and_a_row_in_the_docs():
    tables = SCHEMA["definitions"].items()
    keys = [(name, key, about) for name, table in tables for key, about in table["properties"].items()]
    assert [f"{name}.{key}" for name, key, about in keys if "description" not in about] == []
    manual = "".join(page.read_text() for page in PAGES)
    first_cells = re.findall(r"^\|(.*?)\|", manual, re.MULTILINE)
    assert {key for _, key, _ in keys} - set(re.findall(r"`(\w+)`", " ".join(first_cells))) == set()
    assert [name for name in SCHEMA["properties"] if not re.search(rf"[\[`]{name}\b", manual)] == []


def test_the_page_of_keys_is_current():
    page = runpy.run_path(REPO / "tools/keys_page.py")["keys_page"]()
    assert (REPO / "docs/keys.md").read_text() == page, "run tools/update-gallery"


def test_every_command_and_option_has_help():
    for name, command in typer.main.get_command(application()).commands.items():
        assert command.help and [one.name for one in command.params if not one.help] == [], name


def test_the_python_example_passes(tmp_path):
    (tmp_path / "test_example.py").write_text(blocks(REPO / "docs/check.md", "python")[0])
    command = [sys.executable, "-m", "pytest", "--quiet", "--hypothesis-seed=0"]
    done = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_first_adapter_passes(tmp_path):
    page = REPO / "docs/adapters.md"
    (tmp_path / "adapter.py").write_text(blocks(page, "python")[0])
    done = ciflow(*blocks(page, "sh")[0].split()[1:], "--workers", "1", cwd=tmp_path)
    assert done.returncode == 0 and "green" in done.stdout, done.stdout


def test_the_site_builds_with_every_page_and_no_broken_link(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=REPO, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    searchable = (tmp_path / "search/search_index.json").read_text()
    assert "--ciflow-audit" in searchable and "Usage: ciflow run" in searchable


def test_the_readme_lists_every_page():
    table = (REPO / "README.md").read_text().partition("## Docs")[2]
    pages = [page.relative_to(REPO).as_posix() for page in (REPO / "docs").rglob("*.md")]
    assert [page for page in pages if f"({page})" not in table] == []


def test_the_number_of_ops_is_current():
    for page in ("README.md", "docs/ops.md"):
        assert f"{len(OPS)} ops" in (REPO / page).read_text()
