"""The forward and the backward pass of a sequence model, on packed rows."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

import pympsnn as mps
from pympsnn import layers

from .._lowering.program import Array
from .architecture import EMBEDDING, HEAD, HEAD_BIAS, Architecture
from .cells import Cell
from .encoder import Encoder, Steps
from .ragged import Packing

# From the gradient of a stage's output to that of its input, which is None if nothing before the stage trains.
Backward = Callable[[mps.MPSMatrix], mps.MPSMatrix | None]


class Pass:
    """Each stage encodes its forward pass, and records its backward pass if it or an earlier stage trains.

    Only a pass with seeds trains, and has dropout.
    """

    def __init__(
        self,
        encoder: Encoder,
        architecture: Architecture,
        arrays: Mapping[str, layers.Matrix],
        cells: Sequence[Sequence[Cell]],
        packing: Packing,
        seeds: Sequence[int] | None,
    ) -> None:
        self.encoder, self._architecture, self._arrays, self._cells = encoder, architecture, arrays, cells
        self._packing, self._seeds = packing, seeds
        # Apple's layers run forward in time, so the second direction gets each sequence reversed. In a ragged batch,
        # that moves the rows.
        self._swaps = encoder.indices(packing.reversal) if architecture.bidirectional and not packing.is_even else None
        self._tape: list[Backward] = []
        self._gradients: dict[layers.Matrix, list[mps.MPSMatrix]] = defaultdict(list)  # a tied array has several

    def forward(self, rows: Array) -> mps.MPSMatrix:
        """Return a row for each step or each sequence, in packed order."""
        encoder, architecture = self.encoder, self._architecture
        x = (
            self._embedding(rows)
            if architecture.vocabulary
            else encoder.copy(encoder.upload(rows), encoder.empty(*rows.shape))
        )
        for layer, directions in enumerate(self._cells):
            if layer and self._seeds and architecture.dropout:
                x = self._dropout(x, [*self._seeds, layer])
            x = self._layer(x, directions)
        if not architecture.per_step:
            x = self._last_states(x)
        return self._head(x) if architecture.outputs else x

    def backward(self, gradient: mps.MPSMatrix | None) -> None:
        """Encode the gradients and the optimizers' steps."""
        while gradient and self._tape:
            gradient = self._tape.pop()(gradient)
        for array, terms in self._gradients.items():
            array.update(self.encoder.commands, self.encoder.sum(terms))

    def close(self) -> None:
        """The recorded functions refer to this pass, and the cycle would keep the training states' memory."""
        self._tape.clear()

    def _matrix(self, name: str) -> mps.MPSMatrix:
        return self.encoder.weights(self._arrays[name])

    def _trained(self, *names: str) -> list[layers.Matrix]:
        return [array for name in names if (array := self._arrays.get(name)) and array.optimizer]

    def _needs_backward(self, is_trained: object) -> bool:
        return bool(self._seeds and (self._tape or is_trained))

    def _record(self, backward: Backward, *names: str) -> None:
        if self._seeds and self._needs_backward(self._trained(*names)):
            self._tape.append(backward)

    def _embedding(self, tokens: Array) -> mps.MPSMatrix:
        table, padding = self._matrix(EMBEDDING), self._architecture.padding_idx

        def backward(gradient: mps.MPSMatrix) -> None:
            rows = np.flatnonzero(tokens != (-1 if padding is None else padding % table.rows))
            sums = self.encoder.sums_by_key(gradient, rows, tokens[rows], table.rows)
            self._gradients[self._arrays[EMBEDDING]].append(sums)

        self._record(backward, EMBEDDING)
        return self.encoder.gather(table, tokens)

    def _dropout(self, x: mps.MPSMatrix, seeds: Sequence[int]) -> mps.MPSMatrix:
        encoder, share = self.encoder, self._architecture.dropout
        uniform = mps.MPSMatrixRandomDistributionDescriptor.uniform_distribution_descriptor(-share, 1 - share)
        seed, noise = int(np.random.SeedSequence(seeds).generate_state(1)[0]), encoder.empty(x.rows, x.columns)
        mps.MPSMatrixRandomPhilox(encoder.device, mps.MPSDataType.FLOAT32, seed, uniform).encode(
            encoder.commands, noise
        )

        def dropped(values: mps.MPSMatrix) -> mps.MPSMatrix:
            return encoder.affine(encoder.where_positive(noise, values), 1 / (1 - share) if share < 1 else 0)

        self._record(dropped)
        return dropped(x)

    def _steps(self, rows: mps.MPSMatrix, side: int, width: int, column: int = 0) -> Steps:
        views, offsets = self.encoder.steps(rows, self._packing, width, column)
        return views, offsets[::-1] if side and self._packing.is_even else offsets

    def _sources(self, rows: mps.MPSMatrix, side: int, width: int, column: int = 0) -> Steps:
        """Return some columns as the steps that one direction reads."""
        if side and self._swaps:
            rows, column = self.encoder.copy(rows, self.encoder.empty(rows.rows, width), column, 0, self._swaps), 0
        return self._steps(rows, side, width, column)

    @contextlib.contextmanager
    def _results(self, rows: mps.MPSMatrix, side: int, width: int, column: int = 0) -> Iterator[Steps]:
        """Give the steps that one direction writes in the block, and that end up in these columns."""
        if side and self._swaps:
            swapped = self.encoder.empty(rows.rows, width)
            yield self._steps(swapped, side, width)
            self.encoder.copy(swapped, rows, 0, column, self._swaps)
        else:
            yield self._steps(rows, side, width, column)

    def _layer(self, x: mps.MPSMatrix, cells: Sequence[Cell]) -> mps.MPSMatrix:
        encoder, hidden = self.encoder, self._architecture.hidden
        (rows, inputs), needs_gradient = (x.rows, x.columns), bool(self._tape)
        needs_backward = self._needs_backward(any(cell.is_trained for cell in cells))
        h, directions = encoder.empty(rows, len(cells) * hidden), []
        for side, cell in enumerate(cells):
            xs = self._sources(x, side, inputs)
            with self._results(h, side, hidden, side * hidden) as hs:
                if needs_backward:
                    directions.append(cell.forward(encoder, xs, hs))
                else:
                    cell.infer(encoder, xs, hs)

        def backward(gradient: mps.MPSMatrix) -> mps.MPSMatrix | None:
            terms = [encoder.empty(rows, inputs) for _ in cells if needs_gradient]
            for side, direction in enumerate(directions):
                dhs = self._sources(gradient, side, hidden, side * hidden)
                with self._results(terms[side], side, inputs) if terms else contextlib.nullcontext() as dxs:
                    for array, term in direction(dhs, dxs):
                        self._gradients[array].append(term)
            return encoder.sum(terms) if terms else None

        if needs_backward:
            self._tape.append(backward)
        return h

    def _last_states(self, x: mps.MPSMatrix) -> mps.MPSMatrix:
        """The forward direction ends at a sequence's last step, and the reverse one at its first."""
        encoder, sides, places = self.encoder, self._architecture.directions, np.arange(self._packing.samples)
        ends = np.array([self._packing.last_rows(), places][:sides])
        self._record(
            lambda gradient: encoder.copy_rows(gradient, places, encoder.zeros(x.rows, x.columns), ends, sides)
        )
        return encoder.copy_rows(x, ends, encoder.empty(len(places), x.columns), places, sides)

    def _head(self, x: mps.MPSMatrix) -> mps.MPSMatrix:
        encoder, weights, needs_gradient = self.encoder, self._matrix(HEAD), bool(self._tape)

        def backward(gradient: mps.MPSMatrix) -> mps.MPSMatrix | None:
            for array in self._trained(HEAD):
                self._gradients[array].append(encoder.product(gradient, x, transpose_left=True))
            for array in self._trained(HEAD_BIAS):
                self._gradients[array].append(encoder.product(encoder.upload(np.ones((1, x.rows))), gradient))
            return encoder.product(gradient, weights) if needs_gradient else None

        self._record(backward, HEAD, HEAD_BIAS)
        y = encoder.product(x, weights, transpose_right=True)
        return encoder.affine(y, bias=self._matrix(HEAD_BIAS)) if HEAD_BIAS in self._arrays else y
