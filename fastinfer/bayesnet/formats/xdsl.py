"""XDSL, the format of GeNIe and SMILE."""

from __future__ import annotations

import numpy as np

from fastinfer.bayesnet.formats.declarations import AtLine, Declarations, broken, unsupported
from fastinfer.bayesnet.formats.xml_tree import Element
from fastinfer.bayesnet.network import Network


def parse(root: Element) -> Network:
    """The network in a <smile> element."""
    for dynamic in root.all("dynamic"):
        raise broken(dynamic.line, "dynamic networks are not supported; unroll it in GeNIe first.")
    declarations = Declarations()
    nodes = root.one("nodes").children
    for node in nodes:
        name = node.attributes.get("id", "")
        if node.tag not in ("cpt", "deterministic"):
            raise unsupported(node.line, node.tag, name)
        labels = [state.attributes.get("id", "") for state in node.all("state")]
        declarations.declare(name, labels, node.line)
    # Against SMILE's manual, pyAgrum makes a table's first parent change fastest.
    writers = (genie for extension in root.all("extensions") for genie in extension.all("genie"))
    is_reversed = any(writer.attributes.get("app", "").startswith("aGrUM") for writer in writers)
    for node in nodes:
        parents = [parent for element in node.all("parents") for parent in element.text.split()]
        _define(declarations, node, parents[::-1] if is_reversed else parents)
    return declarations.network(root.attributes.get("id", ""))


def _define(declarations: Declarations, node: Element, parents: list[str]) -> None:
    name = node.attributes["id"]
    if node.tag == "cpt":
        table = node.one("probabilities")
        declarations.define_numbers(name, parents, table.numbers(), node.line)
        return
    results = node.one("resultingstates")
    own, above = declarations.family(name, parents, node.line)
    with AtLine(results.line):
        codes = np.array([own.code(label) for label in results.text.split()])
    if len(codes) != np.prod([len(parent) for parent in above]):
        raise broken(results.line, f"{name!r} needs a state for each combination of its parents.")
    certain = codes[:, None] == np.arange(len(own))
    declarations.define(own, above, certain.astype(np.float64), lambda _: results.line)
