import os

import pytest


def test_variables():
    assert (os.environ["MACHINE"], os.environ["SIZE"]) == ("linux", "33")


@pytest.mark.parametrize("name", ["neg", "abs"])
def test_op(name):
    assert name != os.environ.get("WRONG")


@pytest.mark.skip(reason="needs two GPUs")
def test_peers():
    raise NotImplementedError


def test_known():
    assert round(0.5) == 1
