"""Ops that take a statistic of a row and then use it: the error of each sum is carried through."""

import math
from collections.abc import Sequence

import torch

from ciflow.spec.dtypes import DType
from ciflow.truth.bounds.problem import Bound, BoundInputs


def _dims(problem: BoundInputs) -> list[int]:
    dim = problem.attr("dim")
    return list(range(problem.x.ndim)) if dim is None else [dim] if isinstance(dim, int) else list(dim)


def _exponentials(
    problem: BoundInputs, x: torch.Tensor, dims: Sequence[int], error: torch.Tensor | float = 0.0
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The softmax of x, which is off by `error`; the relative error of each exponential and their sum."""
    below = x - x.amax(list(dims), keepdim=True)
    shares = below.exp() / below.exp().sum(list(dims), keepdim=True)
    each = (4 * problem.eps * below.abs() + error).nan_to_num(0, 0, 0)
    # A share below half a rounding of the total may be absorbed whole, and all such errors fall one way.
    lost = torch.where(shares < problem.eps / 2, shares, shares * each)
    total = problem.summing_along(shares, dims) + lost.sum(list(dims), keepdim=True)
    return shares, each, total


def _softmax(problem: BoundInputs) -> torch.Tensor:
    shares, each, total = _exponentials(problem, problem.x, _dims(problem))
    return shares * (each + total)


def _log_softmax(problem: BoundInputs) -> torch.Tensor:
    shares, each, total = _exponentials(problem, problem.x, _dims(problem))
    return each + total + _stored_logarithm(problem, shares)


def _logsumexp(problem: BoundInputs) -> torch.Tensor | float:
    if not problem.x.numel():
        return 0.0
    shares, _, total = _exponentials(problem, problem.x, _dims(problem))
    return (total + _stored_logarithm(problem, shares)).reshape(problem.y.shape)


def _stored_logarithm(problem: BoundInputs, shares: torch.Tensor) -> torch.Tensor:
    """PyTorch stores the sum of the exponentials, and then its logarithm, in the tensor's dtype."""
    return problem.stored_eps * (1 - shares.amax(_dims(problem), keepdim=True).log())


def _moments(
    problem: BoundInputs, x: torch.Tensor, dims: Sequence[int], centred: bool = True
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The deviations from the mean, the error of the mean, and the error of their mean square."""
    n = math.prod(x.shape[dim] for dim in dims) if x.ndim else 1
    deviations = x - x.mean(list(dims), keepdim=True) if centred else x
    mean_error = problem.summing_along(x, dims) / n * centred
    # A running mean, as in Welford's method, passes its error on in first order.
    carried = 2 * mean_error * deviations.abs().mean(list(dims), keepdim=True) + mean_error.square()
    return deviations, mean_error, problem.summing_along(deviations.square(), dims) / n + carried


def _var(problem: BoundInputs) -> torch.Tensor:
    n = problem.x.numel() / problem.y.numel()
    error = _moments(problem, problem.x, _dims(problem))[2].reshape(problem.y.shape)
    return error * n / (n - float(problem.attr("correction")))


def _std(problem: BoundInputs) -> torch.Tensor:
    error = _var(problem)
    return torch.fmin(error / problem.y, error.sqrt())


def _norm(problem: BoundInputs, rows: torch.Tensor, affine_shape: Sequence[int]) -> torch.Tensor:
    deviations, mean_error, square_error = _moments(problem, rows, [-1], centred=problem.op != "rms_norm")
    variance: torch.Tensor = deviations.square().mean(-1, keepdim=True) + problem.attr("eps")
    error = mean_error + 4 * problem.eps * rows.abs() + deviations.abs() * square_error / (2 * variance)
    error = (error / variance.sqrt()).reshape(problem.y.shape)
    if len(problem.inputs) > 1:  # the normalized value may be stored before the weight and the bias meet it
        normalized = (deviations / variance.sqrt()).reshape(problem.y.shape)
        error = (error + problem.stored_eps * normalized.abs()) * problem.inputs[1].reshape(
            affine_shape
        ).abs()
    return error


def _layer_norm(problem: BoundInputs) -> torch.Tensor:
    shape = problem.attr("normalized_shape")
    return _norm(problem, problem.x.reshape(-1, math.prod(shape)), shape)


def _group_norm(problem: BoundInputs) -> torch.Tensor:
    x = problem.x
    return _norm(problem, x.reshape(x.shape[0] * problem.attr("num_groups"), -1), [-1] + [1] * (x.ndim - 2))


def _attention(problem: BoundInputs) -> torch.Tensor:
    query, key, value, *mask = problem.inputs
    if problem.attr("enable_gqa"):
        key, value = (t.repeat_interleave(query.shape[-3] // t.shape[-3], -3) for t in (key, value))
    depth = query.shape[-1]
    scale = depth**-0.5 if problem.attr("scale") is None else problem.attr("scale")
    scores = query @ key.mT
    error = problem.summing(depth, scores, query.square() @ key.square().mT, query.abs() @ key.abs().mT)
    scores = scores * scale
    if problem.attr("is_causal"):
        mask = [torch.ones(scores.shape[-2:], dtype=torch.bool).tril()]
    if mask:
        scores = scores + (mask[0].double().log() if mask[0].dtype is torch.bool else mask[0])
    shares, each, total = _exponentials(
        problem, scores, [-1], abs(scale) * error + problem.eps * scores.abs()
    )
    # Fused kernels store the shares in the tensor's dtype for the second product.
    # A share may also underflow, which shows where its value is far larger than the others.
    keeps_subnormals = problem.dtype is DType.F16 and not problem.in_halves
    underflow = shares.clamp(max=problem.smallest_normal * (problem.stored_eps if keeps_subnormals else 1))
    weights_error = (shares * (each + total + problem.stored_eps) + underflow) @ value.abs()
    sizes = shares @ value.abs()
    return weights_error + problem.summing(key.shape[-2], problem.y, shares.square() @ value.square(), sizes)


BOUNDS: dict[str, Bound] = {
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "var": _var,
    "std": _std,
    "layer_norm": _layer_norm,
    "rms_norm": _layer_norm,
    "group_norm": _group_norm,
    "scaled_dot_product_attention": _attention,
}
