"""`ciflow shapes`."""

import tomllib

from tests.devices.test_torch_suites import MATRIX
from tests.support import ciflow, verdicts

NET = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU())
        self.mix = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        x = self.stem(x).flatten(2).permute(0, 2, 1) * 0.5
        x = self.mix(x, x, x, need_weights=False)[0]
        return torch.cat([x.sum(1), x.max().expand(len(x), 1)], -1).topk(3).values
"""
KEYS = """\
library = "builtin"
ops = ["conv2d", "batch_norm", "permute", "mul", "attention", "cat", "topk"]
[models.Net]
factory = "net.py:Net"
inputs = [3, 10, 10]
outputs = [3]
batch = 5
"""


def test_its_cases_are_the_models_calls_and_run(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    (tmp_path / "matrix.toml").write_text(MATRIX + KEYS)
    done = ciflow("shapes", "Net", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "2 calls of max left out" in done.stderr
    tables = tomllib.loads(done.stdout)["case"]
    last = {table["op"]: (table["shapes"], table.get("attrs")) for table in tables}
    assert last["conv2d"][0] == [[5, 3, 10, 10], [8, 3, 3, 3]] and last["conv2d"][1]["stride"] == [2, 2]
    assert last["batch_norm"] == ([[5, 8, 5, 5], [8], [8], [8], [8]], None)
    assert last["scaled_dot_product_attention"][0] == [[5, 2, 25, 4]] * 3
    assert last["cat"] == ([[5, 8], [5, 1]], {"dim": -1})
    assert last["topk"] == ([[5, 9]], {"k": 3})
    (tmp_path / "matrix.toml").write_text(MATRIX + KEYS + done.stdout)
    done = ciflow("run", "s.linux.torch", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {"conv2d/f32/net-2", "mul/f32/net-1", "topk/f32/net-2"} <= verdicts(tmp_path).keys()
    assert 'did you mean "net"' in ciflow("shapes", "Nett", cwd=tmp_path).stderr
