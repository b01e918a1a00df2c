"""What a notebook shows for a graph."""

from .._graph.graph import MPSNNGraph
from ._network import Network
from ._picture import draw
from ._summary import summarize
from ._text import as_text

_MOST_NODES = 2000  # beyond which a cell shows the repr, and does not hold up the browser


def _network(graph: MPSNNGraph) -> Network | None:
    return Network("MPSNNGraph", graph) if graph._origin and len(graph._origin[0]) <= _MOST_NODES else None


def svg(graph: MPSNNGraph) -> str | None:
    network = _network(graph)
    return draw(network, {}, backward=True).svg if network else None


def html(graph: MPSNNGraph) -> str | None:
    if not (network := _network(graph)):
        return None
    table, drawing = summarize(network, {})._repr_html_(), draw(network, {}, backward=True).svg
    return as_text(f'<details><summary>summary</summary>{table}</details><div style="overflow:auto">{drawing}</div>')
