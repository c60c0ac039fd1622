"""Loaded by every Python under Wine."""

import _winapi
import os


def _getppid():
    """Python's own calls PssCaptureSnapshot, in which Wine 8 aborts."""
    import psutil

    return psutil.Process().ppid()


os.getppid = _getppid
del _winapi.CopyFile2  # Wine 8 lacks it, and shutil then copies by itself
