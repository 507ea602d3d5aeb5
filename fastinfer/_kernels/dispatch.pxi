# Included by every family's binding: points FI_CHOSEN at the active target.

cdef extern from "simd/dispatch.h":
    int fi_target

from fastinfer._kernels import TARGET as _TARGET, TARGETS as _TARGETS


def _use_target(name):
    global fi_target
    fi_target = _TARGETS.index(name)


_use_target(_TARGET if _TARGET in _TARGETS else "baseline")
