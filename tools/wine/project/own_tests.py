import sys

import pytest
from faults import FAULT, strike


@pytest.mark.parametrize("word", ["plain", "größe", "a:b", "c/d"])
def test_word(word):
    strike()
    assert sys.platform == "win32"
    assert (FAULT, word) != ("wrong", "a:b")
