"""Fuzzed cases: any valid call of an op, where the catalogue has chosen ones. docs/fuzzing.md explains.

An id stands in bug reports, so what these modules make of it must never change: a better generator takes a
new mark beside `fuzz-`. Only `shrinking` is free.
"""
