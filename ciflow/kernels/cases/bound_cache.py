"""Expected values and bounds that are costly for their size, kept between runs in one SQLite file.

A key is a digest of everything that went into its entry, so no entry goes stale. Whatever goes wrong with the
file only means that they are computed.
"""

import hashlib
import io
import os
import pickle
import platform
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ciflow
from ciflow.core.units import BOUND_CACHE
from ciflow.kernels.cases.oracle import expect
from ciflow.kernels.numerics.calls import Call
from ciflow.kernels.numerics.derived.recording import may_use_tf32
from ciflow.kernels.numerics.expected import Expected
from ciflow.kernels.numerics.precision import Precision, Terms
from ciflow.kernels.ops import record_of

_SOURCE = Path(ciflow.__file__).parent
_MAX_ENTRY_ELEMENTS = 1 << 12
"""A larger result takes more room than its time is worth."""
_MAX_BYTES = 1 << 28
_LOCK_SECONDS = 0.1
_DIGEST_BYTES = 32

# `position` counts all bytes ever stored, so the oldest entries are those furthest behind the last.
_CREATE = "CREATE TABLE IF NOT EXISTS bounds (position INTEGER PRIMARY KEY, key BLOB UNIQUE, entry BLOB)"
_LAST = "(SELECT coalesce(max(position), 0) FROM bounds)"
_INSERT = f"INSERT OR REPLACE INTO bounds VALUES ({_LAST} + length(:entry), :key, :entry)"
_EVICT = f"DELETE FROM bounds WHERE position <= {_LAST} - :max_bytes"
_SELECT = "SELECT entry FROM bounds WHERE key = :key"


def cached_expect(call: Call, precision: Precision, terms: Terms) -> Expected:
    """As `expect`. A result that is outside a stored bound is judged again, by one that is computed."""
    if not _is_cacheable(call) or not _software_digest():
        return expect(call, precision, terms)
    key = _key(call, precision, terms)
    if stored := _load(key):
        return replace(stored, refine=partial(_computed, call, precision, terms))
    expected = expect(call, precision, terms)
    if not expected.pieces and sum(y.values.size for y in expected.results) <= _MAX_ENTRY_ELEMENTS:
        _store(key, replace(expected, refine=None))
    return expected


def _is_cacheable(call: Call) -> bool:
    """A user's code may depend on anything. A bound that is written by hand is as quick to compute."""
    if call.own or call.dtype.is_own:
        return False
    return call.backward is not None or record_of(call.signature).error is None


def _computed(call: Call, precision: Precision, terms: Terms) -> Expected:
    return expect(call, precision, terms).refined()


@cache
def _software_digest() -> str | None:
    """None if the source was edited while ciflow ran, and so may not be the code that is loaded."""
    versions = sys.version, np.__version__, torch.__version__, torch.version.git_version
    # torch's configuration names the CPU's instruction set.
    machine = sys.platform, platform.machine(), platform.libc_ver(), torch.__config__.show()
    digest = hashlib.sha256(repr((versions, machine)).encode())
    files = sorted([*_SOURCE.rglob("*.py"), *_SOURCE.rglob("*.json")])
    try:
        for file in files:
            digest.update(hashlib.sha256(file.read_bytes()).digest())
            status = file.stat()
            if max(status.st_mtime, status.st_ctime) >= ciflow._imported_at:
                return None
    except OSError:
        return None
    return digest.hexdigest() if files else None


def _key(call: Call, precision: Precision, terms: Terms) -> bytes:
    # A user's code in this process may have changed torch's settings.
    settings = torch.get_num_threads(), torch.get_default_dtype(), may_use_tf32("mm", torch.device("cpu"))
    data = io.BytesIO()
    pickler = pickle.Pickler(data, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # or the bytes would depend on which equal objects are the same object
    pickler.dump((_software_digest(), settings, call, precision, terms))
    return hashlib.sha256(data.getbuffer()).digest()


def _load(key: bytes) -> Expected | None:
    row = _execute([_SELECT], key=key)
    if not row or not isinstance(row[0], bytes):
        return None
    checksum, data = row[0][:_DIGEST_BYTES], row[0][_DIGEST_BYTES:]
    return pickle.loads(data) if checksum == hashlib.sha256(key + data).digest() else None


def _store(key: bytes, expected: Expected) -> None:
    data = pickle.dumps(expected, pickle.HIGHEST_PROTOCOL)
    _execute(
        [_INSERT, _EVICT], key=key, entry=hashlib.sha256(key + data).digest() + data, max_bytes=_MAX_BYTES
    )


def _make_room_for(file: Path) -> None:
    """The file of another release of ciflow or torch would be carried along from run to run."""
    file.parent.mkdir(parents=True, exist_ok=True)
    for other in set(file.parent.glob("ciflow-bounds-*.sqlite")) - {file}:
        with suppress(OSError):
            other.unlink()


def _execute(statements: Sequence[str], **parameters: object) -> Any:
    """In one transaction. It gives the first row of the last statement, or None."""
    try:
        import sqlite3
    except ImportError:  # Python can be built without it
        return None
    file = Path(os.environ[BOUND_CACHE], f"ciflow-bounds-{_software_digest()}.sqlite")
    try:
        if not file.exists():
            _make_room_for(file)
        with closing(sqlite3.connect(file, _LOCK_SECONDS)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute(_CREATE)
            return [database.execute(statement, parameters).fetchone() for statement in statements][-1]
    except (OSError, sqlite3.OperationalError):  # locked, full or read-only
        return None
    except sqlite3.DatabaseError:  # damaged
        with suppress(OSError):
            file.unlink()
        return None
