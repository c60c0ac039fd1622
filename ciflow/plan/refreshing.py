"""From what a run measured to what the timings file keeps."""

from ciflow.spec.timings import JobTimings, Timing

_NOISE = 0.1
"""A figure within this share of the recorded one changes nothing, so that a refresh makes a small diff."""
_NOISE_SECONDS = 0.005


def refreshed(recorded: JobTimings, measured: JobTimings) -> dict[str, Timing]:
    """The figures to keep for the units that were measured."""
    kept = {}
    for unit, new in measured.items():
        old = recorded.get(unit)
        if old and abs(new.seconds - old.seconds) <= max(_NOISE * old.seconds, _NOISE_SECONDS):
            kept[unit] = Timing(old.seconds, new.cases)
        else:
            kept[unit] = Timing(max(round(float(f"{new.seconds:.3g}"), 3), 0.001), new.cases)
    return kept
