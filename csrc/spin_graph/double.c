// The graph kernels in float64.
#define FI_REAL_BITS 64
#include "spin_graph/sites.h"

#include "spin_graph/replicas.h"
