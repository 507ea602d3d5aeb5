"""The stop flag and step counter that kernels share with the thread runner."""


cdef class Control:
    @property
    def stopped(self):
        return fi_stopped(&self.c)

    def stop(self):
        fi_stop(&self.c)

    def advance(self, int64_t steps):
        return fi_advance(&self.c, steps)
