"""What every kind of model shares: one training step, with loss scaling and several ranks where they are asked for."""

import abc
import contextlib
import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

import pympsnn as mps
from pympsnn import layers

from .._arrays import amount, as_batch, require_finite, several, shown, whole_number
from .batches import Batch
from .losses import Loss, Losses, Target, correct_predictions, losses_of
from .ranks import Ranks
from .runner import Encoded

_FIRST_SCALE, _LOWEST_SCALE, _HIGHEST_SCALE = 2.0**15, 2.0**-4, 2.0**24
_STEPS_TO_GROW = 1000
_NO_CONTEXT = contextlib.nullcontext()
Result = TypeVar("Result")


class Plan(NamedTuple):
    """One batch, checked and ready. `encode` takes a command buffer and a factor for each target."""

    losses: list[Loss]
    targets: list[Target]
    encode: Callable[[mps.MTLCommandBuffer, Sequence[float]], Encoded]
    # For each target, the index of its output and the sample's axis of classes.
    places: list[tuple[int, int]]


class Recipe(NamedTuple):
    """What stays the same through the steps of one call."""

    where: str
    losses: list[Loss | None]
    weight_decay: float
    ranks: Ranks | None


class Score(NamedTuple):
    """Sums that add up over batches and ranks. Each loss has its own, as each may ignore other predictions."""

    losses: Sequence[float] = ()
    totals: Sequence[float] = ()
    correct: float = 0
    predictions: float = 0

    @classmethod
    def of(cls, means: Any, totals: Sequence[float], *counts: int) -> "Score":
        means = means if isinstance(means, list) else np.broadcast_to(means, len(totals)).tolist()
        return cls([mean * (total or 1) for mean, total in zip(means, totals, strict=True)], totals, *counts)

    @property
    def mean(self) -> float:
        return float(sum(loss / (total or 1) for loss, total in zip(self.losses, self.totals, strict=True)))

    def plus(self, other: "Score") -> "Score":
        losses, totals = ([*map(sum, zip_longest(a, b, fillvalue=0))] for a, b in zip(self[:2], other[:2], strict=True))
        return Score(losses, totals, self.correct + other.correct, self.predictions + other.predictions)


@contextlib.contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """Put off the first Ctrl-C until the block has ended. A second one acts at once."""
    handler, held = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def hold(*arguments: Any) -> None:
        held.append(arguments)
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


class Trainable(abc.ABC):
    _not_copied: ClassVar[tuple[str, ...]] = ("_queue", "_gradients")
    layers: dict[str, layers.Layer]
    _input_count: int
    _unreported = 0  # steps that a subclass has yet to add to any counters of its own

    def __init__(
        self, optimizers: Sequence[mps.MPSNNOptimizer], device: mps.MTLDevice | None, half_precision: bool, seed: int
    ) -> None:
        where = type(self).__name__
        if not isinstance(device, mps.MTLDevice | None):
            raise mps.MPSTypeError(
                f"{where}: device is {shown(device)}; it must be an MTLDevice, such as one of MTLCopyAllDevices()"
            )
        if not isinstance(half_precision, bool):
            raise mps.MPSTypeError(f"{where}: half_precision is {shown(half_precision)}; it must be True or False")
        devices = {each.device for each in optimizers} | ({device} if device else set())
        if len(devices) > 1:
            raise mps.MPSValueError(
                f"{where}: the device and the optimizers' are {[each.name for each in devices]}; they must be one"
            )
        self.optimizers, self.half_precision = list(optimizers), half_precision
        self._seed = whole_number(where, "seed", seed, 0)
        # An optimizer carries its device through a pickle.
        self._anchor = mps.MPSNNOptimizerStochasticGradientDescent(
            devices.pop() if devices else mps.MTLCreateSystemDefaultDevice()
        )
        self._counts = np.zeros(2, np.int64)  # the steps, and the steps since the loss scale changed
        self._scale = np.array([_FIRST_SCALE])  # in float32 too, as half precision may go on from its checkpoint
        self._start()

    def _start(self) -> None:
        """Make the attributes that `_not_copied` names."""
        self._queue = self.device.new_command_queue()
        self._gradients: tuple[int, layers.Gradients] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._not_copied}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    @property
    def device(self) -> mps.MTLDevice:
        return self._anchor.device

    @property
    def steps(self) -> int:
        """The number of training steps so far."""
        return int(self._counts[0])

    @property
    def loss_scale(self) -> float:
        """The factor that keeps small gradients from vanishing in half precision. It is 1 in float32."""
        return float(self._scale[0]) if self.half_precision else 1.0

    def checkpoint_parts(self) -> dict[str, object]:
        """Return what pympsnn.checkpoint saves: the layers with their optimizers' state, and the counts of steps."""
        return {"layers": self.layers, "counts": self._counts, "loss_scale": self._scale}

    @abc.abstractmethod
    def _inputs(self, where: str, x: Any) -> list[Any]:
        """Return a column for each input."""

    @abc.abstractmethod
    def _plan(self, where: str, batch: Batch, losses: Sequence[Loss | None], seeds: Sequence[int] | None) -> Plan:
        """With `seeds`, the plan trains, and its masks depend on those numbers alone."""

    def _targets(self, where: str, y: Any, count: int) -> list[Any]:
        return [as_batch(where, "y", each) for each in several(where, "y", y, count, "loss")]

    def _batch(self, where: str, x: Any, y: Any, losses: Sequence[Loss | None]) -> Batch:
        batch = Batch(self._inputs(where, x), self._targets(where, y, sum(map(bool, losses))))
        if wrong := [len(each) for each in batch.targets if len(each) != len(batch.inputs[0])]:
            raise mps.MPSValueError(
                f"{where}: x has {len(batch.inputs[0])} samples and y has {wrong[0]}; they must have as many"
            )
        for name, columns in zip("xy", batch, strict=True):
            for column in columns:
                require_finite(where, name, column)  # one NaN would reach every weight
        return batch

    @contextlib.contextmanager
    def _commands(self) -> Iterator[mps.MPSCommandBuffer]:
        """Commit the work of the block, without waiting for it."""
        commands = mps.MPSCommandBuffer(self._queue)
        try:
            commands.allow_early_start()
            yield commands
            commands.commit()
        finally:
            commands.discard()

    def _recipe(self, where: str, loss: Losses, weight_decay: float, ranks: Ranks | None = None) -> Recipe:
        if not self.optimizers:
            raise mps.MPSStateError(f"{where}: the model has no optimizer; give it one when you make it")
        return Recipe(where, losses_of(where, loss), amount(where, "weight_decay", weight_decay), ranks)

    def _step(
        self, recipe: Recipe, rate_factor: float, encode: Callable[[mps.MPSCommandBuffer], Result], waits: bool = False
    ) -> Result:
        """Commit what the function encodes as one step with these settings, and count it."""
        decay = recipe.weight_decay
        decays = [(layer, layer.weight_decay) for layer in self.layers.values()] if decay else ()
        rates = [(each, each.learning_rate) for each in self.optimizers] if rate_factor != 1 else ()
        commands, (steps, scaled), unreported = (
            mps.MPSCommandBuffer(self._queue),
            self._counts.tolist(),
            self._unreported,
        )

        def settle(is_committed: bool) -> None:
            self._counts[0], self._counts[1] = steps + is_committed, scaled + is_committed
            self._unreported = unreported + is_committed
            for layer, before in decays:
                layer.weight_decay = before
            for optimizer, rate in rates:
                optimizer.learning_rate = rate

        try:
            for layer, _ in decays:
                layer.weight_decay = decay
            for optimizer, rate in rates:
                optimizer.learning_rate = rate * rate_factor
            commands.allow_early_start()
            with commands if waits else _NO_CONTEXT:
                result = encode(commands)
            if not waits:
                commands.commit()
            settle(True)
        except BaseException:  # Ctrl-C may come at any point, so settle() may run twice
            commands.discard()
            settle(commands.status != mps.MTLCommandBufferStatus.NOT_ENQUEUED)
            raise
        return result

    def _start_step(
        self, recipe: Recipe, batch: Batch, rate_factor: float = 1, counts: bool = True, waits: bool = False
    ) -> Callable[[], Score] | None:
        """Commit a training step, and return the function that waits for its loss.

        A rank that has run out of batches repeats one that does not count. Once no rank's counts, the result is None.
        """
        where, losses, _, ranks = recipe
        plan = self._plan(where, batch, losses, (self._seed, ranks.rank if ranks else 0, self.steps))
        own = [len(batch.inputs[0]) * counts, *(target.total * counts for target in plan.targets)]
        samples, *totals = np.sum(ranks.exchange(own), 0).tolist() if ranks else own
        if not samples:
            return None
        factors = [counts * loss.weight / (total or 1) for loss, total in zip(plan.losses, totals, strict=True)]
        if self.half_precision or ranks:
            means = self._step_in_two_parts(recipe, plan, factors, rate_factor, own[0] / samples)
            return lambda: Score.of(means, totals)
        encoded = self._step(recipe, rate_factor, lambda commands: plan.encode(commands, factors), waits)
        return lambda: Score.of(encoded.loss(), totals)

    def _step_in_two_parts(
        self, recipe: Recipe, plan: Plan, factors: Sequence[float], rate_factor: float, share: float
    ) -> Any:
        """Collect the gradients, add those of the other ranks, and step only if they are finite. Returns the losses."""
        trained = {name: layer for name, layer in sorted(self.layers.items()) if layer.optimizer}
        if not self._gradients or self._gradients[0] != len(trained):
            self._gradients = len(trained), layers.Gradients(trained)
        gradients, scale, ranks = self._gradients[1], self.loss_scale, recipe.ranks
        while scale >= _LOWEST_SCALE:
            with _holding_ctrl_c(), self._commands() as commands, gradients.collect(commands, 1 / scale):
                encoded = plan.encode(commands, [factor * scale for factor in factors])
            means = np.divide(encoded.loss(), scale) if gradients.are_finite() else math.nan
            if np.isfinite(means := sum(ranks.exchange(means)) if ranks else means).all():
                break
            scale = scale / 2 if self.half_precision else 0
        else:
            return math.nan
        if ranks:
            reached = gradients.reached()
            uses = {f"the use of the layer {name!r}": layer in reached for name, layer in trained.items()}
            ranks.require_alike(recipe.where, uses)
            values = gradients.numpy()
            values[gradients.size :] *= share  # the running averages become their mean over the ranks
            ranks.add_up(values)
            gradients.assign(values)
        self._step(recipe, rate_factor, gradients.step)
        if scale != self.loss_scale:
            self._scale[0], self._counts[1] = scale, 0
        elif self.half_precision and self._counts[1] >= _STEPS_TO_GROW:
            self._scale[0], self._counts[1] = min(2 * scale, _HIGHEST_SCALE), 0
        return means

    def _start_scoring(self, where: str, batch: Batch, losses: Sequence[Loss | None]) -> Callable[[], Score]:
        """Commit an inference with its losses, and return the function that waits for the score."""
        plan = self._plan(where, batch, losses, None)
        with self._commands() as commands:
            factors = [
                loss.weight / (target.total or 1) for loss, target in zip(plan.losses, plan.targets, strict=True)
            ]
            encoded = plan.encode(commands, factors)
        loss, target, (index, class_axis) = plan.losses[0], plan.targets[0], plan.places[0]

        def score() -> Score:
            counts = correct_predictions(loss, target, encoded.outputs()[index], class_axis)
            return Score.of(encoded.loss(), [each.total for each in plan.targets], *counts)

        return score

    def train_step(self, x: Any, y: Any, *, loss: Losses, weight_decay: float = 0.0) -> float:
        """Train on one batch, and return its mean loss before the update.

        Several inputs or targets come as tuples. `weight_decay` is decoupled from the gradient, as in AdamW.
        """
        recipe = self._recipe(f"{type(self).__name__}.train_step", loss, weight_decay)
        wait = self._start_step(recipe, self._batch(recipe.where, x, y, recipe.losses), waits=True)
        return wait().mean if wait else 0
