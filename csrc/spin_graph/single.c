// The graph kernels in float32.
#define FI_REAL_BITS 32
#include "spin_graph/sites.h"

#include "spin_graph/replicas.h"
