"""Times the workloads on a GPU, beside eager PyTorch and PyTorch's CUDA graphs."""

from functools import partial
from typing import Any

import pympsnn as mps
from pympsnn.examples._common.aliases import Format

from . import catalog, resnet
from .report import TURNS, record
from .timing import interleave, summarize, time_steps
from .workload import OURS

WORKLOADS = {name: workload for name, workload in catalog.WORKLOADS.items() if name != "digits_infer"} | {
    "resnet18_train": catalog.Workload(resnet.Training, catalog.PYTORCH, 680)
}


def run(device: mps.MTLDevice, names: list[str], seconds: float, *, allows_tf32: bool) -> dict[str, Any]:
    from . import pytorch_gpu

    print(f"{'workload':<15}{'pympsnn, ms':>22}{'eager, ms':>22}{'speed-up':>20}{'CUDA graph, ms':>22}{'speed-up':>20}")
    rows = {}
    for name in names:
        ours = WORKLOADS[name].make_ours(device, Format.FLOAT32, 1)
        peers = pytorch_gpu.settings(name, ours, allows_tf32=allows_tf32)
        steps = {OURS: ours.step} | {setting: step for peer in peers for setting, step in peer.items()}
        times = interleave({setting: partial(time_steps, step) for setting, step in steps.items()}, seconds, TURNS)
        eager, graph = (summarize({setting: times[setting] for setting in (OURS, *peer)}) for peer in peers)
        rows[name] = {"eager": record(eager), "graph": record(graph)}
        columns = f"{eager.ours!s:>22}{eager.theirs!s:>22}{eager.ratio!s:>20}{graph.theirs!s:>22}{graph.ratio!s:>20}"
        print(f"{name:<15}{columns}", flush=True)
    print("Medians, with the quartiles of the steps' times and of the rounds' speed-ups.")
    return {"allows_tf32": allows_tf32, "workloads": rows}
