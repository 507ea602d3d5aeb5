"""The short name under which users import the distributions."""

from fastinfer.distributions import *  # noqa: F403
from fastinfer.distributions import __all__ as __all__
