"""The baseline model, which predicts each symbol from the previous one."""

import numpy as np

from pympsnn.examples._char_rnn.corpus import Symbols

DISCOUNT = 0.75


class Bigram:
    """Counts of pairs, with interpolated Kneser-Ney smoothing."""

    def __init__(self, training: Symbols, vocabulary_size: int) -> None:
        counts = np.zeros((vocabulary_size, vocabulary_size))
        np.add.at(counts, (training[:-1], training[1:]), 1)
        predecessors = np.count_nonzero(counts, axis=0) + 1  # the 1 gives an unseen symbol some probability
        kept = np.maximum(counts - DISCOUNT, 0) / np.maximum(counts.sum(1, keepdims=True), 1)
        self.probabilities = kept + (1 - kept.sum(1, keepdims=True)) * predecessors / predecessors.sum()

    def bits(self, symbols: Symbols, part: range) -> float:
        """The total cross-entropy of `symbols[part]` in bits."""
        positions = np.asarray(part)
        return float(-np.log2(self.probabilities[symbols[positions - 1], symbols[positions]]).sum())
