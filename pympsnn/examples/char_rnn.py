"""Trains an LSTM or a GRU to predict the next character, compares it with a bigram model, and samples text."""

import argparse
import math
import re
import time
import unicodedata
from pathlib import Path

import numpy as np

import pympsnn as mps
from pympsnn.examples._char_rnn.bigram import Bigram
from pympsnn.examples._char_rnn.corpus import MAX_CHARACTERS, Corpus, python_manual, read_file
from pympsnn.examples._char_rnn.model import Trainer, Weights, sample, score
from pympsnn.examples._common.cli import DEFAULT, add_training_options, announced_device, run_command
from pympsnn.examples._common.loss_plot import LossPlot
from pympsnn.examples._common.text import ENCODING_HELP

ROWS, TRUNCATION = 32, 32  # the sequences in a batch, and the characters in each
STEPS_PER_REPORT = 100
PATIENCE = 4  # for early stopping: the number of reports without a better validation loss
MAX_HIDDEN = 2048


def train(
    queue: mps.MTLCommandQueue, corpus: Corpus, weights: Weights, steps: int, learning_rate: float, plot: LossPlot
) -> Weights:
    """Returns the weights that did best on the validation text."""
    trainer, start = Trainer(queue, weights, TRUNCATION, ROWS), time.perf_counter()
    # The model memorizes a short text in a few epochs, so validate after each epoch.
    steps_per_report = min(STEPS_PER_REPORT, max(5, len(corpus.training) // (ROWS * TRUNCATION)))
    best, best_bits, best_step, losses = weights, math.inf, 0, []
    for step, batch in zip(range(1, steps + 1), corpus.batches(TRUNCATION, ROWS), strict=False):
        # The learning rate is constant for half of the run, and then falls linearly towards 0.
        losses.append(trainer.step(batch, learning_rate * min(1, 2 * (steps + 1 - step) / steps)))
        plot.training.append(losses[-1])
        if step % steps_per_report and step < steps:
            continue
        weights = trainer.weights()
        bits = score(queue, weights, corpus.symbols, corpus.validation) / len(corpus.validation)
        plot.validation[step] = bits
        figures = f"bits per symbol: training {np.mean(losses):.3f}, validation {bits:.3f}"
        print(f"step {step:>4}  {figures}  {time.perf_counter() - start:5.1f} s", flush=True)
        losses.clear()
        if bits < best_bits:
            best, best_bits, best_step = weights, bits, step
        elif step - best_step >= PATIENCE * steps_per_report and step < steps:
            print("stopping early: the validation figure no longer improves")
            break
    if best is not weights:
        print(f"keeping the weights of step {best_step}")
    return best


def run(options: argparse.Namespace) -> None:
    text = read_file(options.text_file, options.encoding) if options.text_file else python_manual()
    corpus, rng = Corpus(text), np.random.default_rng(options.seed)
    vocabulary, held_out, name = corpus.vocabulary, corpus.held_out, options.cell.upper()
    device = announced_device()
    print(
        f"{len(corpus.training):,} training, {len(corpus.validation):,} validation and {len(held_out):,} held-out"
        f" characters; {len(vocabulary.common)} have a symbol each, and the rarer ones share one"
    )
    print(f"{name} of {options.hidden} units; {options.steps} steps of {ROWS} x {TRUNCATION} characters", flush=True)

    queue = device.new_command_queue()
    weights = Weights.random(options.cell, len(vocabulary), options.hidden, rng)
    with LossPlot(options.plot, f"{name}: bits per symbol") as plot:
        weights = train(queue, corpus, weights, options.steps, options.learning_rate, plot)

    if options.length:
        prompt = unicodedata.normalize("NFC", options.prompt)
        symbols = sample(queue, weights, vocabulary.encode(prompt or "\n"), options.length, options.temperature, rng)
        # The sample may hold control characters, which must not reach the terminal.
        written = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", prompt + vocabulary.decode(symbols, rng))
        print(f"\n{written}\n")

    ours = corpus.bits_per_character(held_out, score(queue, weights, corpus.symbols, held_out))
    bigram = corpus.bits_per_character(
        held_out, Bigram(corpus.training, len(vocabulary)).bits(corpus.symbols, held_out)
    )
    print(f"held-out bits per character: {name} {ours:.3f}, bigram {bigram:.3f}")
    if not ours < bigram:
        print(f"the {name} did not beat the bigram model: it needs more text, more steps or another learning rate")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m pympsnn.examples.char_rnn", description=__doc__)
    add = parser.add_argument
    text_help = f"the text to learn, up to its first {MAX_CHARACTERS:,} characters (default: Python's help topics)"
    add("text_file", nargs="?", type=Path, metavar="TEXT_FILE", help=text_help)
    add("--encoding", help=ENCODING_HELP)
    add("--cell", choices=["lstm", "gru"], default="lstm", help=f"the recurrent cell {DEFAULT}")
    add("--hidden", type=int, default=160, metavar="UNITS", help=f"the size of the cell's state {DEFAULT}")
    add_training_options(parser, steps=1200, learning_rate=0.01)
    add("--prompt", default="", metavar="TEXT", help="the start of the sampled text")
    add("--length", type=int, default=400, metavar="CHARACTERS", help=f"the length of the sampled text {DEFAULT}")
    add("--temperature", type=float, default=0.7, help=f"0 always samples the likeliest character {DEFAULT}")
    options = parser.parse_args()
    for name in ("steps", "seed", "length", "temperature"):
        if not 0 <= getattr(options, name) < math.inf:
            parser.error(f"--{name} must be a number from 0 up")
    if not 1 <= options.hidden <= MAX_HIDDEN:
        parser.error(f"--hidden must be from 1 to {MAX_HIDDEN}")
    if not 0 < options.learning_rate <= 1:
        parser.error("--learning-rate must be above 0, and at most 1")
    return options


def main() -> None:
    run_command("char_rnn", lambda: run(parse_options()))


if __name__ == "__main__":
    main()
