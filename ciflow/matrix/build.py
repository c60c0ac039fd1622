"""[builds.NAME]: what is made once for a machine and handed to every shard."""

from ciflow.matrix.fields import Many, RelativePath, Text
from ciflow.matrix.stage import Stage


class Build(Stage):
    run: Text
    outputs: Many[RelativePath]
