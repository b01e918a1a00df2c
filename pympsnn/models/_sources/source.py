"""Where a Model gets its nodes and keeps its arrays. This file has the interface, and the imported kind."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import pympsnn as mps
from pympsnn import layers

from .._arrays import checked_state
from .._lowering.builder import Network, build
from .._lowering.program import Array, Program, Shape
from .._lowering.weights import Weights

Tracer = Callable[
    [str, tuple[Shape, ...], bool], Program
]  # takes the caller's name, each input's sample, and `training`
_MAX_PROGRAMS = 256  # one for each mode and size of input


class Source(abc.ABC):
    input_count: int
    layers: dict[str, layers.Layer]

    @abc.abstractmethod
    def optimizers(self) -> list[mps.MPSNNOptimizer]: ...

    @abc.abstractmethod
    def network(self, where: str, shapes: Sequence[Shape], training: bool, is_half: bool) -> Network: ...

    @abc.abstractmethod
    def program(
        self, where: str, shapes: Sequence[Shape] | None, device: mps.MTLDevice
    ) -> tuple[Program, dict[str, Array]]:
        """Return the program for inference, and the current values of the arrays that it names."""

    @abc.abstractmethod
    def state_dict(self) -> dict[str, Array]: ...

    @abc.abstractmethod
    def load_state_dict(self, where: str, state: Mapping[str, Any]) -> None: ...

    def input_array(self, values: Array) -> Array:
        return values.astype(np.float32, copy=False)

    def depends_on_batch_size(self) -> bool:
        return False

    def count_steps(self, steps: int) -> None:  # noqa: B027
        """Called with the new training steps, before any array is read or written."""

    def other_parts(self) -> dict[str, object]:
        """Return what a checkpoint holds besides the layers."""
        return {}

    def forget_changed_constants(self) -> bool:
        """Return whether an array has changed that the graphs took as a constant."""
        return False


class Imported(Source):
    def __init__(self, tracer: Tracer, weights: Weights, samples: tuple[Shape, ...], input_count: int) -> None:
        """`samples` are those of the example, or empty."""
        self._tracer, self._weights, self._samples = tracer, weights, samples
        self.input_count, self.layers = input_count, weights.layers
        self._programs: dict[tuple[tuple[Shape, ...], bool], Program] = {}
        self._counters: list[str] = []

    def _traced(self, where: str, samples: tuple[Shape, ...], training: bool) -> Program:
        if (samples, training) not in self._programs:
            if len(self._programs) == _MAX_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._programs[samples, training] = program = self._tracer(where, samples, training)
            self._counters = program.counters if training else self._counters
        return self._programs[samples, training]

    def optimizers(self) -> list[mps.MPSNNOptimizer]:
        return list(dict.fromkeys(self._weights.optimizers.values()))

    def network(self, where: str, shapes: Sequence[Shape], training: bool, is_half: bool) -> Network:
        program = self._traced(where, tuple(shape[1:] for shape in shapes), training)
        return build(where, program, self._weights, shapes, is_half)

    def program(
        self, where: str, shapes: Sequence[Shape] | None, device: mps.MTLDevice
    ) -> tuple[Program, dict[str, Array]]:
        samples = self._samples if shapes is None else tuple(shape[1:] for shape in shapes)
        return self._traced(where, samples, False), self._arrays()

    def _arrays(self) -> dict[str, Array]:
        snapshots: dict[layers.Layer, dict[str, Array]] = {}
        return {name: self._weights.read(name, snapshots) for name in self._weights.arrays}

    def state_dict(self) -> dict[str, Array]:
        arrays = self._arrays()
        return {key: arrays[name] for key, name in self._weights.aliases.items()}

    def load_state_dict(self, where: str, state: Mapping[str, Any]) -> None:
        aliases, arrays = self._weights.aliases, self._weights.arrays
        shapes = {key: arrays[name].shape for key, name in aliases.items()}
        optional = [key for key in aliases if key.endswith("num_batches_tracked")]
        for key, values in checked_state(where, state, shapes, optional).items():
            self._weights.write(aliases[key], values)

    def depends_on_batch_size(self) -> bool:
        first = next(iter(self._programs.values()), None)  # all the programs of one source agree
        return first is not None and first.batch is None

    def count_steps(self, steps: int) -> None:
        for name in self._counters:
            self._weights.arrays[name] += steps

    def other_parts(self) -> dict[str, object]:
        return {"arrays": self._weights.loose_arrays()}

    def forget_changed_constants(self) -> bool:
        weights = self._weights
        if all(np.array_equal(values, weights.read(name), equal_nan=True) for name, values in weights.folded.items()):
            return False
        weights.folded.clear()
        return True
