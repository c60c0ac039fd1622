"""The keys that machines, builds and suites share."""

from ciflow.matrix.fields import Count, Table


class Stage(Table):
    timeout_minutes: Count | None = None
