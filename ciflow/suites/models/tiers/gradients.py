"""The tier gradients: each layer's against the float64 reference's."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ciflow.backends.models.messages import Named, Truth, Unmet
from ciflow.spec.results import Status
from ciflow.suites.models.bench import Bench
from ciflow.suites.models.listing import ModelCase
from ciflow.truth.expected import Expected
from ciflow.truth.judge import Verdict, compare
from ciflow.truth.models import gradient_bounds, norm

_NEGLIGIBLE = 1e-9
"""Beside the largest layer's, a gradient below this share is a zero that float64 has rounded."""


def check(bench: Bench, case: ModelCase) -> Verdict:
    bench.load_both(replace(bench.blueprint(case), fill_zeros=True))
    inputs, upstream, noise = case.inputs(), case.upstream(), bench.noise(case)
    got = bench.on_torch.gradients(inputs, upstream)
    truth: Truth = bench.reference.call("gradients", inputs, upstream, noise)
    _check_comparable(got, truth)
    bounds = gradient_bounds(
        truth.exact, truth.disturbed, truth.layers.values(), case.unit.dtype, noise, bench.tolerance(case)
    )
    used, agreeing = 0.0, None
    for layer, names in truth.layers.items():
        if layer in truth.unsound:
            help = "if that is meant, as with detach, give the model a `reference`"
            return _differs(layer, agreeing, f"even in float64, {truth.unsound[layer]}; {help}")
        for name in names:
            error, bound = norm(got[name] - truth.exact[name]), bounds[name]
            if (verdict := compare(np.array([error]), _flat(bound))).status is not Status.PASS:
                figures = f"{error:.3g} beside a norm of {norm(truth.exact[name]):.3g}"
                allowed = f"allowed {float(bound.allowed):.3g} ({bound.origin})"
                return _differs(layer, agreeing, f"the gradient of {name} is off by {figures}, {allowed}")
            used = max(used, verdict.used or 0.0)
        agreeing = layer
    idle = _idle_layers(truth, bounds)
    return Verdict(status=Status.PASS, used=used, detail={"layers": len(truth.layers), "zero": idle})


def _flat(bound: Expected) -> Expected:
    return replace(bound, values=bound.values.reshape(1), allowed=bound.allowed.reshape(1))


def _check_comparable(got: Named, truth: Truth) -> None:
    if not truth.exact:
        raise Unmet(Status.ERROR, "vacuous check: no input or parameter of the model takes a gradient")
    if odd := sorted(got.keys() ^ truth.exact.keys()):
        raise Unmet(Status.FAIL, f"only one of the model and its reference has a gradient for {odd[0]}")
    for layer, names in truth.layers.items():
        if not all(np.isfinite(truth.exact[name]).all() for name in names):
            raise Unmet(Status.FAIL, f"the gradient of {layer} is NaN or infinite, even in float64")


def _differs(layer: str, agreeing: str | None, how: str) -> Verdict:
    after = f", after {agreeing}, which agrees" if agreeing else ""
    reason = f"going back from the output, the first layer that differs is {layer}{after}: {how}"
    return Verdict(status=Status.FAIL, reason=reason, detail={"layer": layer, "last_agreeing": agreeing})


def _idle_layers(truth: Truth, bounds: Mapping[str, Expected]) -> list[str]:
    """Those whose true gradient is zero. Every other must have had a bound that refuses a zero."""
    norms = {name: norm(values) for name, values in truth.exact.items()}
    least = _NEGLIGIBLE * max(norms.values())
    idle = [
        layer for layer, names in truth.layers.items() if math.hypot(*map(norms.__getitem__, names)) <= least
    ]
    weighted = {layer for layer in truth.layers if not layer.startswith("input ")} or truth.layers.keys()
    if weighted <= set(idle):
        raise Unmet(Status.ERROR, "vacuous check: the gradients of all layers are zero")
    for layer, names in truth.layers.items():
        zeros = (compare(np.array([norms[name]]), _flat(bounds[name])) for name in names)
        if layer not in idle and all(verdict.status is Status.PASS for verdict in zeros):
            reason = (
                f"vacuous check: {bounds[names[0]].origin} would accept all zeros as the gradient of {layer}"
            )
            raise Unmet(Status.ERROR, f"{reason}; use a wider dtype, or a tighter rule")
    return idle
