"""Saves training to a file, and resumes it on any back end. See docs/training.md."""

from ._file import Contents, read, restore, save
from ._traversal import RecurrentSet

__all__ = ["Contents", "RecurrentSet", "read", "restore", "save"]
