"""`./build.sh bench` on Metal. PyTorch's CPU stands in for its mps device, and no test depends on a time."""

import json
import os
from unittest import mock

import pytest
from commands import run_main
from support import needs_standin

from benchmarks import __main__ as command
from benchmarks import catalog, gpu, recurrent, timing, vgg

pytestmark = needs_standin


def bench(*arguments):
    with mock.patch.dict(os.environ):
        return run_main(command, "--seconds", "0.001", *arguments)


def test_metal_is_compared_with_pytorchs_gpu_side(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(gpu, "METAL_PEER_DEVICE", "cpu")
    monkeypatch.setattr(gpu, "TURNS", 1)
    monkeypatch.setattr(timing, "wait_until_idle", lambda: None)
    monkeypatch.setattr(vgg, "BATCH_SIZE", 2)
    small = recurrent.RecurrentShape("lstm", 3, 2, 4, 8)
    monkeypatch.setitem(gpu.WORKLOADS, "lstm_train", catalog.Workload(small.training, catalog.PYTORCH, 0))
    status, _, errors = bench("vgg", "lstm", "--json", tmp_path / "figures.json")
    assert status == 0, errors
    rows = json.loads((tmp_path / "figures.json").read_text())["workloads"]
    assert {name: row["peer"] for name, row in rows.items()} == dict.fromkeys(
        ["vgg_bn_train", "lstm_train"], "PyTorch on cpu"
    )


def test_without_the_mps_device_nothing_else_takes_its_place():
    status, _, errors = bench("lstm")
    assert status == 2
    assert "mps device is not available" in errors
