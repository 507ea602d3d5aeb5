"""BIF, the Bayesian Interchange Format, as JavaBayes, bnlearn, pgmpy and pyAgrum write it."""

from __future__ import annotations

import re
from itertools import product
from typing import NamedTuple

from fastinfer.bayesnet.formats import names
from fastinfer.bayesnet.formats.bif_table import read_table, split_names
from fastinfer.bayesnet.formats.declarations import Declarations, broken, unsupported
from fastinfer.bayesnet.formats.scanner import QUOTED, Scanner, unquoted, without_comments
from fastinfer.bayesnet.network import Network

_STRING_OR_COMMENT = re.compile(rf"{QUOTED}|//(?<!\w://)[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)")
_KEYWORD = re.compile(r"(network|variable|probability)\b", re.IGNORECASE)
_NAME = re.compile(rf'{QUOTED}|[^{{}};"\n]*+')
_PROPERTY = re.compile(rf'property\b((?:[^;"]++|{QUOTED})*+);', re.IGNORECASE)
_TYPE = re.compile(r"type\s++(\w++)", re.IGNORECASE)
_COUNT = re.compile(r"\[\s*+(\d{1,9})\s*+\]")
_BRACED = re.compile(rf'(?:[^{{}}"]++|{QUOTED})*+')
_FAMILY = re.compile(rf'\(((?:[^|{{}};"\n]++|{QUOTED})*+)((?:[^{{}};"]++|{QUOTED})*+)')
_NOTE = re.compile(rf'\s*{names.NOTE} = "([^"]*)"')
# Most blocks are this plain, and are taken in one match.
_PLAIN_VARIABLE = re.compile(
    r'variable ([^\s{};"]++) *+\{(\s*+)type discrete *+\[ *+(\d{1,9}) *+\] *+\{([^{};"]*+)\};\s*+\}'
)
_PLAIN_PROBABILITY = re.compile(
    r'probability *+\( *+([^\s|(){};",]++) *+(?:\|([^|(){};"\n]*+))?\) *+\{([^{}"]*+)\}'
)

# The words that both pgmpy and pyAgrum take for a name.
_RESERVED = "network|variable|probability|property|type|discrete|default|table"
_NAME_FITS = re.compile(rf"(?!({_RESERVED})$)[A-Za-z_][A-Za-z0-9_.-]*").fullmatch
_NUMBERED_STATE = re.compile(r"-?[0-9]+|[0-9]+(?![eE])[A-Za-z_][A-Za-z0-9_]*").fullmatch


class _Block(NamedTuple):
    name: str
    parents: list[str]
    line: int
    body: str
    body_line: int


def parse(text: str) -> Network:
    """The network in a BIF file. Its blocks may come in any order."""
    has_comments = "//" in text or "/*" in text
    scanner = Scanner(without_comments(text, _STRING_OR_COMMENT) if has_comments else text)
    declarations, blocks, title = Declarations(), [], ""
    while not scanner.finished:
        line = scanner.line
        if plain := scanner.accept(_PLAIN_VARIABLE):
            name, indent, count, states = plain.groups()
            _declare(declarations, name, int(count), states, line + indent.count("\n"))
        elif plain := scanner.accept(_PLAIN_PROBABILITY):
            blocks.append(_Block(plain[1], split_names(plain[2] or ""), line, plain[3], line))
        elif not scanner.skip(";"):
            keyword = scanner.expect(_KEYWORD, "'network', 'variable' or 'probability'")[0].lower()
            if keyword == "variable":
                _variable(scanner, declarations)
            elif keyword == "probability":
                blocks.append(_probability(scanner))
            else:
                title = unquoted(scanner.expect(_NAME, "a name")[0].strip())
                _braced(scanner)
    for block in blocks:
        own, above = declarations.family(block.name, block.parents, block.line)
        declarations.define(own, above, *read_table(own, above, block.body, block.body_line))
    return declarations.network(title)


def _braced(scanner: Scanner) -> tuple[str, int]:
    scanner.require("{")
    line, body = scanner.line, scanner.expect(_BRACED, "a block")[0]
    scanner.require("}")
    return body, line


def _variable(scanner: Scanner, declarations: Declarations) -> None:
    line, name = scanner.line, unquoted(scanner.expect(_NAME, "a name")[0].strip())
    scanner.require("{")
    has_type = False
    while not scanner.skip("}"):
        if attribute := scanner.accept(_PROPERTY):
            if note := _NOTE.match(attribute[1]):
                declarations.originals[name] = note[1]
            continue
        line, kind = scanner.line, scanner.expect(_TYPE, "'type', 'property' or '}'")[1].lower()
        if kind != "discrete":
            raise unsupported(line, kind, name)
        count = int(scanner.expect(_COUNT, "the number of states, as [2],")[1])
        _declare(declarations, name, count, _braced(scanner)[0], line)
        scanner.skip(";")
        has_type = True
    if not has_type:
        raise broken(line, f"{name!r} has no 'type discrete' with its states.")


def _declare(declarations: Declarations, name: str, count: int, states: str, line: int) -> None:
    labels = split_names(states, count)
    if len(labels) != count:
        raise broken(line, f"{name!r} should have {count} states but lists {len(labels)}.")
    declarations.declare(name, labels, line)


def _probability(scanner: Scanner) -> _Block:
    line = scanner.line
    before, after = scanner.expect(_FAMILY, "'('").groups()
    last, closed, rest = (after if after.strip() else before).rpartition(")")
    if not closed or rest.strip():
        raise broken(line, "expected ( variable | parents ) and then '{'.")
    if after.lstrip().startswith("|"):
        family = split_names(before, 1) + split_names(last.lstrip()[1:])
    else:
        family = split_names(f"{before} {last}" if after.strip() else last)
    if not family:
        raise broken(line, "a probability block names no variable.")
    return _Block(family[0], family[1:], line, *_braced(scanner))


def render(network: Network) -> str:
    """The text of a BIF file."""
    variables = names.written_variables(network, _NAME_FITS, _state_fits)
    title = names.identifier(network.name or "unknown")
    is_safe = _NAME_FITS(title) and not re.search("variable|probability", title)
    lines = [f"network {title if is_safe else 'unknown'} {{", "}"]
    for name, states, _, _, note in variables:
        lines.append(f"variable {name} {{")
        lines.append(f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};")
        lines += [f'  property {names.NOTE} = "{note}";', "}"] if note else ["}"]
    for name, _, parents, table, _ in variables:
        given = " | " + ", ".join(parent.name for parent in parents) if parents else ""
        lines.append(f"probability ( {name}{given} ) {{")
        combinations = product(*(parent.states for parent in parents))
        for states_given, row in zip(combinations, names.number_rows(table, ", "), strict=True):
            lines.append(f"  ({', '.join(states_given)}) {row};" if parents else f"  table {row};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def _state_fits(text: str) -> bool:
    return bool(_NAME_FITS(text) or _NUMBERED_STATE(text))
