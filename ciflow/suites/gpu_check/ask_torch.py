"""Run by the tests' own Python, which may lack ciflow: `ask_torch.py DEVICE FILE`.

FILE gets, in JSON, what torch says of the device once that has done a sum; or null if there is no torch.
"""

import importlib.util
import json
import sys
from pathlib import Path


def ask(name: str) -> "dict[str, object]":
    import torch

    device = torch.device(name)
    x = torch.tensor([1.0, 2.0]).to(device)
    if (x + x).cpu().tolist() != [2, 4]:
        raise RuntimeError("it cannot add")
    model = getattr(getattr(torch, device.type, None), "get_device_name", lambda _: "")(device)
    return {"type": device.type, "model": model, "hip": bool(torch.version.hip), "torch": torch.__version__}


if __name__ == "__main__":
    try:
        answer = ask(sys.argv[1]) if importlib.util.find_spec("torch") else None
    except Exception as error:
        answer = {"error": str(error).strip().partition("\n")[0] or type(error).__name__}
    Path(sys.argv[2]).write_text(json.dumps(answer))
