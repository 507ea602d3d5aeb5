"""Optional dependencies."""

import importlib
from typing import Any

from fastinfer.errors import MissingExtraError


def require(module: str, purpose: str) -> Any:
    """Import an optional module, or say what to install for `purpose`."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise MissingExtraError(f"{purpose} needs {package}: pip install {package}") from None
