// Matrix products on row-major operands, without packing: a block of rows is already in the cache.
#include <limits.h>

#include "engine/handlers.h"

#define BLAS_FROM 128 // Where both kept sizes reach this, packing pays.

// Of a pair of vectors, the lanes without and with the bit `distance`, interleaved.
#define LOW_LANE(lane, distance) ((lane) & (distance) ? LANES64 + (lane) - (distance) : (lane))
#define HIGH_LANE(lane, distance) (LOW_LANE(lane, distance) + (distance))
#define FOLD_PAIRS(sums, distance)                                                                 \
    FI_UNROLL for (int k = 0; k < LANES64; k += 2 * distance) sums[k] =                            \
        FI_SHUFFLE(vi64, sums[k], sums[k + distance], FI_LANE_LIST(LANES64, LOW_LANE, distance)) + \
        FI_SHUFFLE(vi64, sums[k], sums[k + distance], FI_LANE_LIST(LANES64, HIGH_LANE, distance))

// Lane k of the result is the sum of the lanes of sums[k].
FI_INLINE vf64 sum_each(vf64 sums[LANES64]) {
    FOLD_PAIRS(sums, 1);
#if LANES64 > 2
    FOLD_PAIRS(sums, 2);
#endif
#if LANES64 > 4
    FOLD_PAIRS(sums, 4);
#endif
    return sums[0];
}

// The dot products of `x` with `count` rows, the last of which fills any lanes left over.
FI_INLINE vf64 dot_rows(const double *matrix, ptrdiff_t count, const double *x, ptrdiff_t width) {
    const ptrdiff_t whole = width - width % LANES64, tail = width - whole;
    const double *row[LANES64];
    vf64 sums[LANES64];
    FI_UNROLL for (int k = 0; k < LANES64; k++) {
        row[k] = matrix + (k < count ? k : count - 1) * width;
        sums[k] =
            tail ? vload_first(row[k] + whole, tail) * vload_first(x + whole, tail) : vsplat(0);
    }
    for (ptrdiff_t j = 0; j < whole; j += LANES64)
        FI_UNROLL for (int k = 0; k < LANES64; k++) sums[k] =
            vfma(vload(row[k] + j), vload(x + j), sums[k]);
    return sum_each(sums);
}

HANDLER(matrix_times_vector) {
    double *out = OPERAND(0);
    const double *matrix = OPERAND(1), *x = OPERAND(2);
    const ptrdiff_t count = step->sizes[0] * rows, width = step->sizes[1];
    ptrdiff_t i = 0;
    for (; i + LANES64 <= count; i += LANES64)
        vstore(out + i, dot_rows(matrix + i * width, LANES64, x, width));
    if (i < count)
        vstore_first(out + i, count - i, dot_rows(matrix + i * width, count - i, x, width));
    return step + 1;
}

// C (height, width) = or += A (height, depth) B (depth, width), with any strides for A.
typedef struct {
    double *c;
    const double *a, *b;
    ptrdiff_t height, depth, width, a_row_stride, a_depth_stride;
    bool accumulate;
} product;

#define MOST_VECTORS 8

// The tile of C at (i, j) that has `height` rows of `vectors` vectors, the last with `tail` lanes.
// With few accumulators, `ways` sets of them take turns so that no sum waits on the one before.
FI_INLINE void tile(const product *p, ptrdiff_t i, ptrdiff_t j, int height, int vectors, int ways,
                    ptrdiff_t tail) {
    const ptrdiff_t depth = p->depth, width = p->width, a_step = p->a_depth_stride;
    const ptrdiff_t used = p->height - i < height ? p->height - i : height;
    const double *a[4], *b = p->b + j;
    vf64 sums[4][MOST_VECTORS];
    FI_UNROLL for (int r = 0; r < height * ways; r++) {
        a[r] = p->a + (i + (r < used ? r : used - 1)) * p->a_row_stride;
        FI_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = vsplat(0);
    }
#define ADD_TERM(k, way)                                                                           \
    FI_UNROLL for (int v = 0; v < vectors; v++) {                                                  \
        const double *from = b + (k) * width + v * LANES64;                                        \
        const vf64 x = v == vectors - 1 && tail < LANES64 ? vload_first(from, tail) : vload(from); \
        FI_UNROLL for (int r = 0; r < height; r++) sums[r + (way)][v] =                            \
            vfma(vsplat(a[r][(k) * a_step]), x, sums[r + (way)][v]);                               \
    }
    ptrdiff_t k = 0;
    for (; k + ways <= depth; k += ways)
        FI_UNROLL for (int way = 0; way < ways; way++) { ADD_TERM(k + way, way) }
    for (; k < depth; k++)
        ADD_TERM(k, 0)
#undef ADD_TERM
    FI_UNROLL for (int r = 0; r < height; r++) {
        FI_UNROLL for (int v = 0; v < vectors; v++) {
            if (r >= used)
                continue;
            double *to = p->c + (i + r) * width + j + v * LANES64;
            vf64 sum = sums[r][v];
            FI_UNROLL for (int way = 1; way < ways; way++) sum += sums[way][v];
            if (v == vectors - 1 && tail < LANES64)
                vstore_first(to, tail, p->accumulate ? sum + vload_first(to, tail) : sum);
            else
                vstore(to, p->accumulate ? sum + vload(to) : sum);
        }
    }
}

#define TILE_CASE(height, vectors, ways)                                                           \
    case vectors:                                                                                  \
        if (tail == LANES64)                                                                       \
            tile(p, i, j, height, vectors, ways, LANES64);                                         \
        else if (tail < LANES64)                                                                   \
            tile(p, i, j, height, vectors, ways, tail);                                            \
        break

// Covers the columns from j up to `end`, or the first few of them, and returns the next.
FI_INLINE ptrdiff_t next_tile(const product *p, ptrdiff_t i, ptrdiff_t j, ptrdiff_t end,
                              bool one_row) {
    const ptrdiff_t left = (end - j + LANES64 - 1) / LANES64;
    const ptrdiff_t most = one_row     ? MOST_VECTORS
                           : left == 4 ? 2
                                       : 3,
                    vectors = left < most ? left : most;
    const ptrdiff_t beyond = j + vectors * LANES64 - p->width,
                    tail = beyond > 0 ? LANES64 - beyond : LANES64;
    if (one_row) {
        switch (vectors) {
            TILE_CASE(1, 1, 4);
            TILE_CASE(1, 2, 4);
            TILE_CASE(1, 3, 2);
            TILE_CASE(1, 4, 2);
            TILE_CASE(1, 5, 1);
            TILE_CASE(1, 6, 1);
            TILE_CASE(1, 7, 1);
            TILE_CASE(1, 8, 1);
        }
    } else {
        switch (vectors) {
            TILE_CASE(4, 1, 1);
            TILE_CASE(4, 2, 1);
            TILE_CASE(4, 3, 1);
        }
    }
    return j + vectors * LANES64;
}

static void multiply_row(const product *p) {
    for (ptrdiff_t j = 0; j < p->width;)
        j = next_tile(p, 0, j, p->width, true);
}

// With `lower_only`, tiles above the diagonal are left as they are.
static void multiply(const product *p, bool lower_only, const fi_lapack *lapack) {
    const bool by_rows = p->a_depth_stride == 1;
    if (lapack && p->width >= BLAS_FROM && (by_rows ? p->depth : p->height) >= BLAS_FROM &&
        p->height * p->depth > 0 && (p->height | p->depth | p->width) < INT_MAX) {
        int height = p->height, depth = p->depth, width = p->width;
        double one = 1, keep = p->accumulate;
        lapack->dgemm("N", by_rows ? "N" : "T", &width, &height, &depth, &one, p->b, &width, p->a,
                      by_rows ? &depth : &height, &keep, p->c, &width);
        return;
    }
    for (ptrdiff_t i = 0; i < p->height; i += 4) {
        const ptrdiff_t end = lower_only && i + 4 < p->width ? i + 4 : p->width;
        for (ptrdiff_t j = 0; j < end;)
            j = next_tile(p, i, j, end, false);
    }
}

// Sizes: (m, k, n) for (m, k) times (k, n).
HANDLER(matrix_times_matrix) {
    const ptrdiff_t *sizes = step->sizes;
    const product p = {OPERAND(0), OPERAND(1), OPERAND(2), sizes[0] * rows, sizes[1], sizes[2],
                       sizes[1],   1,          false};
    multiply(&p, false, step->machine->lapack);
    return step + 1;
}

static fi_handler choose_product(const fi_step *step) {
    return step->sizes[2] == 1 ? matrix_times_vector : matrix_times_matrix;
}

// Sizes: (k, m, n, whether to accumulate, whether only the lower triangle is wanted), for the
// transpose of (k, m) times (k, n).
HANDLER(contract) {
    const ptrdiff_t depth = step->sizes[0] * rows, m = step->sizes[1], n = step->sizes[2];
    const bool accumulate = step->sizes[3];
    if (n == 1)
        multiply_row(&(product){OPERAND(0), OPERAND(2), OPERAND(1), 1, depth, m, 0, 1, accumulate});
    else if (m == 1)
        multiply_row(&(product){OPERAND(0), OPERAND(1), OPERAND(2), 1, depth, n, 0, 1, accumulate});
    else
        multiply(&(product){OPERAND(0), OPERAND(1), OPERAND(2), m, depth, n, 1, m, accumulate},
                 step->sizes[4], step->machine->lapack);
    return step + 1;
}

ALWAYS(contract)

const fi_opcode FI_TARGETED(fi_product_opcodes)[] = {
    {"product", 3, {"r02", "r01", "12"}, choose_product},
    {"contract", 5, {"12", "r01", "r02"}, choose_contract},
    {0},
};
