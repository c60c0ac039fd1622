import triton.language as tl
from liger_kernel.ops import fused_add_rms_norm
from liger_kernel.transformers import functional as liger

fused_add_rms_norm.rsqrt = lambda x: tl.rsqrt(x)  # Triton's interpreter has no libdevice


def run(call):
    name = "liger_swiglu" if call.op == "swiglu" else f"liger_fused_{call.op}"
    return getattr(liger, name)(*call.inputs, **call.attrs)
