"""A softmax cross-entropy loss, computed by a graph node or by a kernel."""

from graph_runs import image
from support import assign, graph_of, run_graph

import pympsnn as mps


def descriptor(reduction=mps.MPSCNNReductionType.SUM, **settings):
    return assign(mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.SOFT_MAX_CROSS_ENTROPY, reduction), **settings)


def by_node(device, settings, y, labels):
    return run_graph(graph_of(device, mps.MPSCNNLossNode(image(), settings)), y, labels=labels)


def by_kernel(device, settings, y, labels):
    kernel = assign(mps.MPSCNNLoss(device, settings), destination_image_allocator=mps.MPSImage.default_allocator())
    with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
        gradient = kernel.encode_batch(commands, mps.MPSImageBatch.from_numpy(device, y), labels)
    return gradient.numpy()
