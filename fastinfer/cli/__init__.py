"""The ``fastinfer`` command. Each subcommand is a module with `configure` and `run`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from fastinfer.errors import FastinferError

_COMMANDS = {
    "demo": "fit a small model three ways and denoise a picture",
    "denoise": "remove the noise from an image file",
    "query": "print the marginals of a Bayesian network",
    "info": "print the version and the instruction set in use",
}
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="fastinfer", description="Fast Bayesian inference.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # Only the chosen command pays for its imports.
            command = importlib.import_module(f"{__name__}.{name}")
            command.configure(subparser)
    arguments = parser.parse_args(words)
    try:
        return int(command.run(arguments))
    except FastinferError as error:
        print(f"fastinfer {words[0]}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
