def add_rms_norm(x, residual, weight, eps):
    total = x + residual
    scale = (total.float().square().mean(-1, keepdim=True) + eps).rsqrt()
    return (total * scale).to(x.dtype) * weight, total
