"""Run by the tests' own Python, which may lack ciflow: `ask_versions.py FILE [torch]`. FILE gets JSON."""

import importlib
import json
import platform
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).resolve().parent)]
    versions = {"python": platform.python_version() + "t" * bool(sysconfig.get_config_var("Py_GIL_DISABLED"))}
    with suppress(ImportError):
        versions["pytest"] = importlib.import_module("_pytest").__version__  # quicker than all of pytest
    with suppress(Exception):  # one that cannot be loaded is none
        for name in sys.argv[2:]:
            versions[name] = str(importlib.import_module(name).__version__)
    Path(sys.argv[1]).write_text(json.dumps(versions))
