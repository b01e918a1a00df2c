"""Both sides of one case of the wide benchmark, from the same PyTorch module."""

import copy
import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pympsnn as mps
from pympsnn import models

from . import onnx_runtime, pytorch_networks
from .pytorch import LAYOUTS
from .workload import RATE, PeerSteps, Step, assert_same_work

_BATCHES = 3  # of inputs. There are more of targets, so that a network cannot learn them by heart.
_LOSSES = {"cross_entropy": torch.nn.functional.cross_entropy, "mse": torch.nn.functional.mse_loss}


class Sides:
    def __init__(self, device: mps.MTLDevice, family: str, width: int, shape: tuple[int, ...], compiles: bool) -> None:
        torch.manual_seed(0)
        self.module, self.compiles, self.rng = (
            getattr(pytorch_networks, family)(width),
            compiles,
            np.random.default_rng(0),
        )
        adam, self.loss = mps.MPSNNOptimizerAdam(device, RATE), "mse" if family == "generator" else "cross_entropy"
        self.model: Any
        if isinstance(self.module, pytorch_networks.Recurrent):
            self.inputs: Any = self.rng.integers(pytorch_networks.VOCABULARY, size=(_BATCHES, *shape))
            self.model = models.SequenceModel.from_torch(**dict(self.module.named_children()), optimizer=adam)
        else:
            self.inputs = self.rng.standard_normal((_BATCHES, *shape), np.float32)
            self.model = models.from_torch(self.module, self.inputs[0], optimizer=adam)

    def _peers(self) -> dict[str, tuple[Any, Any]]:
        """A copy of the module and the layout of its input, for each of PyTorch's settings."""
        peers = {}
        for name, layout in LAYOUTS.items() if self.inputs.ndim == 5 else [("eager", torch.contiguous_format)]:
            for is_compiled in (False, True) if self.compiles else (False,):
                module = copy.deepcopy(self.module).to(memory_format=layout)
                peers[f"PyTorch, {name}" + ", compiled" * is_compiled] = (
                    torch.compile(module) if is_compiled else module,
                    layout,
                )
        return peers

    def training(self, train: Callable[[Any, Any], Any] | None = None) -> tuple[Step, PeerSteps]:
        """`train` takes the place of the model's own step, as `infer` does below."""
        batch, (_, classes, *pixels) = len(self.inputs[0]), self.model(self.inputs[0][:1]).shape
        targets: Any
        if self.loss == "mse":
            targets = self.rng.standard_normal((_BATCHES + 1, batch, classes, *pixels), np.float32)
        else:
            targets = self.rng.integers(classes, size=(7 if pixels else 509, batch, *pixels))

        def stepping(train: Any) -> Step:
            feed = zip(itertools.cycle(self.inputs), itertools.cycle(targets))
            return lambda: train(*next(feed))

        def train_peer(module: Any, layout: Any, optimizer: Any, x: Any, y: Any) -> float:
            optimizer.zero_grad()
            loss = _LOSSES[self.loss](module(torch.from_numpy(x).contiguous(memory_format=layout)), torch.from_numpy(y))
            loss.backward()
            optimizer.step()
            return float(loss.item())

        ours: Any = stepping(train or partial(self.model.train_step, loss=self.loss))
        losses, steps = [ours(), ours()], {}  # the second loss also checks the update
        for name, (module, layout) in self._peers().items():
            step: Any = stepping(
                partial(train_peer, module, layout, torch.optim.Adam(module.parameters(), RATE, fused=True))
            )
            assert_same_work(losses, [step(), step()], 1e-2)
            steps[name] = step
        return ours, steps

    def inference(self, threads: int, infer: Callable[[Any], Any] | None = None) -> tuple[Step, PeerSteps]:
        x = self.inputs[0][:1]
        ours = partial(infer or self.model, x)

        def infer_peer(module: Any, layout: Any) -> Any:
            with torch.inference_mode():
                return module(torch.from_numpy(x).contiguous(memory_format=layout)).numpy()

        steps: dict[str, Any] = {
            name: partial(infer_peer, module.eval(), layout) for name, (module, layout) in self._peers().items()
        }
        with tempfile.TemporaryDirectory() as folder:
            self.model.to_onnx(path := Path(folder, "model.onnx"))
            file = path.read_bytes()
        inputs = [x, np.array(x.shape[1:])] if isinstance(self.model, models.SequenceModel) else [x]
        for name, entries in onnx_runtime.SESSIONS.items():
            steps[f"ONNX Runtime, {name}"] = onnx_runtime.start(file, inputs, threads, entries)
        for step in steps.values():
            assert_same_work(ours(), step())
        return ours, steps
