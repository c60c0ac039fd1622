"""The file of latencies that kernels and models are compared with."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ciflow.spec.errors import BadInput
from ciflow.spec.files import parse_json

BASELINES = "ciflow-baselines.json"


def measured_on(adapter: str, clock: str | None) -> str:
    """A time by one clock says nothing of the time by another."""
    return f"{adapter}, by {clock}" if clock else adapter


def checked_slowdown(slowdown: float) -> float:
    if not 1 < slowdown <= 10:
        message = "`slowdown` is a multiple of the baseline, above 1 and at most 10"
        raise BadInput(message, "to allow 25% more time, write 1.25")
    return slowdown


@dataclass(frozen=True, kw_only=True)
class Baseline:
    latency_ms: float
    adapter: str
    """The name of the device that it was measured on."""
    others: Mapping[str, float] = field(default_factory=dict)
    """The latencies on the other devices that the job has had, as a hosted runner's processor varies."""

    def __post_init__(self) -> None:
        for latency in (self.latency_ms, *self.others.values()):
            if not 0 < latency < math.inf:
                raise ValueError(f"{latency} is no latency")

    @property
    def by_adapter(self) -> dict[str, float]:
        return {**self.others, self.adapter: self.latency_ms}

    def after(self, earlier: "Baseline | None") -> "Baseline":
        """This one, with what the earlier one knows of other devices."""
        known = earlier.by_adapter if earlier else {}
        return replace(self, others={name: ms for name, ms in known.items() if name != self.adapter})


Baselines = dict[str, dict[str, Baseline]]
"""By job and case."""


def read_baselines(path: Path) -> Baselines:
    """A file that does not exist has none."""
    try:
        jobs = parse_json(path.read_bytes())
        return {job: {case: Baseline(**row) for case, row in cases.items()} for job, cases in jobs.items()}
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError, AttributeError) as error:
        help = "restore it, or remove it and run `ciflow baseline DIR`"
        raise BadInput(f"{path} is not a valid baselines file: {error}", help) from error


def baselines_text(jobs: Mapping[str, Mapping[str, Baseline]]) -> str:
    return json.dumps(jobs, default=asdict, indent=2, sort_keys=True) + "\n"
