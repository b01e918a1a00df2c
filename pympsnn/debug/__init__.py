"""Tools that show what a graph contains and find where it goes wrong. See docs/debugging.md.

No function trains the graph. Those that run it use a copy, with the weights that the data sources currently return.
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
