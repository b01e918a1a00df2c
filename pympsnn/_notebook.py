"""Makes a graph draw itself in a notebook.

The drawing code is in pympsnn.debug, which is built on MPSNNGraph. So the package attaches the display methods to the
class here, and imports pympsnn.debug only when a notebook first calls one.
"""

from ._graph.graph import MPSNNGraph

_MAX_NODES = 2000  # a larger drawing would stall the browser, so the notebook shows the repr


def _is_drawable(graph: MPSNNGraph) -> bool:
    return graph._origin is not None and len(graph._origin[0]) <= _MAX_NODES


def _repr_svg_(graph: MPSNNGraph) -> str | None:
    from .debug import picture

    return picture(graph).svg if _is_drawable(graph) else None


def _repr_html_(graph: MPSNNGraph) -> str | None:
    from .debug._picture import picture_with_summary

    return picture_with_summary(graph) if _is_drawable(graph) else None


for _method in (_repr_svg_, _repr_html_):
    setattr(MPSNNGraph, _method.__name__, _method)
