"""Training steps for `gprofcollect check`: training.py count|profile|time nvidia|amd

`count` runs a few steps for a tracer to count, `profile` runs the same under torch.profiler, and `time` times
many. ../run.rs has the forms of the lines that it prints.
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

try:
    import torch
except ModuleNotFoundError:
    print(f"skip {sys.executable} has no PyTorch")
    sys.exit()

WARM_UP_STEPS = 10
COUNTED_STEPS = 5
TIMED_STEPS = 100
# Far more than the error between the GPU's clock and the host's.
PAUSE_S = 0.02


def make_step(device: str) -> Callable[[], None]:
    """A step of a small transformer. It has no dropout, so that every run launches the same kernels."""
    torch.manual_seed(0)
    layers = [torch.nn.TransformerEncoderLayer(512, 8, 2048, dropout=0.0, batch_first=True) for _ in range(2)]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    inputs, targets = torch.randn(2, 16, 128, 512, device=device)

    def step() -> None:
        optimizer.zero_grad()
        torch.cuda.nvtx.range_push("forward")
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        torch.cuda.nvtx.range_pop()
        loss.backward()
        optimizer.step()

    return step


def run(step: Callable[[], None], steps: int) -> None:
    for _ in range(steps):
        step()
    torch.cuda.synchronize()


def pause(fact: str) -> None:
    time.sleep(PAUSE_S)
    print("fact", fact, time.time_ns())
    time.sleep(PAUSE_S)


def count(step: Callable[[], None]) -> None:
    pause("begin_ns")
    run(step, COUNTED_STEPS)
    pause("end_ns")
    print("rows ranges", WARM_UP_STEPS + COUNTED_STEPS, "name=forward status=ok")


def profile(step: Callable[[], None]) -> None:
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profiler:
        count(step)
    # Only the exported trace tells kernels from copies and from annotations.
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        profiler.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text(errors="replace"), strict=False)["traceEvents"]
    kernels = [e for e in events if e.get("cat", "").lower() == "kernel" and "__amd_rocclr_" not in e["name"]]
    print("fact kernels", len(kernels))
    print("fact kernel_ns", round(sum(kernel["dur"] for kernel in kernels) * 1000))


def measure(step: Callable[[], None]) -> None:
    start = time.perf_counter_ns()
    run(step, TIMED_STEPS)
    print("fact each_ns", (time.perf_counter_ns() - start) // TIMED_STEPS)
    print("rows ranges", WARM_UP_STEPS + TIMED_STEPS, "name=forward status=ok")


def main(mode: str, vendor: str) -> None:
    if not (torch.version.hip if vendor == "amd" else torch.version.cuda) or not torch.cuda.is_available():
        print(f"skip PyTorch {torch.__version__} cannot use this GPU")
        return
    step = make_step("cuda")
    run(step, WARM_UP_STEPS)
    {"count": count, "profile": profile, "time": measure}[mode](step)


if __name__ == "__main__":
    main(*sys.argv[1:])
