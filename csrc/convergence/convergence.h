// Convergence diagnostics of Markov chains (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).
#ifndef FI_CONVERGENCE_H
#define FI_CONVERGENCE_H

#include <stddef.h>

#include "core/control.h"
#include "simd/dispatch.h"

typedef struct {
    double r_hat;
    double ess_bulk;
    double ess_tail;
    double mcse_mean;
    double mcse_sd;
} fi_diagnosis;

// Row-major values (chains, draws, columns), with at least 4 draws and under 2^32 in all.
typedef struct {
    const double *values;
    size_t chains, draws, columns;
} fi_traces;

// In doubles.
FI_KERNEL(size_t, fi_diagnose_workspace, (fi_traces traces));

// Diagnoses `count` columns from `first` on. One that is constant or not finite gives NaN.
FI_KERNEL(void, fi_diagnose,
          (fi_traces traces, size_t first, size_t count, fi_diagnosis *results, double *workspace,
           const fi_control *control));

#endif
