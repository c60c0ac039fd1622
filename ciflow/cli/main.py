"""The entry point: it registers the commands, and turns errors into messages and exit statuses."""

import atexit
import gc
import importlib
import io
import logging
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ciflow import __version__
from ciflow.cli import commands
from ciflow.cli.output import LogHandler, say, say_error
from ciflow.core.errors import CannotRun, CiflowError
from ciflow.kernels.processes import STOP_SIGNALS

_RUN_EXTRA = (
    "gguf",
    "ml_dtypes",
    "numpy",
    "onnx",
    "pcpp",
    "playwright",
    "safetensors",
    "torch",
    "tree_sitter_javascript",
    "watchfiles",
    "wgpu",
    "wsproto",
    "wsproto",
)

_GROUPS = {
    "Run a suite": ("run", "fuzz", "report", "repro", "bisect", "launch", "build", "doctor"),
    "Choose what to test": ("ops", "shapes", "export", "cut"),
    "Generate the CI": ("init", "plan", "render", "labels", "schema"),
    "Record a run for later ones": ("timings", "coverage", "baseline"),
    "Used by the workflows": ("select", "install", "env", "gate", "notify", "action"),
}
"""In the order in which people need them. Each is a module of `commands`."""
_COMMANDS = [name for names in _GROUPS.values() for name in names]
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
"""Most objects belong to modules and live forever, so frequent garbage collection only slows the start."""


class _GroupedHelp(TyperGroup):
    def format_commands(self, ctx: object, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in _GROUPS.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(100)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)


def application(names: Sequence[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=_GroupedHelp, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_ciflow)
    for name in names:
        app.command()(getattr(importlib.import_module(f"{commands.__name__}.{name}"), name))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        say(f"ciflow {__version__}")
        raise typer.Exit


def _ciflow(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tests and CI for GPU and WebGPU kernels. Each step works without the next:

    \b
    pytest --ciflow-audit                  # audit the tests that you have
    ciflow.testing.check(kernel, ...)      # check one kernel, in Python
    ciflow run --backend B --library FILE  # run a suite
    ciflow init && ciflow render           # generate the CI

    Exit status: 0 success; 1 tests failed, results are missing, or generated files are out of date;
    2 invalid input; 3 this machine cannot run the job.
    """


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_before_exit)
    # These unwind like Ctrl-C, so that results are kept and browsers are closed.
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    logging.getLogger("ciflow").addHandler(LogHandler())
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _run_command()
    except CiflowError as error:
        say_error(error)
        sys.exit(error.exit_status)


def _before_exit() -> None:
    """Frozen objects are not collected, which saves time. But Triton's bindings would list them as leaks."""
    if "triton" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()


def _run_command() -> None:
    named = [name for name in sys.argv[1:2] if name in _COMMANDS]  # to import only that one
    try:
        application(named or _COMMANDS)(prog_name="ciflow")
    except ModuleNotFoundError as error:
        if error.name not in _RUN_EXTRA:
            raise
        help = "install ciflow with the `run` extra; in a checkout: pip install '.[run]'"
        raise CannotRun(
            f"this command needs the package {error.name}, which is not installed", help
        ) from error
