"""Which commit and attempt a run belongs to."""

import os
import subprocess
from pathlib import Path


def commit_of(folder: Path) -> str | None:
    """GitHub's word comes first: a container may have no git, or refuse a checkout that another user owns."""
    if commit := os.environ.get("GITHUB_SHA"):
        return commit
    try:
        done = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True)
    except OSError:
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def attempt() -> int:
    text = os.environ.get("GITHUB_RUN_ATTEMPT", "")
    return int(text) if text.isdecimal() else 1
