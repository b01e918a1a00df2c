"""Saves the state of a training run to a file, and restores it on any back end. See docs/checkpoints.md."""

from ._file import Contents, read, restore, save
from ._recurrent import RecurrentSet

__all__ = ["Contents", "RecurrentSet", "read", "restore", "save"]
