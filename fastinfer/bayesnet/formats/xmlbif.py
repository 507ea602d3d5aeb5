"""XMLBIF 0.3."""

from __future__ import annotations

import html

from fastinfer.bayesnet.formats import names
from fastinfer.bayesnet.formats.declarations import Declarations, broken, unsupported
from fastinfer.bayesnet.formats.xml_tree import Element
from fastinfer.bayesnet.network import Network

_NOTE = f"{names.NOTE} = "


def parse(root: Element) -> Network:
    """The network in a <BIF> element."""
    network, declarations = root.one("network"), Declarations()
    for variable in network.all("variable"):
        _declare(declarations, variable)
    for definition in network.all("definition", "probability"):
        name, parents = definition.one("for").text, [p.text for p in definition.all("given")]
        if root.attributes.get("version") == "0.2" and parents:
            raise broken(root.line, "XMLBIF 0.2 is not supported; save the network as 0.3.")
        declarations.define_numbers(
            name, parents, definition.one("table").numbers(), definition.line
        )
    return declarations.network("".join(title.text for title in network.all("name")))


def _declare(declarations: Declarations, variable: Element) -> None:
    name, kind = variable.one("name").text, variable.attributes.get("type", "nature").lower()
    if kind not in ("nature", "chance", "discrete"):
        raise unsupported(variable.line, kind, name)
    labels = [outcome.text for outcome in variable.all("outcome", "value")]
    declarations.declare(name, labels, variable.line)
    for attribute in variable.all("property"):
        if attribute.text.startswith(_NOTE):
            declarations.originals[name] = attribute.text.removeprefix(_NOTE)


def render(network: Network) -> str:
    """The text of an XMLBIF 0.3 file."""
    variables = names.written_variables(network, _fits, _fits)
    title = _element("NAME", network.name if _fits(network.name) else "unknown")
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<BIF VERSION="0.3">', "<NETWORK>", title]
    for name, states, _, _, note in variables:
        lines += ['<VARIABLE TYPE="nature">', _element("NAME", name)]
        lines += [_element("OUTCOME", state) for state in states]
        lines += [_element("PROPERTY", _NOTE + note), "</VARIABLE>"] if note else ["</VARIABLE>"]
    for name, _, parents, table, _ in variables:
        lines += ["<DEFINITION>", _element("FOR", name)]
        lines += [_element("GIVEN", parent.name) for parent in parents]
        lines += [_element("TABLE", "\n    ".join(names.number_rows(table, " "))), "</DEFINITION>"]
    return "\n".join([*lines, "</NETWORK>", "</BIF>", ""])


def _fits(text: str) -> bool:
    return text.isprintable() and text == " ".join(text.split()) != ""


def _element(tag: str, text: str) -> str:
    return f"  <{tag}>{html.escape(text, quote=False)}</{tag}>"
