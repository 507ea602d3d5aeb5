"""``fastinfer info``: what to quote in a bug report or beside a benchmark."""

import argparse
import platform
from importlib.metadata import version

import fastinfer
from fastinfer._kernels import TARGET, TARGETS
from fastinfer._kernels.runner import thread_count


def configure(parser: argparse.ArgumentParser) -> None:
    """The command takes no arguments."""


def run(arguments: argparse.Namespace) -> int:
    """Print the versions, the targets and the default number of threads."""
    facts = {
        "fastinfer": fastinfer.__version__,
        "target": TARGET,
        "available": ", ".join((*TARGETS, "reference")),
        "threads": thread_count(None),
        "python": platform.python_version(),
        "numpy": version("numpy"),
        "scipy": version("scipy"),
        "platform": platform.platform(),
    }
    for name, value in facts.items():
        print(f"{name:<10} {value}")
    return 0
