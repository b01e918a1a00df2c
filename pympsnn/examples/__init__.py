"""Runnable examples: `python -m pympsnn.examples.digits` and `python -m pympsnn.examples.char_rnn`."""
