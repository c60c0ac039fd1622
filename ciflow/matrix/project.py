"""[project]: what every workflow needs."""

from ciflow.matrix.fields import Line, Table


class Project(Table):
    ciflow: Line | None = None
    python: Line = "3.12"
