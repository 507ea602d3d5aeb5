"""Reading and writing the field's file formats."""

from __future__ import annotations

import gzip
import io
import os
import re
import zlib
from pathlib import Path
from typing import Any

from fastinfer.arguments import choice
from fastinfer.bayesnet.formats import bif, gaussian_json, hugin, uai, xdsl, xmlbif
from fastinfer.bayesnet.formats.declarations import broken
from fastinfer.bayesnet.formats.xml_tree import parse_xml
from fastinfer.bayesnet.gaussian.network import GaussianNetwork
from fastinfer.bayesnet.layout import discrete
from fastinfer.bayesnet.network import Network
from fastinfer.errors import (
    FastinferError,
    FileAccessError,
    FileFormatError,
    InputError,
    InputTypeError,
)
from fastinfer.files import write_whole

_MAX_BYTES = 1 << 28
_GZIP_MAGIC = b"\x1f\x8b"
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]{0,40}encoding=["'](?!(?i:utf|us-))([\w-]+)""")
_FORMAT_OF_SUFFIX = {
    ".bif": "bif",
    ".xml": "xmlbif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".net": "net",
    ".hugin": "net",
    ".json": "json",
}
_WRITERS = {"bif": bif.render, "xmlbif": xmlbif.render, "net": hugin.render}
_OPENINGS = (
    (r"//|/\*|(?i:network|variable|probability)\b", bif.parse),
    (r"%|(net|class|node|discrete|continuous|decision|utility|potential)\b", hugin.parse),
    (r"#|(?i:BAYES|MARKOV)\b", uai.parse),
    (r"\{", gaussian_json.parse),
)


def read(path: str | os.PathLike[str]) -> Any:
    """Read a network from a BIF, XMLBIF, Hugin NET, XDSL, UAI or pgmpy JSON file, gzipped or not.

    The format is told from the contents. JSON gives a `GaussianNetwork`, and the rest a `Network`.

    Examples
    --------
    >>> import tempfile
    >>> net = Network()
    >>> net.add("rain", ["no", "yes"], [0.8, 0.2])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(net, f"{folder}/rain.bif")
    ...     read(f"{folder}/rain.bif").table("rain")
    array([0.8, 0.2])
    """
    contents = _contents(_as_path(path))
    try:
        return _parse(_decode(contents))
    except FastinferError as error:
        raise FileFormatError(f"{os.fspath(path)}: {error}") from None


def write(
    net: Network | GaussianNetwork, path: str | os.PathLike[str], format: str | None = None
) -> None:
    """Write a network with every digit, in the format of its suffix; ``.gz`` compresses it.

    Parameters
    ----------
    net, path
        The network and its file, which is replaced whole or not at all.
    format
        ``"bif"``, ``"xmlbif"`` or ``"net"``, or ``"json"`` for a Gaussian network.

    Examples
    --------
    >>> write(Network(), "rain.txt")
    Traceback (most recent call last):
    ...
    fastinfer.errors.InputError: cannot tell which format to write...
    """
    if not isinstance(net, GaussianNetwork):
        discrete(net)
    name = _as_path(path).name.lower()
    format = format or _FORMAT_OF_SUFFIX.get(Path(name.removesuffix(".gz")).suffix)
    if format is None:
        raise InputError(
            f"cannot tell which format to write from {name!r}: end it in "
            f"{', '.join(_FORMAT_OF_SUFFIX)}, or give format=."
        )
    if not len(net):
        raise InputError("the network has no variables to write.")
    if isinstance(net, GaussianNetwork):
        choice("the format of a Gaussian network", format, ["json"])
        text = gaussian_json.render(net)
    else:
        text = _WRITERS[choice("the format of a discrete network", format, _WRITERS)](net)
    contents = text.encode()
    write_whole(path, gzip.compress(contents, 6, mtime=0) if name.endswith(".gz") else contents)


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"path must name a file, and is a {type(path).__name__}.")
    return Path(path)


def _contents(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            contents = _read_limited(stream)
    except OSError as error:
        raise FileAccessError(f"Cannot read {path}: {error.strerror}.") from error
    if contents.startswith(_GZIP_MAGIC) and len(contents) <= _MAX_BYTES:
        try:
            contents = _read_limited(gzip.GzipFile(fileobj=io.BytesIO(contents)))
        except (OSError, EOFError, zlib.error) as error:
            raise FileFormatError(f"{path}: the gzip data is damaged: {error}.") from None
    if len(contents) > _MAX_BYTES:
        raise FileFormatError(f"{path}: its text is past the limit of {_MAX_BYTES >> 20} MiB.")
    return contents


def _read_limited(stream: io.BufferedIOBase) -> bytes:
    contents = io.BytesIO()
    while contents.tell() <= _MAX_BYTES and (piece := stream.read(1 << 20)):
        contents.write(piece)
    return contents.getvalue()


def _decode(contents: bytes) -> str:
    """Text that is not UTF-8 is in the encoding that its XML declares, or else in Latin-1."""
    if b"\0" in contents[:64]:
        raise broken(1, "this is UTF-16 or a binary file; save it as UTF-8 text.")
    try:
        text = contents.decode("utf-8-sig")
    except UnicodeDecodeError:
        declared = _DECLARED_ENCODING.match(contents)
        try:
            text = contents.decode(declared[1].decode() if declared else "latin-1")
        except (LookupError, ValueError) as error:
            raise broken(1, f"the text is not in the encoding that it declares: {error}") from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _parse(text: str) -> Network | GaussianNetwork:
    start = text.lstrip()[:30]
    if start.startswith("<"):
        root = parse_xml(text)
        if root.tag not in ("bif", "smile"):
            raise broken(root.line, f"expected <BIF> or <smile> but found <{root.tag}>.")
        return xmlbif.parse(root) if root.tag == "bif" else xdsl.parse(root)
    for opening, parse in _OPENINGS:
        if re.match(opening, start):
            return parse(text)
    line = text.count("\n", 0, text.find(start)) + 1
    found = f"it starts with {start.splitlines()[0]!r}" if start else "it is empty"
    raise broken(line, f"this is no BIF, XMLBIF, NET, XDSL, UAI or JSON network: {found}.")
