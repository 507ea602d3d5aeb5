// What the files of instruction handlers share.
#ifndef FI_ENGINE_HANDLERS_H
#define FI_ENGINE_HANDLERS_H

#include "engine/program.h"
#include "simd/vector.h"

#define HANDLER(name)                                                                              \
    static const fi_step *name(const fi_step *step, ptrdiff_t start, ptrdiff_t rows)
#define OPERAND(position) (step->at[position] + start * step->advance[position])

// `extents` gives each operand's number of elements as a product: a digit stands for that size
// and r for the rows. `choose` picks the handler that suits a step, or null if none can run it.
typedef struct {
    const char *name;
    int size_count;
    const char *extents[FI_MOST_OPERANDS];
    fi_handler (*choose)(const fi_step *step);
} fi_opcode;

#define ALWAYS(handler)                                                                            \
    static fi_handler choose_##handler(const fi_step *step) {                                      \
        (void)step;                                                                                \
        return handler;                                                                            \
    }

// Each list ends with a null name.
extern const fi_opcode FI_TARGETED(fi_elementwise_opcodes)[], FI_TARGETED(fi_movement_opcodes)[],
    FI_TARGETED(fi_reduction_opcodes)[], FI_TARGETED(fi_product_opcodes)[],
    FI_TARGETED(fi_factorization_opcodes)[];

// The last few elements of an array, with the first repeated in the other lanes. Scalar loads
// follow scalar stores without a stall, and no lane holds a value that takes a slow path.
FI_INLINE vf64 load_tail(const double *from, ptrdiff_t count) {
    vf64 tail = vsplat(from[0]);
    FI_UNROLL for (int lane = 1; lane < LANES64 - 1; lane++) if (lane < count) tail[lane] =
        from[lane];
    return tail;
}

// NaN if either is.
FI_INLINE vf64 larger(vf64 a, vf64 b) { return vselect(a != a, a, vmax(a, b)); }

FI_INLINE void add_scaled(double *to, const double *from, double scale, ptrdiff_t count) {
    ptrdiff_t i = 0;
    for (; i + LANES64 <= count; i += LANES64)
        vstore(to + i, vfma(vsplat(scale), vload(from + i), vload(to + i)));
    for (; i < count; i++)
        to[i] = vfma(vsplat(scale), vsplat(from[i]), vsplat(to[i]))[0];
}

#endif
