"""The training examples' --plot."""

import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from commands import output_of, write_few_digits

from pympsnn.examples import activity, char_rnn, digits
from pympsnn.examples._common.cli import InputError
from pympsnn.examples._common.loss_plot import MAX_POINTS, LossPlot


def read_plot(path):
    """Each curve's steps and losses, as a reader takes them from the axes, and all the words."""
    root = ElementTree.parse(path).getroot()
    texts = root.findall("{*}text")

    def axis(coordinate, anchor, shift):
        ticks = [each for each in texts if each.get("text-anchor") == anchor and each.text[0].isdigit()]
        return [float(each.get(coordinate)) - shift for each in ticks], [float(t.text.replace(",", "")) for t in ticks]

    words = " ".join(each.text for each in texts)
    (xs, steps), (ys, losses) = axis("x", "middle", 0), axis("y", "end", 4)
    there, back = (np.log, np.exp) if "logarithmic" in words else (np.array, np.array)
    curves = []
    for line in root.findall("{*}polyline"):
        x, y = np.array([point.split(",") for point in line.get("points").split()], float).T
        curves.append((np.interp(x, xs, steps), back(np.interp(y, ys[::-1], there(losses[::-1])))))
    return curves, words


@pytest.mark.parametrize("losses", [[2.5, 1, 1.5, 0.25], [900, 3, 0.004], [0, 0], [3e38, 1e-30], [1.7, 0]])
def test_the_losses_can_be_read_from_the_axes(tmp_path, losses):
    with LossPlot(tmp_path / "loss.svg", "a < b") as plot:
        plot.training += losses
        plot.validation |= {1: losses[1], 2: losses[0]}
    (training, validation), words = read_plot(plot.path)
    np.testing.assert_allclose(training, [range(1, len(losses) + 1), losses], rtol=0.05)
    np.testing.assert_allclose(validation, [[1, 2], losses[1::-1]], rtol=0.05)
    assert "a < b" in words


@pytest.mark.parametrize("finite", [0, 1, 3 * MAX_POINTS])
def test_a_run_that_diverges_is_plotted_too(tmp_path, finite):
    plot = LossPlot(tmp_path / "loss.svg", "run")
    plot.training += [1.0] * finite + [math.inf, math.nan]
    with pytest.raises(KeyboardInterrupt), plot:
        raise KeyboardInterrupt
    curves, words = read_plot(plot.path)
    assert f"not finite at step {finite + 1}" in words
    assert [len(set(steps)) for steps, _ in curves] == [min(finite, MAX_POINTS)] * bool(finite)


@pytest.mark.parametrize(("name", "cause"), [("loss.png", "must end in .svg"), ("none/loss.svg", "cannot write")])
def test_a_bad_name_is_refused_before_the_training(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause), LossPlot(tmp_path / name):
        pytest.fail("the training began")


@pytest.mark.parametrize("example", [digits, activity, char_rnn], ids=lambda module: module.__name__)
def test_an_example_plots_what_it_prints(tmp_path, rng, example):
    path, text = tmp_path / "loss.svg", tmp_path / "text"
    text.write_text("".join(rng.choice(list("abc \n"), 20_000)))
    options = {
        digits: ["--data", write_few_digits(tmp_path)],
        activity: [],
        char_rnn: [text, "--hidden=4", "--length=0"],
    }
    output = output_of(example, "--steps", 2, "--plot", path, *options[example])
    printed = [float(each) for each in re.findall(r"^step .*?(?:loss|training) +([\d.]+)", output, re.MULTILINE)]
    (steps, losses), *others = read_plot(path)[0]
    np.testing.assert_allclose([*steps, np.mean(losses)], [1, 2, np.mean(printed)], rtol=0.01)
    assert len(others) == (example is char_rnn)
