"""The work before and around training: building and archiving a long graph, imports, and checkpoints."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import pympsnn as mps
from pympsnn import checkpoint, layers

from .timing import Quartiles

CHAIN = 10_000  # activation nodes; the backward pass doubles that
MODEL_LAYERS, MODEL_CHANNELS = 20, 256
CHECKPOINTS = {"small": (500, 8), "large": (4, 512)}  # the number of 3x3 convolutions, and their channels
CASES = ["nodes", "backward", "graph", "archive", "unarchive", "import_package", "import_model"]
CASES += [f"{action}_{size}" for size in CHECKPOINTS for action in ("save", "restore")]


def chain() -> mps.MPSNNFilterNode:
    node = mps.MPSCNNNeuronLinearNode(mps.MPSNNImageNode("x"), 2, 0)
    for _ in range(CHAIN - 1):
        node = mps.MPSCNNNeuronLinearNode(node.result_image, -1, 0)
    return node


def convolutions(count: int, channels: int, optimizer: mps.MPSNNOptimizer | None = None) -> list[layers.Convolution]:
    return [layers.Convolution(channels, channels, 3, optimizer=optimizer, seed=seed) for seed in range(count)]


def _graph_cases(device: mps.MTLDevice) -> dict[str, Callable[[], object]]:
    last = cache(chain)
    gradient = cache(lambda: last().training_graph()[0].result_image)
    graph = cache(lambda: mps.MPSNNGraph(device, gradient()))
    archive = cache(lambda: graph().archive())
    return {
        "nodes": chain,
        "backward": lambda: last().training_graph(),
        "graph": lambda: mps.MPSNNGraph(device, gradient()),
        "archive": lambda: graph().archive(),
        "unarchive": lambda: mps.MPSNNGraph.unarchive(archive(), device),
    }


def _onnx_file(path: Path) -> Path:
    from pympsnn import models

    stack = convolutions(MODEL_LAYERS, MODEL_CHANNELS)

    def network(image: mps.MPSNNImageNode) -> mps.MPSNNImageNode:
        for layer in stack:
            image = mps.MPSCNNNeuronReLUNode(mps.MPSCNNConvolutionNode(image, layer).result_image).result_image
        return image

    models.Model(network).to_onnx(path, np.zeros((1, 8, 8, MODEL_CHANNELS), np.float32))
    return path


def _import_model(path: Path) -> object:
    from pympsnn import models  # here, so that the other cases run on a release that has no such module

    return models.from_onnx(path)


def _checkpoint_cases(device: mps.MTLDevice, path: Callable[[], Path], size: str) -> dict[str, Callable[[], object]]:
    @cache
    def saved() -> tuple[Path, dict[str, Any]]:
        objects = {"layers": convolutions(*CHECKPOINTS[size], mps.MPSNNOptimizerAdam(device, 0.001))}
        checkpoint.save(path(), objects)
        return path(), objects

    return {f"save_{size}": lambda: checkpoint.save(*saved()), f"restore_{size}": lambda: checkpoint.restore(*saved())}


def steps_of(device: mps.MTLDevice) -> dict[str, Callable[[], object]]:
    """Return a repeatable step for each case. Its first call also makes what it needs, so do not time that call.

    A step returns what it made, so that freeing it can be left out of the time. `import_package` runs a child process,
    whose time includes starting Python and importing NumPy. `import_model` needs the onnx package.
    """
    folder = tempfile.TemporaryDirectory()  # removed when the steps are dropped

    def path(name: str) -> Path:
        return Path(folder.name, name)

    onnx_file = cache(lambda: _onnx_file(path("model.onnx")))
    steps = _graph_cases(device)
    steps |= {
        "import_package": partial(subprocess.run, [sys.executable, "-c", "import pympsnn"], check=True),
        "import_model": lambda: _import_model(onnx_file()),
    }
    for size in CHECKPOINTS:
        steps |= _checkpoint_cases(device, partial(path, size), size)
    return steps


def _milliseconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    _made = step()
    return 1000 * (time.perf_counter() - start)


def run(device: mps.MTLDevice, cases: list[str], seconds: float) -> dict[str, Any]:
    rows = {}
    for case in cases:
        step = steps_of(device)[case]  # anew, so that the garbage collector does not visit other cases' objects
        step()
        times = [_milliseconds(step)]
        while sum(times) < 1000 * seconds:
            times.append(_milliseconds(step))
        print(f"{case:<16}{Quartiles.of(times)} ms", flush=True)
        rows[case] = Quartiles.of(times)._asdict()
    return {"building_ms": rows}
