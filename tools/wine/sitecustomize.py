"""Loaded by every Python under Wine."""

import os


def _getppid():
    """Python's own calls PssCaptureSnapshot, in which Wine 8 aborts."""
    import psutil

    return psutil.Process().ppid()


os.getppid = _getppid
