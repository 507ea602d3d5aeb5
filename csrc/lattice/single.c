// The lattice kernels in float32.
#define FI_REAL_BITS 32
#include "lattice/stencil.h"

#include "lattice/measure.h"
#include "lattice/pack.h"
#include "lattice/relax.h"
#include "lattice/sample.h"
