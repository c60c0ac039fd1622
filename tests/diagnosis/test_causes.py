"""The usual mistakes are named, and others are not taken for them."""

import itertools
import re

import pytest
import torch
import torch.nn.functional as F

from ciflow.testing import check


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def cause(kernel, reference, *args, **kwargs):
    with pytest.raises(AssertionError) as failure:
        check(kernel, reference, args, kwargs)
    lines = [line.strip() for line in str(failure.value).splitlines()]
    return " ".join(line.removeprefix("cause: ") for line in lines if line.startswith("cause: "))


def matmul(a, b):
    return a @ b


def adds_up_in_16_bits(a, b):
    total = torch.zeros(len(a), b.shape[1], dtype=torch.float16)
    for left, right in zip(a.split(16, 1), b.split(16), strict=True):
        total = (total + left @ right).half()
    return total.float()


def skips_the_last_column(a, b):
    y = torch.empty(len(a), b.shape[1])
    y[:, :-1] = a @ b[:, :-1]
    return y


CALLS = itertools.count()
A, B = randn(9, 70), randn(70, 7)


@pytest.mark.parametrize(
    ("kernel", "args", "words"),
    [
        (skips_the_last_column, (A, B), "never written"),
        (lambda a, b: a[:, :64] @ b[:64], (A, B), "only the first 64 of 70 along dimension 1 of `a`"),
        (lambda a, b: a[:, 1:] @ b[1:], (A, B), "only the last 69 of 70"),
        (lambda a, b: a @ b.as_strided((70, 7), (7, 1)), (A, randn(7, 70).T), "strides are ignored.*`b`"),
        (lambda a, b: a @ b.T, (A, randn(70, 70)), "`b` read as if it were transposed"),
        (lambda a, b: a @ b / 8, (A, B), "0.125 times"),
        (lambda a, b: -a @ b, (A, B), "opposite sign"),
        (lambda a, b: (a @ b).roll(1, 1), (A, B), "position i of dimension 1 holds what belongs at i-1"),
        (lambda a, b: (a @ b).T.reshape(9, 7), (A, B), "written transposed"),
        (lambda a, b: (a @ b).bfloat16().float(), (A, B), "passed through bf16"),
        (adds_up_in_16_bits, (randn(9, 256), randn(256, 7)), "16-bit accumulator.* in f16"),
        (lambda a, b: a @ b + next(CALLS) + 1, (A, B), "differs from call to call"),
        (lambda a, b: a @ b + randn(9, 7), (A, B), "^$"),
        (lambda a, b: a.abs() @ b, (A, B), "^$"),
    ],
)
def test_a_mistake_in_a_product(kernel, args, words):
    assert re.search(words, cause(kernel, matmul, *args))


def test_a_tail_that_is_left_out_of_a_statistic():
    found = cause(lambda x: x.exp() / x[:, :64].exp().sum(1, True), lambda x: x.softmax(1), A)
    assert "only the first 64 of 70" in found


def test_the_other_variant_of_an_op():
    found = cause(lambda x, approximate: F.gelu(x, approximate="tanh"), F.gelu, A, approximate="none")
    assert found == "this is the result for approximate='tanh'"


def test_a_result_of_zeros_fits_too_many_mistakes_to_be_given_one():
    assert cause(lambda a, b: torch.zeros(9, 7), matmul, A, B) == ""


def test_a_flipped_filter_is_named_and_a_rolled_one_is_not():
    def convolve(x, w):
        return F.conv1d(x, w)

    args = randn(2, 3, 9), randn(4, 3, 3)
    assert "`w` flipped" in cause(lambda x, w: convolve(x, w.flip(-1)), convolve, *args)
    assert cause(lambda x, w: convolve(x, w.roll(1, -1)), convolve, *args) == ""


def test_elements_from_the_wrong_place_are_traced_and_changed_ones_are_not():
    def every_third(x):
        return x[::3].clone()

    found = cause(lambda x: x[:20:2].clone(), every_third, randn(30))
    assert "[1] holds `x[2]` in place of `x[3]`; [2] holds `x[4]` in place of `x[6]`" in found
    assert cause(lambda x: x[::3].sin(), every_third, randn(30)) == ""
