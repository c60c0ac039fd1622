"""A job of fixtures on WebGPU, for which install.sh brings no torch."""

import pytest

from tests.backends.harness import in_order, statuses, write_matrix
from tests.support import ciflow


@pytest.mark.parametrize("backend", ["chromium", "wgpu"])
def test_fixtures_run_where_torch_cannot_be_imported(tmp_path, backend):
    (tmp_path / "path").mkdir()
    tried = tmp_path / "tried"
    (tmp_path / "path/torch.py").write_text(
        f"open({str(tried)!r}, 'w')\nraise ModuleNotFoundError(name='torch')"
    )
    done = ciflow(
        "run", write_matrix(tmp_path, backend), cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "path")}
    )
    assert (done.returncode, statuses(in_order(tmp_path))) == (0, ["pass"]), done.stderr
    assert not tried.exists()
