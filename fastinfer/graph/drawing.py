"""Plate notation as Graphviz DOT, and as SVG through the `dot` program."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

from fastinfer.errors import MissingExtraError
from fastinfer.graph.ordering import Node

if TYPE_CHECKING:
    from fastinfer.graph.dag import DAG

# Graphviz reads backslash escapes and HTML entities inside a quoted label.
_ESCAPES = {"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"}
_FONT = 'fontname="Helvetica"'


def to_dot(dag: DAG) -> str:
    """Nodes get generated identifiers, so that a name is only ever a label."""
    identifier = {node: f"n{index}" for index, node in enumerate(dag.nodes)}
    lines = [f"graph [{_FONT}, fontsize=11];", f"node [{_FONT}, style=filled, fillcolor=white];"]
    lines += _plate_lines(dag, _plates_of_nodes(dag), identifier, count())
    lines += [f"{identifier[tail]} -> {identifier[head]};" for tail, head in dag.edges]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def can_render() -> bool:
    """Whether Graphviz is installed."""
    return shutil.which("dot") is not None


def to_svg(dag: DAG) -> str:
    """The drawing as an SVG document, laid out by Graphviz."""
    if not can_render():
        raise MissingExtraError(
            "drawing a graph needs the `dot` program of Graphviz (https://graphviz.org/download); "
            "to_dot() gives the drawing's source without it."
        )
    source = to_dot(dag).encode()
    drawn = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True)
    return drawn.stdout.decode()


def _plates_of_nodes(dag: DAG) -> dict[Node, list[str]]:
    """Outermost first. Boxes cannot cross in DOT, so a crossing plate is drawn in pieces."""
    plates_of: dict[Node, list[str]] = {node: [] for node in dag.nodes}
    for plate, members in sorted(dag.plates.items(), key=lambda item: -len(item[1])):
        for node in members:
            plates_of[node].append(plate)
    return plates_of


def _plate_lines(
    dag: DAG, plates_of: dict[Node, list[str]], identifier: dict[Node, str], serial: Iterator[int]
) -> Iterator[str]:
    inner: dict[str, dict[Node, list[str]]] = {}
    for node, plates in plates_of.items():
        if plates:
            inner.setdefault(plates[0], {})[node] = plates[1:]
        else:
            yield f"{identifier[node]} [{_node_style(dag, node)}];"
    for plate, members in inner.items():
        size = dag.plate_sizes.get(plate)
        title = _quoted(plate if size is None else f"{plate} ({size})")
        yield f"subgraph cluster_{next(serial)} {{"
        yield f"  label={title}; labelloc=b; labeljust=r; style=rounded;"
        yield from (f"  {line}" for line in _plate_lines(dag, members, identifier, serial))
        yield "}"


def _node_style(dag: DAG, node: Node) -> str:
    description = dag.descriptions.get(node)
    style = "label=" + _quoted(f"{node}\n{description}" if description else str(node))
    if node in dag.deterministic:
        style += ", shape=box"
    if node in dag.observed:
        style += ", fillcolor=lightgray"
    return style


def _quoted(text: str) -> str:
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    is_control = character < " " or "\ud800" <= character <= "\udfff" or character in "\ufffe\uffff"
    return ascii(character)[1:-1].replace("\\", "\\\\") if is_control else character
