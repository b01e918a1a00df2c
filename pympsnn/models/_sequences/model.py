"""SequenceModel: an embedding, stacked recurrent layers and a dense head, on sequences of any lengths."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

import pympsnn as mps
from pympsnn import layers

from .._arrays import as_array, checked_state, whole_number
from .._exports.onnx_file import write_onnx
from .._lowering.program import Array
from .._lowering.weights import Optimizers, optimizers_by_name
from .._training.batches import Batch
from .._training.fitting import Fittable
from .._training.losses import Loss, target_of
from .._training.runner import Encoded
from .._training.trainable import Plan
from .architecture import Architecture
from .cells import Cell
from .encoder import Encoder, Workspace
from .exports import program_of, write_raw_weights
from .passes import Pass
from .ragged import Packing, has_lengths, inputs_of, is_listed, packing_of, padded_like, samples_of, step_targets
from .replays import Replays
from .scoring import encode_loss
from .torch_modules import read_modules


class SequenceModel(Fittable):
    """Gives an output for each sequence, or for each step. Calling it infers. See docs/sequences.md."""

    _not_copied = (*Fittable._not_copied, "_cells", "_workspace", "_replays")
    _input_count = 2  # a batch of three entries is (padded, lengths, y)

    def __init__(
        self,
        cell: str,
        features: int,
        hidden: int,
        *,
        vocabulary: int | None = None,
        padding_idx: int | None = None,
        num_layers: int = 1,
        bidirectional: bool = False,
        bias: bool = True,
        dropout: float = 0.0,
        outputs: int | None = None,
        per_step: bool = False,
        batch_first: bool = True,
        optimizer: Optimizers = None,
        half_precision: bool = False,
        device: mps.MTLDevice | None = None,
        seed: int = 0,
    ) -> None:
        """`cell` is "lstm", Apple's "gru", or "tanh" or "relu" for a plain RNN. The weights start as PyTorch's do.

        With a `vocabulary`, the inputs are token ids, and an embedding gives each `features` values. With `outputs`,
        a dense head follows. It reads the last layer's final states, or with `per_step` its output at each step.
        """
        where = "SequenceModel"
        architecture = Architecture(
            cell,
            features,
            hidden,
            vocabulary,
            padding_idx,
            num_layers,
            bidirectional,
            bias,
            dropout,
            outputs,
            per_step,
            batch_first,
        )
        architecture.check(where)
        arrays = architecture.random_arrays(np.random.default_rng(whole_number(where, "seed", seed, 0)))
        self._build(where, architecture, arrays, optimizer, half_precision, device, seed)

    @classmethod
    def from_torch(
        cls,
        rnn: Any,
        *,
        embedding: Any = None,
        head: Any = None,
        per_step: bool = False,
        optimizer: Optimizers = None,
        half_precision: bool = False,
        device: mps.MTLDevice | None = None,
        seed: int = 0,
    ) -> Self:
        """Copy the settings and the weights of an nn.LSTM or an nn.RNN, an nn.Embedding and an nn.Linear."""
        where, model = "SequenceModel.from_torch", cls.__new__(cls)
        architecture, parameters = read_modules(where, rnn, embedding, head, per_step)
        model._build(where, architecture, parameters, optimizer, half_precision, device, seed)
        return model

    def _build(
        self,
        where: str,
        architecture: Architecture,
        parameters: Mapping[str, Any],
        optimizer: Optimizers,
        half_precision: bool,
        device: mps.MTLDevice | None,
        seed: int,
    ) -> None:
        if half_precision:
            raise mps.MPSUnsupportedError(
                f"{where}: half_precision is {half_precision}; it must be False, "
                "because Apple's recurrent layer cannot train half-precision weights"
            )
        first_names = {id(values): name for name, values in reversed([*parameters.items()])}
        own = {name: values for name, values in parameters.items() if first_names[id(values)] == name}
        trained = [name for name, values in own.items() if getattr(values, "requires_grad", True)]
        optimizers = optimizers_by_name(where, optimizer, trained)
        made = {
            name: layers.Matrix(as_array(where, name, values), optimizer=optimizers.get(name), label=name)
            for name, values in own.items()
        }
        self._architecture, self.layers = architecture, {**made}
        self._arrays = {name: made[first_names[id(values)]] for name, values in parameters.items()}  # with tied ones
        super().__init__([*dict.fromkeys(optimizers.values())], device, half_precision, seed)

    def _start(self) -> None:
        super()._start()
        architecture = self._architecture
        self._workspace = Workspace(self.device)
        self._replays = Replays(self._arrays.values(), self._workspace)

        def cell(layer: int, side: int) -> Cell:
            arrays = [self._arrays[name] for name in architecture.names_of(layer, side)]
            return Cell(self.device, architecture, layer, arrays)

        sides = range(architecture.directions)
        self._cells = [[cell(layer, side) for side in sides] for layer in range(architecture.num_layers)]

    def _inputs(self, where: str, x: Any) -> list[Any]:
        x, lengths = x if has_lengths(x, self._architecture) else (x, None)
        return [inputs_of(where, x, lengths, self._architecture)]

    def _targets(self, where: str, y: Any, count: int) -> list[Any]:
        if self._architecture.per_step:
            return [samples_of(where, "y", y, self._architecture.batch_first)]
        return super()._targets(where, list(y) if isinstance(y, tuple) else y, count)

    def _batch(self, where: str, x: Any, y: Any, losses: Sequence[Loss | None]) -> Batch:
        if len(losses) != 1:
            raise mps.MPSValueError(f"{where}: loss has {len(losses)} entries; the model has one output, so give one")
        is_triple = has_lengths(x, self._architecture) and isinstance(y, tuple) and len(y) == 1
        batch = super()._batch(where, x, y[0] if is_triple else y, losses)
        if self._architecture.per_step:
            batch.targets[0] = step_targets(where, batch.targets[0], batch.inputs[0])
        return batch

    def _pass(self, commands: mps.MTLCommandBuffer, packing: Packing, seeds: Sequence[int] | None = None) -> Pass:
        return Pass(Encoder(commands, self._workspace), self._architecture, self._arrays, self._cells, packing, seeds)

    def _plan(self, where: str, batch: Batch, losses: Sequence[Loss | None], seeds: Sequence[int] | None) -> Plan:
        (sequences,), (y,), (loss,), architecture = (
            batch.inputs,
            batch.targets,
            [*filter(None, losses)],
            self._architecture,
        )
        packing = packing_of(sequences)
        y = packing.packed(y) if architecture.per_step else packing.sorted(y)
        target = target_of(where, loss, y, (architecture.outputs or architecture.width,), 0)

        def encode(commands: mps.MTLCommandBuffer, factors: Sequence[float]) -> Encoded:
            with contextlib.closing(self._pass(commands, packing, seeds)) as passes:
                outputs = passes.forward(packing.packed(sequences))
                gradient, wait = encode_loss(passes.encoder, outputs, loss, target, factors[0])
                if seeds:
                    passes.backward(gradient)
                    return Encoded(list, wait)
            read = passes.encoder.download(outputs)
            return Encoded(lambda: [read()], wait)

        return Plan([loss], [target], encode, [(0, 0)])

    def __call__(self, x: Any, lengths: Any = None) -> Any:
        """Infer, and return a float32 row for each sequence, in the order of x.

        With `per_step`, each sequence has a row for each step: in a list, or zero-padded if x is an array.
        """
        architecture = self._architecture
        x, lengths = x if lengths is None and has_lengths(x, architecture) else (x, lengths)
        sequences = inputs_of("SequenceModel", x, lengths, architecture)
        packing = packing_of(sequences)
        rows = self._replays.infer(self._commands(), self._pass, packing, packing.packed(sequences))
        if not architecture.per_step:
            return packing.unsorted(rows)
        outputs = packing.unpacked(rows)
        return outputs if is_listed(x) else padded_like(x, outputs, architecture.batch_first)

    def state_dict(self) -> dict[str, Array]:
        """Return a copy of each array, as in the state dict of an nn.ModuleDict of "embedding", "rnn" and "head"."""
        return {name: array.numpy()["weights"] for name, array in self._arrays.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace all the arrays, or none. The optimizers' moments stay."""
        shapes = {name: shape for name, shape in self._architecture.shapes().items() if name in self._arrays}
        arrays = checked_state("SequenceModel.load_state_dict", state, shapes)
        for name, array in self._arrays.items():
            array.assign(weights=arrays[name].astype(np.float32))

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the network for inference. Its inputs are the padded `x` and the int64 `lengths`."""
        write_onnx("SequenceModel.to_onnx", path, *program_of(self._architecture, self.state_dict()))

    def to_raw_weights(self, folder: str | os.PathLike[str]) -> None:
        """Write each gate's arrays as its data sources give them, the other arrays, and a manifest."""
        write_raw_weights("SequenceModel.to_raw_weights", folder, self._architecture, self.state_dict())
