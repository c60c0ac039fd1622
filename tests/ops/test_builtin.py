"""No false alarm: correct code passes the whole catalogue, in every dtype, on every backend."""

import pytest

from ciflow.spec.dtypes import DType
from ciflow.spec.ops import OPS
from ciflow.spec.units import units_of
from tests.support import ciflow, verdicts


@pytest.mark.parametrize(
    ("backend", "dtypes"),
    [
        ("chromium", {DType.F32, DType.F16}),
        ("chromium", set(DType) - {DType.F32, DType.F16}),
        ("wgpu", set(DType)),
        ("torch", set(DType)),
    ],
    ids=["chromium", "chromium-rest", "wgpu", "torch"],
)
def test_the_builtin_library_passes_every_smoke_case(tmp_path, backend, dtypes):
    done = ciflow("run", "--backend", backend, "--dtype", ",".join(sorted(dtypes)), cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = verdicts(tmp_path).values()
    passed = {f"{line['op']}/{line['dtype']}" for line in lines if line["status"] == "pass"}
    # PyTorch computes little in uint32, and says so.
    excused = {line["dtype"] for line in lines if line["status"] == "skip"}
    assert excused == ({"u32"} if backend == "torch" else set())
    assert passed >= set(units_of(OPS, dtypes - excused))
    storage = {line.get("storage") for line in lines if line["dtype"] == "f16"}
    held_as = {"chromium": "packed", "wgpu": "shader-f16", "torch": None}[backend]
    assert storage == ({held_as} if DType.F16 in dtypes else set())


@pytest.mark.parametrize("backend", ["chromium", "wgpu"])
def test_the_builtin_kernels_reach_past_the_dispatch_limit(tmp_path, backend):
    done = ciflow("run", "--backend", backend, "--op", "neg,var", "--depth", "full", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    for op in ("neg", "var"):
        assert verdicts(tmp_path)[f"{op}/f32/past-dispatch"]["elements"] > 4_194_240
