"""Cases, the PyTorch oracle, error bounds and the judge."""
