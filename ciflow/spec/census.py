"""Proof that a job's shards cover all its cases, where only the shards themselves could list those.

Each shard lists every case of the job and puts their census in its header's `collection`. The report takes
the census of what the shards planned between them, and the two must be equal.
"""

import hashlib
import json
import re
from collections.abc import Collection


def census(cases: Collection[str]) -> str:
    """Order makes no difference, and a repeat does."""
    return f"{len(cases)}:{hashlib.sha256(json.dumps(sorted(cases)).encode()).hexdigest()[:16]}"


def census_size(collection: str | None) -> int | None:
    """How many cases it counted. None if this `collection` is no census."""
    match = re.fullmatch(r"([0-9]{1,18}):[0-9a-f]{16}", collection or "")
    return int(match[1]) if match else None
