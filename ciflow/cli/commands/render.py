"""`ciflow render`."""

from ciflow.cli.options import MatrixOption, open_plan


def render(matrix: MatrixOption = None) -> None:
    """Check the matrix file."""
    open_plan(matrix)
