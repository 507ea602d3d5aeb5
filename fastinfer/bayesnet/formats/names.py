"""Names that a format cannot hold: a stand-in for other programs, and a note that restores them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

from fastinfer.arguments import Array
from fastinfer.bayesnet.conditionals import Conditional, Tabular
from fastinfer.bayesnet.network import Network
from fastinfer.bayesnet.states import States
from fastinfer.errors import ModelError

NOTE = "original_names"
_SPELLED_OUT = {"<": "lt", ">": "gt", "=": "eq", "+": "plus"}

Rule = Callable[[str], object]


class Written(NamedTuple):
    """A variable as a file names it. `note` is empty unless a name had to change."""

    name: str
    states: list[str]
    parents: list[Written]
    table: Array
    note: str


def written_variables(network: Network, name_fits: Rule, state_fits: Rule) -> list[Written]:
    """The network's variables, with stand-ins for the names that break the format's rules."""
    texts = [str(name) for name in network]
    if len(set(texts)) < len(texts):
        raise ModelError("two variables have names that read the same, such as 1 and '1'.")
    variables = {}
    for family, text, name in zip(network.families, texts, _fitted(texts, name_fits), strict=True):
        originals = [text, *family.states.labels]
        states = _fitted(family.states.labels, state_fits)
        encoded = (quote(word, safe="", errors="surrogatepass") for word in originals)
        note = "" if [name, *states] == originals else ",".join(encoded)
        variables[family.name] = Written(name, states, [], family.table, note)
    for family in network.families:
        variables[family.name].parents.extend(variables[name] for name in family.parent_names)
    return list(variables.values())


def identifier(text: str) -> str:
    """Letters, digits and underscores that recall the text, starting with no digit."""
    word = re.sub("[^A-Za-z0-9_]", lambda match: _SPELLED_OUT.get(match[0], "_"), text)
    return word if re.match("[A-Za-z_]", word) else f"_{word}"


def _fitted(texts: list[str], fits: Rule) -> list[str]:
    taken, words = {text for text in texts if fits(text)}, []
    for position, text in enumerate(texts):
        word = text
        if not fits(text):
            word = identifier(text)
            while word in taken or not fits(word):
                word += f"_{position}"
            taken.add(word)
        words.append(word)
    return words


def restore_names(families: list[Conditional], notes: Mapping[str, str]) -> list[Conditional]:
    """The families under their original names. A note is ignored once its variable is edited."""
    if not notes:
        return families
    axes = {f.name: _original(f.states, notes.get(str(f.name), "")) for f in families}
    if len({states.variable for states in axes.values()}) < len(axes):
        return families
    return [
        Tabular(axes[f.name], tuple(axes[p] for p in f.parent_names), f.table) for f in families
    ]


def _original(states: States, note: str) -> States:
    name, *labels = (unquote(word, errors="replace") for word in note.split(","))
    written = [str(states.variable), *states.labels]
    is_whole = len(set(labels)) == len(labels) == len(states) and all([name, *labels])
    return States(name, labels) if is_whole and _stand_for(written, [name, *labels]) else states


def _stand_for(written: Iterable[str], originals: Iterable[str]) -> bool:
    pairs = zip(written, originals, strict=True)
    return all(word == text or word.startswith(identifier(text)) for word, text in pairs)


def number_rows(table: Array, separator: str) -> list[str]:
    """Each row of a table, with the shortest digits that read back to the same floats."""
    return [separator.join(map(repr, row)) for row in table.reshape(-1, table.shape[-1]).tolist()]
