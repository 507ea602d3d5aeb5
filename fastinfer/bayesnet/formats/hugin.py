"""The NET language of Hugin."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import NamedTuple

from fastinfer.bayesnet.formats import names
from fastinfer.bayesnet.formats.declarations import Declarations, Numbers, broken, unsupported
from fastinfer.bayesnet.formats.scanner import Scanner, unquoted, without_comments
from fastinfer.bayesnet.network import Network

_STRING = r'"(?:[^"\\]++|\\(?s:.))*+"?'
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|%[^\n]*+")
_NAME = re.compile(r'[^\s(){}|=;"]++')
_KEYWORD = re.compile(
    r"(?:discrete\s++|(continuous)\s++)?"
    r"(net|class|node|potential|decision|utility|function|instance|temporal)\b"
)
_ASSIGNMENT = re.compile(r'([^\s(){}|=;"]++)\s*+=')
_VALUE = re.compile(rf'(?:[^;"{{}}]++|{_STRING})*+')
_WORD = re.compile(rf'{_STRING}|[^\s(),"]++')
_FAMILY = re.compile(r"\(([^(){}|]*+)\|?([^(){}|]*+)\)")

# The words that Hugin, pgmpy and pyAgrum all take for a name or a state.
_RESERVED = "net|class|potential|states|data|discrete|continuous|decision|utility|function|.*node"
_NAME_FITS = re.compile(rf"(?!({_RESERVED})$)[A-Za-z_][A-Za-z0-9_]*").fullmatch
_STATE_FITS = re.compile(r'(?!.*(//|/\*|data=))[^\x00-\x20\x7f-\U0010ffff"\\(),]+').fullmatch


class _Value(NamedTuple):
    text: str
    line: int

    @property
    def words(self) -> list[str]:
        return [unquoted(word) for word in _WORD.findall(self.text)]


_Attributes = dict[str, _Value]
_NOTHING = _Value("", 0)


def parse(text: str) -> Network:
    """The network in a NET file, or in a single class without instances."""
    scanner = Scanner(without_comments(text, _STRING_OR_COMMENT))
    declarations, potentials, title, in_class = Declarations(), [], "", False
    while not scanner.finished or in_class:
        line = scanner.line
        if in_class and scanner.skip("}"):
            in_class = False
        elif in_class and scanner.accept(_ASSIGNMENT):
            _value(scanner)
        elif (found := scanner.expect(_KEYWORD, "'net', 'node' or 'potential'"))[2] == "net":
            title = "".join(_attributes(scanner).get("name", _NOTHING).words)
        elif found[2] == "class":
            title, in_class = scanner.expect(_NAME, "a name")[0], True
            scanner.require("{")
        elif found[2] == "potential":
            potentials.append((*_family(scanner), _attributes(scanner), line))
        else:
            _node(scanner, declarations, found[1] or found[2], line)
    for name, parents, attributes, line in potentials:
        if "data" not in attributes:
            raise broken(line, f"{name!r} has no data; expressions (model_data) are not supported.")
        declarations.define_numbers(name, parents, Numbers.in_text(*attributes["data"]), line)
    return declarations.network(title)


def _value(scanner: Scanner) -> _Value:
    line, text = scanner.line, scanner.expect(_VALUE, "a value")[0]
    if not scanner.skip(";"):
        raise broken(line, "a value has no closing ';', or a string no closing quote.")
    return _Value(text, line)


def _attributes(scanner: Scanner) -> _Attributes:
    scanner.require("{")
    attributes = {}
    while not scanner.skip("}"):
        name = scanner.expect(_ASSIGNMENT, "'name = value;' or '}'")[1]
        attributes[name] = _value(scanner)
    return attributes


def _family(scanner: Scanner) -> tuple[str, list[str]]:
    line = scanner.line
    children, parents = map(str.split, scanner.expect(_FAMILY, "( node | parents )").groups())
    if len(children) != 1:
        raise broken(line, f"a potential must be for one node, not {len(children)}.")
    return children[0], parents


def _node(scanner: Scanner, declarations: Declarations, kind: str, line: int) -> None:
    name = scanner.expect(_NAME, "a name")[0]
    if kind != "node":
        raise unsupported(line, kind, name)
    attributes = _attributes(scanner)
    states = attributes.get("states", _Value("", line))
    labels, values = states.words, attributes.get("state_values", _NOTHING).words
    if values and not any(labels):
        is_interval = attributes.get("subtype", _NOTHING).words == ["interval"]
        labels = [f"{low} - {high}" for low, high in pairwise(values)] if is_interval else values
    declarations.declare(name, labels, states.line)
    if names.NOTE in attributes:
        declarations.originals[name] = "".join(attributes[names.NOTE].words)


def render(network: Network) -> str:
    """The text of a NET file."""
    variables = names.written_variables(network, _NAME_FITS, _STATE_FITS)
    title = [f'  name = "{names.identifier(network.name)}";'] if network.name else []
    lines = ["net", "{", *title, "}"]
    for name, states, _, _, note in variables:
        listed = " ".join(f'"{state}"' for state in states)
        lines += [f"node {name}", "{", f"  states = ({listed});"]
        lines += [f'  {names.NOTE} = "{note}";', "}"] if note else ["}"]
    for name, _, parents, table, _ in variables:
        given = " | " + " ".join(parent.name for parent in parents) if parents else ""
        rows = [f"({row})" for row in names.number_rows(table, " ")]
        for size in reversed(table.shape[:-1]):
            groups = (rows[start : start + size] for start in range(0, len(rows), size))
            rows = ["(" + "\n    ".join(group) + ")" for group in groups]
        lines += [f"potential ({name}{given})", "{", f"  data = {rows[0]};", "}"]
    return "\n".join(lines) + "\n"
