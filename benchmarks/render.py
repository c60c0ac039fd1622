"""The whole command `ciflow render`, beside the cost of importing the libraries that it cannot do without.

python benchmarks/render.py [RUNS]
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SHARDS_A_JOB = 10

MATRIX = """
[project]
ciflow = "."

[suites.ops]
library = "builtin"
backends = ["chromium", "torch"]
dtypes = ["f32", "f16"]
shards = {shards}

[flows.gpu]
suites = ["ops"]
machines = {machines}
on = ["label", "push"]
cron = "29 8 * * *"
"""
MACHINE = """
[machines.{name}]
os = "linux"
gpu = "{gpu}"
runner = "{name}"
docker = true
"""


def write_matrix(folder: Path, shards: int) -> None:
    """Twice as many jobs as machines. Past 25 machines, which is all that one flow can call, jobs grow."""
    count = min(25, shards // (2 * SHARDS_A_JOB))
    names = [f"m{number}" for number in range(count)]
    gpus = ("nvidia", "amd", "intel", "software")
    text = MATRIX.format(shards=shards // (2 * count), machines=names)
    text += "".join(MACHINE.format(name=name, gpu=gpus[i % 4]) for i, name in enumerate(names))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "matrix.toml").write_text(text)


def cpu_seconds(arguments: list[str], folder: Path) -> float:
    """CPU time, which other work on the machine disturbs less than it does the clock."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *arguments], cwd=folder, env=env, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(runs: int = 15) -> None:
    times: dict[int, list[float]] = {0: [], 100: [], 1000: []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "project")
        for _ in range(runs):
            times[0].append(cpu_seconds(["-c", "import typer, jinja2, yaml"], Path(scratch)))
            for shards in (100, 1000):
                write_matrix(folder, shards)
                times[shards].append(cpu_seconds(["-m", "ciflow", "render"], folder))
    imports, small, large = map(statistics.median, times.values())
    print(f"median CPU time of {runs} runs")
    print(f"import typer, jinja2, yaml  {imports * 1000:5.0f} ms")
    print(
        f"render, 100 shards          {small * 1000:5.0f} ms  {small / imports:.1f}x the imports (target 2.5)"
    )
    print(f"render, 1,000 shards        {large * 1000:5.0f} ms  {large / small:.1f}x 100 shards (target 10)")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
