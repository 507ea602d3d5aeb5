"""XML as a small tree that remembers its lines, and expands no entities."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from fastinfer.bayesnet.formats.declarations import Numbers, broken

_MAX_DEPTH = 200


@dataclass(slots=True)
class Element:
    """An element, with its tag and its attributes' names in lower case."""

    tag: str
    attributes: dict[str, str]
    line: int
    children: list[Element] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    def numbers(self) -> Numbers:
        """The text as the numbers of a table."""
        return Numbers.in_text("".join(self.pieces), self.line)

    def all(self, *tags: str) -> list[Element]:
        """The children with any of these tags."""
        return [child for child in self.children if child.tag in tags]

    def one(self, tag: str) -> Element:
        """The only child with this tag."""
        found = self.all(tag)
        if len(found) != 1:
            raise broken(self.line, f"<{self.tag}> needs one <{tag}> but has {len(found)}.")
        return found[0]


def parse_xml(text: str) -> Element:
    """The root element."""
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.specified_attributes = True
    path = [Element("", {}, 0)]
    # Editors leave blank lines above the declaration, where XML forbids them.
    document = text.lstrip()
    skipped = text.count("\n", 0, len(text) - len(document))

    def start(tag: str, attributes: dict[str, str]) -> None:
        lowered = {name.lower(): value for name, value in attributes.items()}
        element = Element(tag.lower(), lowered, parser.CurrentLineNumber + skipped)
        if len(path) > _MAX_DEPTH:
            raise broken(element.line, f"elements are nested more than {_MAX_DEPTH} deep.")
        path[-1].children.append(element)
        path.append(element)

    def refuse_entity(name: str, *_: Any) -> None:
        line = parser.CurrentLineNumber + skipped
        raise broken(line, f"the XML entity {name!r} is refused; write its text in its place.")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: path.pop()
    parser.CharacterDataHandler = lambda piece: path[-1].pieces.append(piece)
    parser.EntityDeclHandler = refuse_entity
    parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(document, True)
    except expat.ExpatError as error:
        problem = f"the XML is broken: {expat.ErrorString(error.code)}."
        raise broken(error.lineno + skipped, problem) from None
    return path[0].children[0]
