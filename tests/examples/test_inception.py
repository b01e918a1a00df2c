"""Inception v3 against the same network in PyTorch. The weights are random, not the sample's."""

import functools

import numpy as np
import pytest
from commands import run_main
from support import FLOAT32, LONG

from pympsnn.examples import inception
from pympsnn.examples._common import dat_files
from pympsnn.examples._inception import model as inception_model
from pympsnn.examples._inception.model import Inception

SIDE = 299 if LONG else 107  # at 107, the last blocks have 2 x 2 pixels


@pytest.fixture(scope="module")
def weights():
    @functools.cache
    def seeded(name, shape):
        """Values that half precision holds, since the sample's constructor rounds to that."""
        values, biases = inception_model.seeded_weights(name, shape)
        biases = np.random.default_rng(shape).normal(0, 0.1, biases.shape)
        return (np.rint(values * 2048) / 2048).astype(np.float32), biases.astype(np.float16).astype(np.float32)

    yield seeded
    seeded.cache_clear()


def reference(weights, pixels):
    """Written from the paper's figures and the sample's file names, without the example's table."""
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional

    def conv(x, name, outputs, height=1, width=None, stride=1, padding="same"):
        values, biases = map(torch.from_numpy, weights(name, (outputs, height, width or height, x.shape[1])))
        return functional.conv2d(x, values.permute(0, 3, 1, 2), biases, stride, padding)

    def unit(*arguments, **options):
        return conv(*arguments, **options).relu()

    def tower(x, name, *layers):
        for i, layer in enumerate(layers):
            x = unit(x, f"{name}conv" + (f"_{i}" if i else ""), *layer)
        return x

    def fork(x, name):
        return [unit(x, f"{name}mixed_conv", 384, 1, 3), unit(x, f"{name}mixed_conv_1", 384, 3, 1)]

    def mean(x):
        return functional.avg_pool2d(functional.pad(x, [1] * 4), 3, 1) / functional.avg_pool2d(
            functional.pad(torch.ones_like(x), [1] * 4), 3, 1
        )

    halve = (3, 3, 2, 0)
    x = torch.from_numpy(pixels / np.float32(127.5) - 1).permute(2, 0, 1)[None]
    x = functional.max_pool2d(tower(x, "", (32, *halve), (32, 3, 3, 1, 0), (64, 3)), 3, 2)
    x = functional.max_pool2d(unit(unit(x, "conv_3", 80), "conv_4", 192, 3, padding=0), 3, 2)
    for i in range(11):
        own = f"mixed_{i}_" if i else "mixed_"
        first, second, third = f"{own}tower_", f"{own}tower_1_", f"{own}tower_2_"
        if i < 3:
            parts = [tower(x, own, [64]), tower(x, first, [48], (64, 5)), tower(x, second, [64], (96, 3), (96, 3))]
            parts.append(tower(mean(x), third, [64 if i else 32]))
        elif i == 3:
            parts = [tower(x, own, (384, *halve)), tower(x, first, [64], (96, 3), (96, *halve))]
            parts.append(functional.max_pool2d(x, 3, 2))
        elif i < 8:
            n = (128, 160, 160, 192)[i - 4]
            parts = [tower(x, own, [192]), tower(x, first, [n], (n, 1, 7), (192, 7, 1))]
            parts += [tower(x, second, [n], (n, 7, 1), (n, 1, 7), (n, 7, 1), (192, 1, 7)), tower(mean(x), third, [192])]
        elif i == 8:
            parts = [tower(x, first, [192], (320, *halve))]
            parts += [tower(x, second, [192], (192, 1, 7), (192, 7, 1), (192, *halve)), functional.max_pool2d(x, 3, 2)]
        else:
            parts = [tower(x, own, [320]), *fork(tower(x, first, [384]), first)]
            parts += fork(tower(x, second, [448], (384, 3)), second)
            parts.append(tower(mean(x) if i == 9 else functional.max_pool2d(x, 3, 1, 1), third, [192]))
        x = torch.cat(parts, 1)
    return conv(x.mean((2, 3), keepdim=True), "softmax", 1008).flatten().log_softmax(0).numpy()


def test_it_matches_pytorch(queue, weights, rng):
    pixels = rng.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
    pixels[: SIDE // 2, : SIDE // 3] //= 4
    expected = reference(weights, pixels)
    assert np.ptp(expected) > 3
    # In logarithms, since nearly all probabilities are below the tolerance.
    found = np.log(Inception(queue, weights, FLOAT32, SIDE).probabilities(pixels))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


def test_the_layers_are_those_of_the_samples_files():
    shapes = inception_model.SHAPES
    assert (len(shapes), sum(np.prod(shape) + shape[0] for shape in shapes.values())) == (95, 23_833_744)


def test_each_class_has_one_output():
    names = inception.class_names()
    assert list(names) == list(range(1, 1001))
    assert sorted(names.values()) == sorted(inception.imagenet_names())
    assert (names[1], names[449], names[1000]) == ("kit fox", "tench", "dumbbell")


def test_the_command_scales_pictures_and_carries_on_after_a_bad_one(weights, tmp_path, monkeypatch):
    pytest.importorskip("PIL.Image").new("RGB", (40, 5000), (250, 120, 10)).save(tmp_path / "tall.png")
    (tmp_path / "bad.png").write_text("no picture")
    dat_files.save(tmp_path, {name: weights(name, shape) for name, shape in inception_model.SHAPES.items()})
    monkeypatch.setattr(inception, "Inception", functools.partial(Inception, side=75))  # for speed
    pictures = tmp_path / "bad.png", tmp_path / "tall.png"
    status, output, errors = run_main(inception, *pictures, "--weights", tmp_path, "--top", 3)
    assert status == 1
    assert errors.startswith(f"inception: {tmp_path / 'bad.png'} is no picture")
    expected = np.exp(reference(weights, np.full((75, 75, 3), (250, 120, 10), np.uint8)))
    shown = {int(line.split()[1]): float(line.split("%")[0]) / 100 for line in output.splitlines()[-3:]}
    assert list(shown) == list(1 + np.argsort(-expected[1:1001])[:3])
    np.testing.assert_allclose(list(shown.values()), expected[list(shown)], atol=3e-3)


def test_a_folder_without_the_weights_is_named(tmp_path):
    pytest.importorskip("PIL")
    message = run_main(inception, "picture.png", "--weights", tmp_path).status
    assert message.startswith(f"inception: {tmp_path} lacks 190 of the network's 190 files: weights_conv.dat, ")
