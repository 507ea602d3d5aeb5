"""What the CPU can run."""

cdef extern from "core/cpu.h":
    int fi_usable_targets()


def usable_target_count():
    return fi_usable_targets()
