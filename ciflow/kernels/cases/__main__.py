"""Writes the cases that cover each unit's pairs and triples of choices, which take minutes to find."""

from ciflow.core.units import Depth
from ciflow.kernels.cases.combinations import store

if __name__ == "__main__":
    store(Depth.SMOKE)
    store(Depth.FULL)
