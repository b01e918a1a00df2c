"""Which sum a backward pass differentiates, and where each of its gradients ends."""

from collections import defaultdict

from .._ffi.library import lib
from .._nodes.data_nodes import MPSNNImageNode
from .._nodes.forward_loss import MPSNNInitialGradientNode
from ..errors import MPSUnsupportedError
from ._network import Network, Step, behind
from ._replica import Replica


def _replicate(network: Network) -> tuple[Replica, dict[MPSNNImageNode, Step]]:
    replica = Replica(network, in_float32=True)
    replica.add_all(network.steps)
    return replica, {image: step for step, image in replica.images.items()}


def add_backward_passes(network: Network) -> dict[Step, Step]:
    """Have training_graph() differentiate each result. Returns the result that each new input is the gradient of."""
    replica, steps = _replicate(network)
    for step, image in replica.images.items():
        image.stop_gradient = step.image.stop_gradient
    incoming = {}
    for result in network.results:
        given = None if result.is_start else MPSNNImageNode()
        if given:
            incoming[network.add_input(given, steps)] = result
        replica.nodes[result].training_graph(given, lambda node, *_: network.add(node, steps))
    return incoming


def add_claims(network: Network) -> dict[Step, Step]:
    """For each neuron and dropout, a step whose image is the slope that its automatic gradient node gives."""
    replica, steps = _replicate(network)
    claims = {}
    for step, node in replica.nodes.items():
        if step.family in (lib.MPSNN_FAMILY_NEURON, lib.MPSNN_FAMILY_DROPOUT) and not step.is_backward:
            ones = MPSNNInitialGradientNode(node.result_image)
            network.add(ones, steps)
            claims[step] = network.add(node.gradient_filter(ones.result_image), steps)
    return claims


class Objective:
    """The sum of each loss's terms, of each initial gradient's source, and of each image times a given gradient."""

    def __init__(self, network: Network) -> None:
        # Each is a forward step, and the step of its factors, or None for ones.
        terms: dict[tuple[Step, Step | None], None] = {}
        # The forward step whose gradient each backward step gives.
        owners: dict[Step, Step] = {}
        summed: set[Step] = set()
        # Each forward step that has a gradient node, and the gradient that arrives there.
        self.incoming = [(step.forward, step.sources[0]) for step in network.steps if step.is_gradient and step.forward]
        for step in network.steps:
            if step.is_start:
                owners[step] = step.sources[0]
                terms[step if step.takes_labels else step.sources[0], None] = None
            elif step.is_gradient:
                incoming, forward = step.sources[0], step.forward
                owners[step] = (forward.sources if forward else step.sources[1:])[step.operand]
                if not incoming.is_backward:
                    if not forward:
                        advice = "give it the gradient_state of its forward loss"
                        raise MPSUnsupportedError(f"{network.where}: {step.title} has no forward node; {advice}")
                    terms[forward, incoming] = None
            elif step.is_backward and (step.family, step.kind) == (
                lib.MPSNN_FAMILY_ARITHMETIC,
                lib.MPSNN_ARITHMETIC_ADD,
            ):
                found = {owners.get(source) for source in step.sources if source.is_backward}
                given = [source for source in step.sources if not source.is_backward]
                if len(found) == 1 and (owner := found.pop()):
                    owners[step] = owner
                    summed.update(step.sources)
                    terms |= {(owner, source): None for source in given}
        self.terms = list(terms)
        self.forward_steps = behind(step for step, _ in terms)

        self.gradients: dict[Step, list[Step]] = defaultdict(list)  # what adds up to the gradient of an input
        for step, owner in owners.items():
            if owner.is_input and step not in summed:
                self.gradients[owner].append(step)
        # A gradient that is worked out by hand says whose it is as training_graph()'s do: by its handle.
        for result in network.results:
            if result.is_backward and result not in owners and (handle := result.image.handle) is not None:
                for step in network.inputs:
                    if step.image.handle is handle or (isinstance(handle, str) and handle == step.label):
                        self.gradients[step] = [result]
