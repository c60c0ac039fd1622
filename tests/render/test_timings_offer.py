import subprocess

import yaml

from tests.support import ciflow, clean_environment

MATRIX = """\
[project]
ciflow = "."
[machines.linux]
os = "linux"
gpu = "software"
[suites.own]
kind = "command"
run = "true"
[flows.nightly]
suites = "own"
machines = "linux"
cron = "29 8 * * *"
"""


def test_a_cron_run_offers_timings_as_a_patch_that_applies(tmp_path):
    (project := tmp_path / "project").mkdir()
    env = clean_environment(RUNNER_TEMP=str(tmp_path))

    def shell(script):
        subprocess.run(["bash", "-e", "-c", script], cwd=project, env=env, check=True)

    (project / "matrix.toml").write_text(MATRIX)
    shell(
        "git init -q; ciflow render; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm a"
    )
    assert ciflow("run", "own.linux", "--out", tmp_path / "ciflow-results", cwd=project).returncode == 0
    steps = yaml.safe_load((project / ".github/workflows/nightly.yml").read_text())["jobs"]["gate"]["steps"]
    [step] = [step for step in steps if step.get("id") == "timings"]
    shell(f"{step['run']}\ngit reset -q --hard")
    assert not (project / "ciflow-timings.json").exists()
    shell('git apply "$RUNNER_TEMP/ciflow-timings.patch"; ciflow render --check')
    assert "own.linux" in (project / "ciflow-timings.json").read_text()
