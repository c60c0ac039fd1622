"""Fuzzed cases: any valid call of an op, where the catalogue has chosen ones. docs/fuzzing.md explains.

An id stands in bug reports, so what `choices`, `sketch`, `domains` and `values` make of it must never change.
A better generator takes a new mark beside `fuzz-`.
"""
