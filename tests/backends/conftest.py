import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def private_tmp():
    """A TMPDIR for one run. pytest's own folders are too deep for Chromium's socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        yield Path(name)
