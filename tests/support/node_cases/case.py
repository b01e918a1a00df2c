"""One node with its settings and its seeded data, and how to run it."""

import copy
import zlib

import numpy as np
from networks import normal
from support import FLOAT32

import pympsnn as mps

from .api import construct, constructors, writable


def evaluate(device, results, arrays, format=FLOAT32, labels=None):
    """Runs a graph of the image nodes, and returns their arrays and the exported states.

    `arrays` is keyed by handle.
    """
    for result in results[1:]:
        result.image_allocator = mps.MPSImage.default_allocator()
    graph = mps.MPSNNGraph(device, results)
    graph.format = format
    sources = [mps.MPSImageBatch.from_numpy(device, arrays[handle]) for handle in graph.source_image_handles]
    with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
        first = graph.encode_batch(commands, sources, None if labels is None else [labels], others := [], states := [])
    return [batch.numpy() for batch in (first, *others)], states


class Inputs(dict):
    """Makes each input node when it is first wanted."""

    def __missing__(self, name):
        return self.setdefault(name, mps.MPSNNImageNode(name))


def pair(settings, y, x, default=1):
    return settings.get(y, default), settings.get(x, default)


class Case:
    """Each family overrides formula(), and whatever else differs. Settings have the API table's names."""

    has_gradient = True
    operands = ("x",)  # the sources that get gradients, in the order of gradient_filters()
    own = ()  # settings given only to an explicit gradient node; its forward node keeps the defaults

    def __init__(self, name, shape=(2, 3, 4, 5), **settings):
        self.name, self.shape, self.settings = name, shape, settings
        self.base, self.varied = self, {}

    def __repr__(self):
        words = [self.name.removeprefix("MPSCNN").removeprefix("MPSNN").removesuffix("Node"), self.shape]
        words += [f"{key}={value}" for key, value in self.settings.items()]
        return "-".join(map(str, words)).replace(" ", "").replace("'", "")

    def but(self, settings):
        other = copy.copy(self)
        other.settings = settings
        return other

    def varying(self, *together, **choices):
        """Returns this case and its variations, which use the same data.

        Each keyword gives one value, or a list of values, to try for that setting. Each positional dict changes several
        settings at once.
        """
        lists = {key: values if isinstance(values, list) else [values] for key, values in choices.items()}
        cases = [self]
        for change in [*together, *({key: value} for key, values in lists.items() for value in values)]:
            cases.append(self.but(self.settings | change))
            cases[-1].varied = change
        return cases

    def rng(self, name):
        return np.random.default_rng(zlib.crc32(f"{self.base} {name}".encode()))

    def normal(self, name, shape):
        return normal(self.rng(name), *shape)

    def arrays(self):
        """The sources and the weights, by name."""
        return {"x": self.normal("x", self.shape)}

    def formula(self, **arrays):
        """The result, from float64 arrays."""
        raise NotImplementedError

    def objective(self, origin, **arrays):
        """The function whose derivative at `origin` the gradient node should compute. Usually that is formula()."""
        return self.formula(**arrays)

    def node(self, inputs, arrays):
        return construct(self.name, source=inputs["x"], **self.settings)

    def result(self, device, arrays, format=FLOAT32):
        return evaluate(device, [self.node(Inputs(), arrays).result_image], arrays, format)[0][0]

    def incoming(self, arrays):
        """A random incoming gradient, with the shape of the result."""
        return self.normal("dy", self.objective(doubles(arrays), **doubles(arrays)).shape)

    @property
    def gradient_name(self):
        return self.name.replace("Node", "GradientNode")

    def differentiated(self):
        return self.operands

    weight_gradients = None  # for a node with weights: a function from its batch of states to gradients by name

    def gradient_constructors(self):
        """Each way to construct the gradient node explicitly, as a constructor overload and arguments to override."""
        return [(form, {}) for form in constructors(self.gradient_name)]

    def gradient_arguments(self, node, inputs, arrays, operand):
        """Extra arguments for the gradient node's constructors. Each overload takes the ones that it knows."""
        return {}

    def explicit(self, node, inputs, arrays, operand, constructor):
        form, overrides = constructor
        # Pass a copy of the source, to show that the gradient node uses only what it is given.
        image = mps.MPSCNNNeuronLinearNode(inputs[operand]).result_image
        known = self.settings | {"source_gradient": inputs["dy"], "source_image": image}
        known |= {"gradient_state": node.result_state} | self.gradient_arguments(node, inputs, arrays, operand)
        known |= overrides
        properties = writable(self.gradient_name).keys() & known.keys() - {"padding_policy"}
        return construct(self.gradient_name, **{key: known[key] for key in [*form, *sorted(properties)]})

    def gradients(self, device, arrays, dy, constructor=None, format=FLOAT32):
        """Returns the gradients by name, from gradient_filters() or from nodes made with the given constructor."""
        inputs, names = Inputs(), self.differentiated()
        if constructor is None:
            node = self.node(inputs, arrays)
            made = dict(zip(self.operands, node.gradient_filters(inputs["dy"]), strict=True))
            assert {type(each).__name__ for each in made.values()} == {self.gradient_name}
        else:
            forward = self.but({key: value for key, value in self.settings.items() if key not in self.own})
            node = forward.node(inputs, arrays)
            made = {name: self.explicit(node, inputs, arrays, name, constructor) for name in names}
        if self.weight_gradients:
            node.result_state.export_from_graph = True
        values, states = evaluate(device, [made[name].result_image for name in names], arrays | {"dy": dy}, format)
        found = dict(zip(names, values, strict=True))
        for name, flat in self.weight_gradients(*states).items() if self.weight_gradients else ():
            if name in arrays:
                found[name] = flat.reshape(arrays[name].shape)
        return found


def doubles(arrays):
    return {name: values.astype(np.float64) for name, values in arrays.items()}
