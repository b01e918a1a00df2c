"""Pickles that earlier versions wrote still load, although most of the modules that they name have moved."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

import pympsnn as mps
from pympsnn import layers, pytorch

VALUES = ROOT / "tests/data/values-old-modules.pickle"  # a dict, written by commit 2410efa
LAYERS = ROOT / "tests/data/layers-old-attributes.pickle"  # a dict, written by commit 2410efa
ADAM = ROOT / "tests/data/adam.pickle"  # written by commit ca28324, before the modules moved


@pytest.fixture
def old():
    return pickle.loads(VALUES.read_bytes())


def test_an_optimizer_loads_with_its_settings():
    adam = pickle.loads(ADAM.read_bytes())
    assert type(adam) is mps.MPSNNOptimizerAdam
    assert (adam.learning_rate, adam.beta1, adam.time_step) == (0.25, 0.5, 7)


def test_structs_enums_and_errors_load(old):
    assert old["struct"].size == mps.MTLSize(3, 4, 1)
    assert old["enum"] is mps.MPSDataType.FLOAT16
    assert (type(old["error"]), str(old["error"])) == (mps.MPSValueError, "bad")
    assert old["backend"].name == "portable"
    assert type(old["handle"]) is mps.MPSHandle


def test_policies_load(old):
    assert old["padding"].padding_method() == mps.MPSNNPaddingMethod.SIZE_FULL
    node = mps.MPSNNImageNode()
    node.image_allocator = old["allocator"]
    assert node.image_allocator is mps.MPSTemporaryImage.default_allocator()


def test_descriptors_keep_their_settings(old):
    convolution = old["convolution"]
    assert (convolution.kernel_width, convolution.kernel_height, convolution.stride_in_pixels_x) == (3, 2, 2)
    assert convolution.fused_neuron_descriptor.data == np.arange(8, dtype="f").tobytes()
    assert (old["lstm"].input_feature_channels, old["lstm"].output_feature_channels) == (3, 4)
    assert (old["random"].minimum, old["random"].maximum) == (-1, 3)
    assert old["optimizer descriptor"].learning_rate == 0.25
    assert repr(old["copy"]) == "<MPSMatrixCopyDescriptor of 2>"


def test_descriptors_can_be_used(old, device):
    image = mps.MPSImage(device, old["image"])
    assert (image.width, image.height, image.feature_channels) == (5, 6, 7)
    assert mps.MPSMatrix(device, old["matrix"]).numpy().shape == (2, 3)
    assert mps.MPSVector(device, old["vector"]).numpy().shape == (5,)
    assert mps.MPSCNNLoss(device, old["loss"]).delta == 2
    assert mps.MPSCNNYOLOLoss(device, old["yolo"]).anchor_boxes == np.array([1, 2], "f").tobytes()
    assert mps.MPSCNNLossLabels(device, old["loss data"]).labels_image().numpy().ravel().tolist() == [0, 1, 0]
    assert mps.MPSCNNConvolution(device, old["convolution"], np.ones((8, 2, 3, 4), "f")).output_feature_channels == 8


@pytest.mark.parametrize("name", ["convolution", "transpose", "depthwise", "dense", "batch", "instance", "group"])
def test_a_frozen_layer_keeps_its_arrays_and_can_be_used(device, name):
    layer = pickle.loads(LAYERS.read_bytes())[name]
    for array in layer.numpy().values():
        assert array.ravel().tolist() == list(range(1, array.size + 1))
    assert len(pytorch.state_dict(layer)) == len(layer.numpy())
    kind = {
        "transpose": mps.MPSCNNConvolutionTranspose,
        "batch": mps.MPSCNNBatchNormalization,
        "instance": mps.MPSCNNInstanceNormalization,
        "group": mps.MPSCNNGroupNormalization,
    }.get(name, mps.MPSCNNConvolution)
    assert kind(device, layer).data_source is layer
    assert repr(pickle.loads(pickle.dumps(layer))) == repr(layer)


def test_layers_cells_and_reports_keep_their_settings(device):
    old = pickle.loads(LAYERS.read_bytes())
    convolution = old["convolution"]
    assert (convolution.label(), convolution.kernel_weights_data_type()) == ("first", mps.MPSDataType.FLOAT16)
    assert (old["batch"].epsilon(), old["group"].number_of_groups) == (0.5, 2)
    assert repr(old["padding"]) == "pytorch.padding((1, 2), ceil_mode=True)"
    assert (old["contents"].values, old["picture"].svg) == ({"epoch": 1}, "<svg/>")
    adam = mps.MPSNNOptimizerAdam(device)
    loaded, new = (layers.Recurrent(cell, optimizer=adam) for cell in (old["cell"], layers.cell("lstm", 2, 2, seed=0)))
    np.testing.assert_equal(loaded.numpy(), new.numpy())


@pytest.mark.parametrize("name", ["padding\nMPSNNDefaultPadding", "recurrent.descriptors\nMPSLSTMDescriptor"])
def test_a_pickle_loads_before_the_package_is_imported(name):
    data = f"cpympsnn.{name}\n.".encode()
    script = f"import pickle; print(pickle.loads({data!r}).__name__)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == name.split()[1:]
