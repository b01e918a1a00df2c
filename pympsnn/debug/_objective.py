"""Which sum a backward pass differentiates, and where each of its gradients ends."""

from collections import defaultdict

from .._ffi.library import lib
from .._nodes.data_nodes import MPSNNImageNode
from .._nodes.forward_loss import MPSNNInitialGradientNode
from ..errors import MPSUnsupportedError
from ._builder import GraphBuilder
from ._ir import GraphIR, Op, with_ancestors


def _rebuild(ir: GraphIR) -> tuple[GraphBuilder, dict[MPSNNImageNode, Op]]:
    builder = GraphBuilder(ir, in_float32=True)
    builder.add_all(ir.ops)
    return builder, {image: op for op, image in builder.images.items()}


def add_backward_passes(ir: GraphIR) -> dict[Op, Op]:
    """Have training_graph() differentiate each result. Returns the result that each new input is the gradient of."""
    builder, ops = _rebuild(ir)
    for op, image in builder.images.items():
        image.stop_gradient = op.image.stop_gradient
    incoming = {}
    for result in ir.results:
        given = None if result.starts_backward else MPSNNImageNode()
        if given:
            incoming[ir.add_input(given, ops)] = result
        builder.nodes[result].training_graph(given, lambda node, *_: ir.add(node, ops))
    return incoming


def add_elementwise_gradients(ir: GraphIR) -> dict[Op, Op]:
    """For each neuron and dropout, a step whose image is the slope that its automatic gradient node gives."""
    builder, ops = _rebuild(ir)
    analytic_ops = {}
    for op, node in builder.nodes.items():
        if op.family in (lib.MPSNN_FAMILY_NEURON, lib.MPSNN_FAMILY_DROPOUT) and not op.is_backward:
            ones = MPSNNInitialGradientNode(node.result_image)
            ir.add(ones, ops)
            analytic_ops[op] = ir.add(node.gradient_filter(ones.result_image), ops)
    return analytic_ops


class Objective:
    """The sum of each loss's terms, of each initial gradient's source, and of each image times a given gradient."""

    def __init__(self, ir: GraphIR) -> None:
        # Each is a forward step, and the step of its factors, or None for ones.
        terms: dict[tuple[Op, Op | None], None] = {}
        # The forward step whose gradient each backward step gives.
        owners: dict[Op, Op] = {}
        summed: set[Op] = set()
        # Each forward step that has a gradient node, and the gradient that arrives there.
        self.incoming = [(op.forward, op.sources[0]) for op in ir.ops if op.is_gradient and op.forward]
        for op in ir.ops:
            if op.starts_backward:
                owners[op] = op.sources[0]
                terms[op if op.takes_labels else op.sources[0], None] = None
            elif op.is_gradient:
                incoming, forward = op.sources[0], op.forward
                owners[op] = (forward.sources if forward else op.sources[1:])[op.operand]
                if not incoming.is_backward:
                    if not forward:
                        advice = "give it the gradient_state of its forward loss"
                        raise MPSUnsupportedError(f"{ir.where}: {op.title} has no forward node; {advice}")
                    terms[forward, incoming] = None
            elif op.is_backward and (op.family, op.kind) == (
                lib.MPSNN_FAMILY_ARITHMETIC,
                lib.MPSNN_ARITHMETIC_ADD,
            ):
                found = {owners.get(source) for source in op.sources if source.is_backward}
                given = [source for source in op.sources if not source.is_backward]
                if len(found) == 1 and (owner := found.pop()):
                    owners[op] = owner
                    summed.update(op.sources)
                    terms |= {(owner, source): None for source in given}
        self.terms = list(terms)
        self.forward_ops = with_ancestors(op for op, _ in terms)

        self.gradients: dict[Op, list[Op]] = defaultdict(list)  # what adds up to the gradient of an input
        for op, owner in owners.items():
            if owner.is_input and op not in summed:
                self.gradients[owner].append(op)
        # A gradient that is worked out by hand says whose it is as training_graph()'s do: by its handle.
        for result in ir.results:
            if result.is_backward and result not in owners and (handle := result.image.handle) is not None:
                for op in ir.inputs:
                    if op.image.handle is handle or (isinstance(handle, str) and handle == op.label):
                        self.gradients[op] = [result]
