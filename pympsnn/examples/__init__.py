"""Runnable examples, as in `python -m pympsnn.examples.digits`.

With graphs: digits and resnet. With matrices: char_rnn. With image kernels: hello_world, inception and activity.
"""
