"""Runs llama.cpp's WebGPU shaders, with no edit, and counts those that pass cases.

python benchmarks/llama_shaders/run.py LLAMA.CPP/ggml/src/ggml-webgpu/wgsl-shaders [SHADER...]
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tables import TABLES

HERE = Path(__file__).parent


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def verdicts(folder, table):
    lines = [
        "defines.WG_SIZE = 64",
        "[[kernel]]",
        *(f"{key} = {toml(value)}" for key, value in table.items()),
    ]
    (folder / "kernels.toml").write_text("\n".join(lines))
    suite = {
        "library": "kernels.toml",
        "backends": "wgpu",
        "ops": table["op"],
        "dtypes": table.get("dtype", "f32"),
    }
    more = f'[suites]\ns = {toml(suite)}\n[flows]\nf = {{ suites = "s", machines = "local" }}\n'
    (folder / "matrix.toml").write_text((HERE / "matrix.toml").read_text() + more)
    shutil.rmtree(folder / "ciflow-results", ignore_errors=True)
    done = subprocess.run(
        [sys.executable, "-m", "ciflow", "run", "s.local.wgpu"], cwd=folder, capture_output=True, text=True
    )
    if done.returncode > 1:
        print(done.stderr)
    files = (folder / "ciflow-results").glob("*.jsonl")
    return [
        line for file in files for line in map(json.loads, file.read_text().splitlines()) if "case" in line
    ]


def main(shaders, *chosen):
    ran, right = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(shaders, folder / "shaders")
        shutil.copy(HERE / "reference.py", folder)
        for names in chosen or TABLES:
            lines = verdicts(folder, TABLES[names])
            counts = Counter(line["status"] for line in lines)
            print(names, dict(counts), flush=True)
            for line in [line for line in lines if line["status"] not in ("pass", "skip")][:3]:
                print(f"    {line['case']}: {line['reason'][:300]}")
            ran += names.split() if counts["pass"] and not counts["error"] else []
            right += names.split() if counts["pass"] and counts.keys() <= {"pass", "skip"} else []
    every = len(list(Path(shaders).glob("*.wgsl")))
    print(f"{len(ran)} of {every} shaders ran with no edit, and {len(right)} passed every case")


if __name__ == "__main__":
    main(*sys.argv[1:])
