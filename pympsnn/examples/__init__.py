"""Runnable examples: `python -m pympsnn.examples.digits`."""
