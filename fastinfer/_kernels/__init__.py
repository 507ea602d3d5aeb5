"""The compiled kernels, and the choice of instruction set.

Import a family, not its names: ``from fastinfer._kernels import engine``. That gives the compiled
module, or its numpy twin when FASTINFER_TARGET=reference.
"""

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

from fastinfer.errors import InputError

try:
    from fastinfer._kernels.cpu import usable_target_count
except ModuleNotFoundError:
    raise ImportError(
        "fastinfer's kernels are not built. In the checkout, run `make build`, or install it "
        "into your own environment with `pip install .` and import it from another folder."
    ) from None

TARGETS = ("baseline", "avx2", "avx512")[: usable_target_count()]
TARGET = os.environ.get("FASTINFER_TARGET") or TARGETS[-1]

if TARGET not in (*TARGETS, "reference"):
    raise InputError(
        f"FASTINFER_TARGET is {TARGET!r}, but this CPU offers {', '.join(TARGETS)} and reference."
    )

if TARGET == "reference" and not TYPE_CHECKING:

    def __getattr__(family):
        twin = f"fastinfer.reference.{family}"
        if family.startswith("_") or importlib.util.find_spec(twin) is None:
            raise AttributeError(family)
        return importlib.import_module(twin)
