// The lattice kernels in float64.
#define FI_REAL_BITS 64
#include "lattice/stencil.h"

#include "lattice/measure.h"
#include "lattice/pack.h"
#include "lattice/relax.h"
#include "lattice/sample.h"
