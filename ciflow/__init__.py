"""CI for GPU and WebGPU kernels."""

import time

__version__ = "0.3.0"

_imported_at = time.time()
"""A source file that is newer than this may differ from the code that runs."""
