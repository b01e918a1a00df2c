"""Nodes that call back into Python while a graph is encoded."""

from graph_runs import Alpha, Weight, image, times
from node_samples import loss_settings
from support import assign

import pympsnn as mps


def forward_loss(function):
    node = mps.MPSNNForwardLossNode([image(), image("t")], loss_settings(weight=100))
    return assign(node, property_call_back=Weight(function))


def gram(function):
    return assign(mps.MPSNNGramMatrixCalculationNode(image(), 100), property_call_back=Alpha(function))


def with_allocator(allocator):
    node = times(image(), 1)
    assign(node.result_image, handle="export", export_from_graph=True, image_allocator=allocator)
    return times(node.result_image, 1)
