"""Image kernels as Python objects: overload resolution, what stays alive, and how many wrappers a batch makes."""

import gc
import weakref
from collections.abc import Sequence

import numpy as np
import pytest
from graph_runs import PERMANENT, Allocator, Policy
from networks import normal
from refusals import refused
from support import Layer, assign

import pympsnn as mps
from pympsnn._ffi import object as _object


def ones(device, count=2):
    return mps.MPSImageBatch.from_numpy(device, np.ones((count, 2, 2, 4), "f"))


def test_a_training_step_makes_no_object_for_an_image_or_a_state(device, queue, rng):
    layer, x = Layer(normal(rng, 4, 1, 1, 4)), ones(device, 40)
    pairs = [
        (mps.MPSCNNConvolution(device, layer), mps.MPSCNNConvolutionGradient(device, layer)),
        (mps.MPSCNNDropout(device, 0.5, 1), mps.MPSCNNDropoutGradient(device, 0.5, 1)),
    ]
    loss = mps.MPSCNNLoss(
        device, mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.MEAN_SQUARED_ERROR, mps.MPSCNNReductionType.SUM)
    )
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, normal(rng, 40, 2, 2, 4))
    made, adopt = [], _object.NativeObject._attach
    with mps.MPSCommandBuffer(queue) as commands, pytest.MonkeyPatch.context() as patch:
        patch.setattr(_object.NativeObject, "_attach", lambda self, handle: (made.append(handle), adopt(self, handle)))
        for forward, backward in pairs:
            y, states = forward.encode_batch(commands, x, destination_state_is_temporary=True)
            backward.encode_batch(commands, loss.encode_batch(commands, y, labels), x, states)
        assert made == []
        assert type(states[39]) is mps.MPSCNNDropoutGradientState
        assert len(made) == 1


def test_none_counts_as_left_out_and_any_sequence_as_a_batch(device, queue):
    class Listing(Sequence):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return target[index]

    kernel, x, target = mps.MPSCNNNeuronLinear(device, 2, 1), ones(device), ones(device)
    with mps.MPSCommandBuffer(queue) as commands:
        assert type(kernel.encode(commands, x[0], None)) is mps.MPSTemporaryImage
        assert len(kernel.encode_batch(commands, source_images=list(x), destination_images=None)) == 2
        assert kernel.encode_batch(commands, tuple(x), None, Listing()) is None
    assert (target.numpy() == 3).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: ((), {}), ["source_image is None", "MPSImage"]),
        (lambda x: ((x, 5), {}), ["destination_image is 5", "MPSImage"]),
        (lambda x: ((x,), {"destination": x}), ["destination;", "(source_image, destination_image)"]),
        (lambda x: ((x, x), {"destination_state_is_temporary": True}), ["2 positional", "is_temporary"]),
        (lambda x: ((x,), {"source_image": x}), ["1 positional", "source_image;"]),
        (lambda x: ((x,), {"destination_state_is_temporary": "yes"}), ["is_temporary is 'yes'", "True or False"]),
    ],
)
def test_a_call_that_fits_no_form_is_told_what_would(device, queue, call, words):
    leading, named = call(ones(device)[0])
    with refused(mps.MPSTypeError, "MPSCNNSoftMax.encode", *words):
        mps.MPSCNNSoftMax(device).encode(queue.command_buffer(), *leading, **named)


def test_a_subclass_may_use_ordinary_private_names(device, queue, rng):
    class Mine(mps.MPSCNNConvolution):
        def __init__(self, weights):
            self._name, self._weights, self._padding, self._source, self._device = "mine", weights, True, 1, device
            super().__init__(device, Layer(weights))

    kernel = assign(Mine(np.ones((1, 1, 1, 4))), destination_image_allocator=PERMANENT)
    with mps.MPSCommandBuffer(queue) as commands:
        y = kernel.copy().encode_batch(commands, ones(device))
    assert (y.numpy() == 4).all()
    assert (kernel._name, kernel._weights.shape, kernel._padding) == ("mine", (1, 1, 1, 4), True)


def test_cycles_through_a_kernel_are_collected(device, queue, rng):
    parts = layer, policy, allocator = Layer(normal(rng, 4, 1, 1, 4)), Policy(lambda *_: None), Allocator()
    kernel = assign(mps.MPSCNNConvolution(device, layer), padding=policy, destination_image_allocator=allocator)
    with mps.MPSCommandBuffer(queue) as commands:
        _, states = kernel.encode_batch(commands, ones(device), destination_state_is_temporary=False)
    for part in parts:
        part.kernel, part.states, part.state = kernel, states, states[0]
    watched = weakref.ref(kernel)
    del kernel, parts, part, layer, policy, allocator
    gc.collect()
    assert states[1].convolution is watched()
    assert type(watched().data_source) is Layer
    del states
    gc.collect()
    assert watched() is None


def test_a_padding_policy_sees_the_source_states(device, queue):
    class Watching(Policy):
        def destination_image_descriptor(self, source_images, source_states, for_kernel, suggested_descriptor):
            self.seen = source_states
            return suggested_descriptor

    kernel = mps.MPSCNNLoss(device, mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.HUBER, mps.MPSCNNReductionType.SUM))
    kernel.padding = policy = Watching(None)
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, np.ones((2, 2, 2, 4), "f"))
    with mps.MPSCommandBuffer(queue) as commands:
        kernel.encode_batch(commands, ones(device), labels)
    assert policy.seen == [labels[0]]


def test_a_descriptor_takes_the_function_of_a_neuron_kernel(device):
    fused = mps.MPSCNNConvolutionDescriptor(1, 1, 4, 4, mps.MPSCNNNeuronTanH(device, 2, 3)).fused_neuron_descriptor
    assert (fused.neuron_type, fused.a, fused.b) == (mps.MPSCNNNeuronType.TANH, 2, 3)
    with refused(mps.MPSTypeError, "MPSCNNConvolutionDescriptor", "neuron_filter", "MPSCNNNeuron"):
        mps.MPSCNNConvolutionDescriptor(1, 1, 4, 4, neuron_filter=fused)


def test_a_repr_shows_the_settings_and_what_has_been_moved(device):
    kernel = mps.MPSNNResizeBilinear(device, 3, 4)
    assert repr(kernel) == "<MPSNNResizeBilinear resize_width=3 resize_height=4>"
    assign(kernel, label="small", destination_feature_channel_offset=8)
    assert (
        repr(kernel)
        == "<MPSNNResizeBilinear 'small' resize_width=3 resize_height=4 destination_feature_channel_offset=8>"
    )
