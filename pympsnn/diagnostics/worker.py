"""The child process. It runs each job named in its arguments, and prints the outcome as a line of JSON."""

import json
import resource
import sys
from typing import Any

import numpy as np

import pympsnn as mps

from .cases import CASES
from .experiments import EXPERIMENTS, Experiment
from .graph_helpers import ConvolutionSource, backward, labels_for, loss_node, run
from .subprocesses import LINE_PREFIX, Outcome


def describe_backend() -> dict[str, Any]:
    devices = [
        {
            "name": device.name,
            "supported": mps.MPSSupportsMTLDevice(device),
            "unified_memory": device.has_unified_memory,
            "working_set_bytes": device.recommended_max_working_set_size,
        }
        for device in mps.MTLCopyAllDevices()
    ]
    return mps.backend()._asdict() | {"device": mps.MTLCreateSystemDefaultDevice().name, "devices": devices}


def train_one_step() -> None:
    # y = (2, 1) . (3, -1) + 0.5 against a label of 1.5, so the loss is 16 and its gradient is 8.
    layer = ConvolutionSource([[[[2, 1]]]], [0.5], rate=0.125)
    result = mps.MPSCNNFullyConnectedNode(mps.MPSNNImageNode("x"), layer).result_image
    labels = labels_for([[1.5]])
    run(backward(loss_node(result, mps.MPSCNNLossType.MEAN_SQUARED_ERROR)), labels, x=[[[[3, -1]]]])
    found = np.concatenate([labels.loss_images().numpy().ravel(), *layer.trained()]).tolist()
    if not np.allclose(found, wanted := [16, -1, 2, -0.5], rtol=1e-3):
        raise ArithmeticError(f"the loss, weights and bias are {found}; they should be {wanted}")


def do(job: str) -> object:
    if job in CASES:
        return CASES[job].run(job)
    if isinstance(experiment := EXPERIMENTS.get(job), Experiment):
        return experiment.run()
    return describe_backend() if job == "open" else {"train": train_one_step}[job]()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for job in sys.argv[1:]:
        try:
            outcome = Outcome(do(job))
        except Exception as error:
            outcome = Outcome(None, f"{type(error).__name__}: {error}", type(error).__name__)
        print(LINE_PREFIX + json.dumps(outcome, default=lambda array: array.tolist()), flush=True)
