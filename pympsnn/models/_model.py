"""Model: a network of Apple's nodes that infers, trains and exports."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

import pympsnn as mps
from pympsnn import checkpoint

from ._arrays import as_batch, several
from ._exports.onnx_file import write_onnx
from ._exports.raw_weights import write_raw_weights
from ._lowering.builder import Network
from ._lowering.program import Array, Shape
from ._sources.own_nodes import OwnNodes
from ._sources.source import Source
from ._training.batches import Batch
from ._training.fitting import Fittable
from ._training.losses import Loss, Losses, losses_of, target_of
from ._training.runner import Encoded, Runner
from ._training.trainable import Plan

_MAX_GRAPHS = 32  # each holds a copy of the weights


class Model(Fittable):
    """A network with a graph for inference and one for training, for each size of input. Calling it infers."""

    _not_copied = (*Fittable._not_copied, "_runners", "_latest_call")

    def __init__(
        self,
        function: Callable[..., Any] | Source,
        *,
        half_precision: bool = False,
        device: mps.MTLDevice | None = None,
        seed: int = 0,
    ) -> None:
        """`function(*images, training)` takes an MPSNNImageNode for each input, and returns a node, a tuple or a dict.

        It is called for each value of `training`, so make its ready-made layers outside it. A function without that
        parameter is called once. The device is by default the optimizers'. The seed decides the dropout masks and
        fit()'s order of samples.
        """
        self._source = function if isinstance(function, Source) else OwnNodes(function)
        self._input_count, self.layers = self._source.input_count, self._source.layers
        self._shapes: list[Shape] | None = None  # of the latest inputs
        self._builds: list[tuple[list[Shape], bool]] = []  # the input shapes and the modes that have added layers
        super().__init__(self._source.optimizers(), device, half_precision, seed)

    def _start(self) -> None:
        super()._start()
        self._runners: dict[object, Runner] = {}
        self._latest_call: Any = None  # the shape and dtype of its one array, and its runner, until another is used
        self._may_be_stale = True  # a copy may be made between a load and the next call

    def _built(self, where: str, shapes: Sequence[Shape]) -> Self:
        """Make the layers, and raise if an operation cannot be run or trained at these sizes."""
        for training in (True, False) if self.optimizers else (False,):
            self._network(where, shapes, training)
        self._shapes = list(shapes)
        return self

    def _network(self, where: str, shapes: Sequence[Shape], training: bool) -> Network:
        count = len(self.layers)
        network = self._source.network(where, shapes, training, self.half_precision)
        if len(self.layers) > count:
            self._builds.append((list(shapes), training))
        return network

    def _layout(self) -> Any:
        return self._builds

    def _make_layers(self, where: str, layout: Any) -> None:
        for listed, training in layout:
            if ((shapes := [tuple(shape) for shape in listed]), training) not in self._builds:
                self._network(where, shapes, training)

    def _inputs(self, where: str, x: Any) -> list[Array]:
        arrays = [as_batch(where, "x", each) for each in several(where, "x", x, self._input_count, "input")]
        if len(counts := {len(each) for each in arrays}) > 1:
            raise mps.MPSValueError(f"{where}: the inputs have {sorted(counts)} samples; they must have as many")
        return arrays

    def _runner(self, where: str, shapes: Sequence[Shape], losses: Sequence[Loss | None], training: bool) -> Runner:
        if self._may_be_stale and self._source.forget_changed_constants():
            self._runners.clear()
        self._may_be_stale, self._latest_call = False, None
        if not self._shapes and not self.layers:
            self._built(where, shapes)
        sizes = (shape[not self._source.depends_on_batch_size() :] for shape in shapes)
        key = (*sizes, training, *(loss and loss.name for loss in losses))
        runner = self._runners.pop(key, None)
        if not runner:
            network = self._network(where, shapes, training)
            if losses and (len(losses) < len(network.outputs) or (training and len(losses) > len(network.outputs))):
                raise mps.MPSValueError(
                    f"{where}: loss has {len(losses)} entries, and the model has {len(network.outputs)} outputs; "
                    "it must be a list with a loss or None for each"
                )
            runner = Runner(where, self.device, network, losses, training, self.half_precision)
        self._runners[key], self._shapes = runner, list(shapes)
        if len(self._runners) > _MAX_GRAPHS:
            del self._runners[next(iter(self._runners))]
        return runner

    def _images(self, runner: Runner, inputs: Sequence[Array]) -> dict[str, mps.MPSImageBatch]:
        return runner.images([self._source.input_array(each) for each in inputs])

    def _fewest_samples(self, where: str, batch: Batch, losses: Sequence[Loss | None]) -> int:
        runner = self._runner(where, [each.shape for each in batch.inputs], losses, True)
        return 2 if 1 in runner.network.batch_normalizations.values() else 1  # one value has no variance

    def _plan(self, where: str, batch: Batch, losses: Sequence[Loss | None], seeds: Sequence[int] | None) -> Plan:
        runner = self._runner(where, [each.shape for each in batch.inputs], losses, seeds is not None)
        if seeds and len(batch.inputs[0]) == 1 and self._fewest_samples(where, batch, losses) > 1:
            raise mps.MPSValueError(
                f"{where}: x has 1 sample, which gives a batch normalization one value for each channel; "
                "a batch must have at least 2, so give a DataLoader drop_last=True"
            )
        # In inference a model may lack its auxiliary outputs.
        used = [(index, loss) for index, loss in enumerate(losses[: len(runner.network.outputs)]) if loss]
        if not used:
            raise mps.MPSValueError(f"{where}: loss is None for each output of inference; one must have a loss")
        axes = [runner.network.class_axis % (len(output.sample) or 1) for output in runner.scored]
        parts = zip(used, batch.targets, runner.scored, axes, strict=False)
        targets = [target_of(where, loss, y, output.sample, axis) for (_, loss), y, output, axis in parts]
        images = self._images(runner, batch.inputs)

        def encode(commands: mps.MTLCommandBuffer, factors: Sequence[float]) -> Encoded:
            if seeds:
                checkpoint.reseed(runner.graph, seeds)
            return runner.encode(commands, images, targets, factors)

        return Plan(
            [loss for _, loss in used], targets, encode, [(i, axis) for (i, _), axis in zip(used, axes, strict=True)]
        )

    def _counted_source(self) -> Source:
        """The source, with the steps so far in its counters, which would cost too much to raise at each step."""
        steps, self._unreported = self._unreported, 0
        self._source.count_steps(steps)
        return self._source

    def __call__(self, *inputs: Any) -> Any:
        """Infer. Returns a float32 array, or a tuple or a dict of them, as the source does."""
        x: Any = inputs[0] if len(inputs) == 1 else inputs
        form = (x.shape, x.dtype) if type(x) is np.ndarray else None
        if (latest := self._latest_call) and latest[0] == form and not self._may_be_stale:
            runner, arrays = latest[1], [self._source.input_array(x)]
        else:
            given = self._inputs("Model", x)
            runner = self._runner("Model", [each.shape for each in given], (), False)
            arrays, self._latest_call = [*map(self._source.input_array, given)], form and (form, runner)
        outputs, keys = runner.infer(arrays), runner.network.keys
        if keys is not None:
            return dict(zip(keys, outputs, strict=True))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _shapes_of(self, where: str, example: Any) -> list[Shape]:
        if example is not None:
            return [each.shape for each in self._inputs(where, example)]
        if not self._shapes:
            raise mps.MPSValueError(
                f"{where}: example is None, and the model has seen no input; give a batch of inputs"
            )
        return self._shapes

    def graph(self, example: Any = None, *, loss: Losses | None = None) -> mps.MPSNNGraph:
        """Return the model's graph for inputs like these: that of inference, or with a loss that of training.

        The example defaults to the latest input.
        """
        where = "Model.graph"
        losses = () if loss is None else losses_of(where, loss)
        return self._runner(where, self._shapes_of(where, example), losses, bool(losses)).graph

    def state_dict(self) -> dict[str, Array]:
        """Return a copy of each array, with the source's names and layouts."""
        return self._counted_source().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace all the arrays, or none. The optimizers' moments stay."""
        self._counted_source().load_state_dict("Model.load_state_dict", state)
        self._may_be_stale = True

    def checkpoint_parts(self) -> dict[str, object]:
        self._may_be_stale = True  # a restore writes the arrays in place
        return super().checkpoint_parts() | self._counted_source().other_parts()

    def to_onnx(self, path: str | os.PathLike[str], example: Any = None) -> None:
        """Write the network for inference, with its current weights. The example defaults to the latest input."""
        where = "Model.to_onnx"
        shapes = None if example is None and not self._shapes else self._shapes_of(where, example)
        write_onnx(where, path, *self._source.program(where, shapes, self.device))

    def to_raw_weights(self, folder: str | os.PathLike[str], example: Any = None) -> None:
        """Write each layer's arrays as a data source gives them, and a manifest of the nodes of inference."""
        where = "Model.to_raw_weights"
        runner = self._runner(where, shapes := self._shapes_of(where, example), (), False)
        write_raw_weights(where, folder, runner.graph, runner.network, shapes, self.layers)
