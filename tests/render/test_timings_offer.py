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


def test_a_cron_run_offers_timings_and_coverage_as_patches_that_apply_apart(tmp_path):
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
    refreshing = [step["run"] for step in steps if step.get("id") in ("timings", "coverage")]
    shell("\n".join([*refreshing, "git reset -q --hard"]))
    for offer in ("coverage", "timings"):
        assert not (project / f"ciflow-{offer}.json").exists()
        shell(f'git apply "$RUNNER_TEMP/ciflow-{offer}.patch"; ciflow render --check')
        assert "own.linux" in (project / f"ciflow-{offer}.json").read_text()
