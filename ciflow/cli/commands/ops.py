"""`ciflow ops`."""

from ciflow.cli.options import JsonOption, MatrixOption
from ciflow.cli.output import say_json, say_table
from ciflow.spec.ops import OPS, REQUIRED, Family, Op


def ops(as_json: JsonOption = False, matrix: MatrixOption = None) -> None:
    """List the catalogue: each op with its family, dtypes and arguments."""
    listed = [op for family in Family for op in OPS.values() if op.family is family]
    if as_json:
        say_json([{"op": op.name, "family": op.family, "dtypes": op.dtypes} for op in listed])
    else:
        rows = ((op.name, op.family, " ".join(op.dtypes), _signature(op)) for op in listed)
        say_table(("op", "family", "dtypes", "inputs; attrs"), rows)


def _signature(op: Op) -> str:
    attrs = ", ".join(key if value is REQUIRED else f"{key}={value!r}" for key, value in op.attrs.items())
    return "; ".join(filter(None, (", ".join(op.operands), attrs)))
