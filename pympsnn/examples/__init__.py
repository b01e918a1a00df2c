"""Runnable examples. Run one as `python -m pympsnn.examples.digits`; each has --help.

digits and resnet use graphs, char_rnn uses matrix kernels, and hello_world, inception and activity use image kernels.
"""
