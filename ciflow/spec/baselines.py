"""The file of latencies that the tier speed compares with."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from ciflow.spec.errors import BadInput


@dataclass(frozen=True, kw_only=True)
class Baseline:
    latency_ms: float
    adapter: str
    """The name of the device that it was measured on."""

    def __post_init__(self) -> None:
        if not 0 < self.latency_ms < math.inf:
            raise ValueError(f"{self.latency_ms} is no latency")


Baselines = dict[str, dict[str, Baseline]]
"""By job and case."""


def read_baselines(path: Path) -> Baselines:
    """A file that does not exist has none."""
    try:
        jobs = json.loads(path.read_bytes())
        return {job: {case: Baseline(**row) for case, row in cases.items()} for job, cases in jobs.items()}
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError, AttributeError) as error:
        help = "restore it, or remove it and run `ciflow baseline DIR`"
        raise BadInput(f"{path} is no file of baselines: {error}", help) from error


def baselines_text(jobs: Mapping[str, Mapping[str, Baseline]]) -> str:
    return json.dumps(jobs, default=asdict, indent=2, sort_keys=True) + "\n"
