// What a long kernel shares with the thread that waits for it. Poll at least every 20 ms.
#ifndef FI_CONTROL_H
#define FI_CONTROL_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int stop;
    int64_t done;
} fi_control;

static inline bool fi_stopped(const fi_control *control) {
    return __atomic_load_n(&control->stop, __ATOMIC_RELAXED);
}

static inline void fi_stop(fi_control *control) {
    __atomic_store_n(&control->stop, 1, __ATOMIC_RELAXED);
}

// Counts finished steps for the progress bar, and returns the new total.
static inline int64_t fi_advance(fi_control *control, int64_t steps) {
    return __atomic_add_fetch(&control->done, steps, __ATOMIC_RELAXED);
}

#endif
