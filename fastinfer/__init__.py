"""Fast approximate Bayesian inference that measures its own error.

The public names are listed in ``__init__.pyi``, and each is imported when first used.
"""

import lazy_loader

from fastinfer import _kernels as _kernels  # Fails at once, with advice, in an unbuilt checkout.

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
