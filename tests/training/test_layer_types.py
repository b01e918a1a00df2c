"""What a type checker makes of a user's program that keeps ready-made layers in a dict."""

import runpy
import subprocess
import sys

import pytest
from support import ROOT

CORRECT = """
import tempfile

import numpy as np

import pympsnn as mps
from pympsnn import checkpoint, layers, pytorch

device = mps.MTLCreateSystemDefaultDevice()
adam = mps.MPSNNOptimizerAdam(device)
convolution = layers.Convolution(4, 4, 3, optimizer=adam)
recurrent = layers.Recurrent(layers.cell("lstm", 4, 4), optimizer=adam)
# The values of each dict get another common base class.
norms = {"batch": layers.BatchNormalization(4), "instance": layers.InstanceNormalization(4)}
per_image = {"instance": layers.InstanceNormalization(4), "group": layers.GroupNormalization(4, groups=2)}
weighted = {"convolution": convolution, "dense": layers.FullyConnected(4, 4)}
sources = {"convolution": convolution, "batch": layers.BatchNormalization(4, optimizer=adam)}
mixed = {"convolution": convolution, "dense": layers.FullyConnected(4, 4), "lstm": recurrent}
annotated: dict[str, layers.Layer] = {**sources, **per_image, "up": layers.ConvolutionTranspose(4, 4, 2)}

x = mps.MPSNNImageNode()
for network in (weighted, sources, mixed, annotated):
    x = mps.MPSCNNConvolutionNode(x, network["convolution"]).result_image
    with tempfile.TemporaryDirectory() as folder:
        checkpoint.save(f"{folder}/saved", {**network, "optimizer": adam}, {"epoch": 1})
        checkpoint.restore(f"{folder}/saved", network, allow_extra=True)
x = mps.MPSCNNBatchNormalizationNode(x, sources["batch"]).result_image
x = mps.MPSCNNBatchNormalizationNode(x, norms["batch"]).result_image
x = mps.MPSCNNInstanceNormalizationNode(x, norms["instance"]).result_image
x = mps.MPSCNNGroupNormalizationNode(x, per_image["group"]).result_image
x = mps.MPSCNNConvolutionTransposeNode(x, weights=annotated["up"]).result_image
x = mps.MPSCNNFullyConnectedNode(x, mixed["dense"]).result_image
mps.MPSNNGraph(device, x)

mps.MPSCNNConvolution(device, sources["convolution"])
mps.MPSCNNConvolutionGradient(device, annotated["convolution"])
mps.MPSCNNBatchNormalization(device, annotated["batch"])
mps.MPSCNNInstanceNormalization(device, annotated["instance"])
mps.MPSCNNGroupNormalization(device, annotated["group"])
mps.MPSRNNSingleGateDescriptor(4, 4).input_weights = mixed["dense"]

sources["convolution"].assign(weights=np.zeros_like(sources["convolution"].weights()))
pytorch.load_state_dict(sources, pytorch.state_dict(annotated))
pytorch.recurrent_to_torch(mixed["lstm"].kernel, mixed["lstm"].weights)
with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
    mixed["lstm"].update(commands)
"""
# A layer whose class is known is still checked in full.
MISTAKES = [
    "mps.MPSCNNBatchNormalizationNode(x, convolution)",
    "mps.MPSCNNConvolutionNode(x, recurrent)",
    "mps.MPSCNNConvolution(device, layers.BatchNormalization(4))",
    "mps.MPSCNNGroupNormalizationNode(x, layers.InstanceNormalization(4))",
    "mps.MPSCNNInstanceNormalizationNode(x, layers.GroupNormalization(4, groups=2))",
    "mps.MPSCNNConvolutionNode(x, adam)",
    "convolution.wieghts()",
    "recurrent.gamma()",
]


def test_the_program_runs(tmp_path):
    (tmp_path / "program.py").write_text(CORRECT)
    assert runpy.run_path(str(tmp_path / "program.py"))["commands"].error is None


def test_mypy_accepts_the_program_and_reports_each_mistake(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(CORRECT + "\n".join(MISTAKES))
    command = [sys.executable, "-m", "mypy", "--strict", str(tmp_path / "program.py")]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    lines = (CORRECT + "\n".join(MISTAKES)).splitlines()
    errors = [line.split(":") for line in output.splitlines() if "program.py:" in line and ": error:" in line]
    assert list(dict.fromkeys(lines[int(error[1]) - 1] for error in errors)) == MISTAKES, output
