"""What the whole catalogue costs in f32: time, and the peak memory of the command with all its children.

python benchmarks/catalogue.py [BACKEND] [DEPTH]
"""

import sys

from measuring import measure_ciflow

if __name__ == "__main__":
    for backend in sys.argv[1:2] or ["chromium", "wgpu", "torch"]:
        for depth in sys.argv[2:3] or ["smoke", "full"]:
            cost = measure_ciflow("run", "--backend", backend, "--depth", depth, memory=True)
            figures = f"{cost.seconds:5.0f} s {cost.gibibytes:5.2f} GiB"
            print(f"{backend:9} {depth:6} {figures}  {cost.last_line}", flush=True)
