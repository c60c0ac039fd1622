"""CI for GPU and WebGPU kernels."""

__version__ = "0.1.0"
