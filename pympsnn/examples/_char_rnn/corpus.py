"""Loads a text, splits it for training and testing, and maps its characters to the symbols that a model predicts."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pympsnn.examples._common.cli import InputError
from pympsnn.examples._common.text import read_text

Symbols = NDArray[np.uint8]
MIN_CHARACTERS, MAX_CHARACTERS = 1_000, 20_000_000
MAX_SYMBOLS = 256
RARE = 0


class Vocabulary:
    """Gives each common character a symbol, and all others the symbol RARE, which limits a model's size.

    A model predicts only that a character is rare. Saying which one costs every model the same rare_character_bits().
    """

    def __init__(self, text: str) -> None:
        counts = Counter(text)
        # A character that occurs once counts as rare, so that the model has seen RARE before it meets a new character.
        self.common = [character for character, count in counts.most_common(MAX_SYMBOLS - 1) if count > 1]
        self.symbols = {character: symbol for symbol, character in enumerate(self.common, RARE + 1)}
        self.rare = Counter({character: count for character, count in counts.items() if character not in self.symbols})

    def __len__(self) -> int:
        return len(self.common) + 1

    def encode(self, text: str) -> Symbols:
        return np.fromiter((self.symbols.get(character, RARE) for character in text), np.uint8, len(text))

    def decode(self, symbols: Iterable[int], rng: np.random.Generator) -> str:
        """RARE becomes a random rare character, drawn by its frequency in the text."""
        rare = list(self.rare.elements()) or ["\N{REPLACEMENT CHARACTER}"]
        return "".join(rare[rng.integers(len(rare))] if s == RARE else self.common[s - 1] for s in symbols)

    def rare_character_bits(self, text: str) -> float:
        """The bits needed to identify a text's rare characters, from their counts with Witten-Bell smoothing."""
        novel = len(self.rare) + 1
        counts = np.array([self.rare[character] for character in text if character not in self.symbols])
        probabilities = (counts + novel / (sys.maxunicode + 1 - len(self.common))) / (self.rare.total() + novel)
        return float(-np.log2(probabilities).sum())


class Corpus:
    """A text in three parts, in this order: training, validation to choose the best weights, and held-out test."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.held_out = range(len(text) - min(len(text) // 10, 30_000), len(text))
        self.validation = range(self.held_out.start - min(len(text) // 10, 10_000), self.held_out.start)
        self.vocabulary = Vocabulary(text[: self.validation.start])
        self.symbols = self.vocabulary.encode(text)
        self.training = self.symbols[: self.validation.start]

    def batches(self, steps: int, rows: int) -> Iterator[Symbols]:
        """Endless batches of (steps + 1, rows). Each row cycles through the training text from its own start."""
        positions = np.arange(steps + 1)[:, None] + np.arange(rows) * len(self.training) // rows
        while True:
            yield self.training.take(positions, mode="wrap")
            positions = (positions + steps) % len(self.training)

    def bits_per_character(self, part: range, symbol_bits: float) -> float:
        """A part's cross-entropy, given a model's total bits for its symbols. This adds the rare characters' bits."""
        return (symbol_bits + self.vocabulary.rare_character_bits(self.text[part.start : part.stop])) / len(part)


def read_file(path: Path, encoding: str | None = None) -> str:
    """A file's first MAX_CHARACTERS, without leading and trailing white space."""
    text = read_text(path, encoding, MAX_CHARACTERS).strip()
    if len(text) < MIN_CHARACTERS:
        raise InputError(f"{path} is too short: it has {len(text):,} of the {MIN_CHARACTERS:,} characters needed")
    return text


def python_manual() -> str:
    """The topics of help(), without repeated paragraphs, which would leak held-out text into the training text."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise InputError("this Python has no pydoc_data.topics; name a text file") from None
    paragraphs: dict[str, str] = {}
    for paragraph in re.split(r"\n\s*\n", "\n\n".join(topics.values())):
        paragraphs.setdefault(" ".join(paragraph.split()), paragraph)  # a repeat may have other line breaks
    return "\n\n".join(paragraphs.values())
