"""Splits a text into its parts, and turns characters into the few symbols that a model predicts."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

Symbols = NDArray[np.uint8]
MAX_SYMBOLS = 256
RARE = 0


class Vocabulary:
    """A symbol for each common character, and RARE for all others, so that a model's size has a limit.

    A model predicts only that a character is rare. Which one it is costs every model the same `spelling_bits`.
    """

    def __init__(self, text: str) -> None:
        counts = Counter(text)
        # Those seen once count as rare, so that RARE has been learnt by the time an unseen one comes.
        self.common = [character for character, count in counts.most_common(MAX_SYMBOLS - 1) if count > 1]
        self.symbols = {character: symbol for symbol, character in enumerate(self.common, RARE + 1)}
        self.rare = Counter({character: count for character, count in counts.items() if character not in self.symbols})

    def __len__(self) -> int:
        return len(self.common) + 1

    def encode(self, text: str) -> Symbols:
        return np.fromiter((self.symbols.get(character, RARE) for character in text), np.uint8, len(text))

    def decode(self, symbols: Iterable[int], rng: np.random.Generator) -> str:
        """RARE becomes one of the rare characters, as often as the text had each."""
        rare = list(self.rare.elements()) or ["\N{REPLACEMENT CHARACTER}"]
        return "".join(rare[rng.integers(len(rare))] if s == RARE else self.common[s - 1] for s in symbols)

    def rare_character_bits(self, text: str) -> float:
        """The cost of naming the rare characters: by their counts, with Witten and Bell's share for all Unicode."""
        novel = len(self.rare) + 1
        counts = np.array([self.rare[character] for character in text if character not in self.symbols])
        probabilities = (counts + novel / (sys.maxunicode + 1 - len(self.common))) / (self.rare.total() + novel)
        return float(-np.log2(probabilities).sum())


class Corpus:
    """A text's three parts, in order: one to train on, one to choose the best weights, and one only to score them."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.held_out = range(len(text) - min(len(text) // 10, 30_000), len(text))
        self.validation = range(self.held_out.start - min(len(text) // 10, 10_000), self.held_out.start)
        self.vocabulary = Vocabulary(text[: self.validation.start])
        self.symbols = self.vocabulary.encode(text)
        self.training = self.symbols[: self.validation.start]

    def batches(self, steps: int, rows: int) -> Iterator[Symbols]:
        """Batches of (steps + 1, rows) without end. Each row goes round the training text from its own start."""
        positions = np.arange(steps + 1)[:, None] + np.arange(rows) * len(self.training) // rows
        while True:
            yield self.training.take(positions, mode="wrap")
            positions = (positions + steps) % len(self.training)

    def bits_per_character(self, part: range, symbol_bits: float) -> float:
        """The full price of a part, from what a model paid for its symbols."""
        return (symbol_bits + self.vocabulary.rare_character_bits(self.text[part.start : part.stop])) / len(part)
