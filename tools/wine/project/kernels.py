from faults import FAULT, strike

from ciflow.testing import eager


def run(call):
    strike()
    results = eager(call)
    return [results[0] + 1] if FAULT == "wrong" and call.op == "relu" else results
