"""Seeing what a graph is, and what it does. See docs/debugging.md.

Each function works on a replica with the weights that the data sources give at that time, so nothing is trained.
"""

from ._gradcheck import GradientCheck, GradientChecks, gradcheck
from ._picture import Picture, picture
from ._summary import Row, Summary, summary
from ._trace import Finding, Reading, Trace, trace

__all__ = [
    "Finding",
    "GradientCheck",
    "GradientChecks",
    "Picture",
    "Reading",
    "Row",
    "Summary",
    "Trace",
    "gradcheck",
    "picture",
    "summary",
    "trace",
]
