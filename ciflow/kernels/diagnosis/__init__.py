"""Testing the usual causes against a wrong result. Nothing here runs for a case that passes."""

from itertools import chain

import numpy as np

from ciflow.core.diagnosis.causes import LikelyCause
from ciflow.kernels.diagnosis import mistakes, symptoms
from ciflow.kernels.diagnosis.evidence import Evidence
from ciflow.kernels.diagnosis.reruns import Reference, Reruns

MOST_ELEMENTS = 1 << 21
"""A larger result is only searched for elements that were never written."""


def likely_cause(evidence: Evidence, reference: Reference | None) -> LikelyCause | None:
    """The first that explains the numbers. One that names a mistake comes before one that only fits."""
    with np.errstate(all="ignore"):
        causes = symptoms.exact(evidence)
        if reference:
            causes = chain(causes, mistakes.explaining(evidence, Reruns(reference, evidence)))
        causes = chain(causes, symptoms.fitted(evidence))
        if reference and not reference.is_elementwise:
            causes = chain(causes, symptoms.misread(evidence, reference.operands))
        return next(causes, None)
