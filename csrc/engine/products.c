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

#define TILE_ROWS 4
#define TILE_VECTORS 3 // With their 12 sums and one element of A, these fill 16 registers.
#define ROW_VECTORS 8

// A tile of C has `height` rows of `vectors` vectors. With few sums, `ways` sets of them take turns
// so that none waits on the one before. A last vector that would pass the end of the row is moved
// back to overlap its neighbour; only a `narrow` matrix, of less than one vector, needs masks.
typedef struct {
    int height, vectors, ways;
    bool narrow;
} tile_shape;

FI_INLINE void add_term(vf64 sums[][ROW_VECTORS], tile_shape shape, const double *const a[],
                        ptrdiff_t a_offset, const double *b, ptrdiff_t last, const product *p) {
    vf64 x[ROW_VECTORS];
    FI_UNROLL for (int v = 0; v < shape.vectors; v++) {
        const double *from = b + (v == shape.vectors - 1 ? last : v * LANES64);
        x[v] = shape.narrow ? vload_first(from, p->width) : vload(from);
    }
    FI_UNROLL for (int r = 0; r < shape.height; r++) {
        const vf64 factor = vsplat(a[r][a_offset]);
        FI_UNROLL for (int v = 0; v < shape.vectors; v++) sums[r][v] =
            vfma(factor, x[v], sums[r][v]);
    }
}

FI_INLINE void store_sum(const product *p, double *to, vf64 sum, ptrdiff_t overlap, bool narrow) {
    if (narrow)
        vstore_first(to, p->width, p->accumulate ? sum + vload_first(to, p->width) : sum);
    else if (p->accumulate)
        vstore(to, vload(to) + vselect(vfirst(overlap), vsplat(0), sum));
    else
        vstore(to, sum);
}

FI_INLINE void tile(const product *given, ptrdiff_t i, ptrdiff_t j, tile_shape shape) {
    const product p = *given;
    const int height = shape.height, vectors = shape.vectors, ways = shape.ways;
    const ptrdiff_t used = p.height - i < height ? p.height - i : height;
    const ptrdiff_t beyond = j + vectors * LANES64 - p.width;
    const ptrdiff_t overlap = beyond > 0 && !shape.narrow ? beyond : 0;
    const ptrdiff_t last = (vectors - 1) * LANES64 - overlap;
    const double *a[TILE_ROWS], *b = p.b + j;
    vf64 sums[TILE_ROWS][ROW_VECTORS];
    FI_UNROLL for (int r = 0; r < height * ways; r++) {
        a[r] = p.a + (i + (r < used ? r : used - 1)) * p.a_row_stride;
        FI_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = vsplat(0);
    }
    ptrdiff_t offset = 0;
    for (ptrdiff_t turns = p.depth / ways; turns; turns--) {
        FI_UNROLL for (int way = 0; way < ways; way++, offset += p.a_depth_stride, b += p.width)
            add_term(sums + way, shape, a, offset, b, last, &p);
        __asm__(""
                : "+r"(offset), "+r"(b)); // Or GCC derives more counters than there are registers.
    }
    for (ptrdiff_t left = p.depth % ways; left; left--, offset += p.a_depth_stride, b += p.width)
        add_term(sums, shape, a, offset, b, last, &p);

    FI_UNROLL for (int r = 0; r < height; r++) {
        FI_UNROLL for (int v = 0; v < vectors; v++) {
            vf64 sum = sums[r][v];
            FI_UNROLL for (int way = 1; way < ways; way++) sum += sums[way][v];
            const ptrdiff_t shift = v == vectors - 1 ? overlap : 0;
            if (r < used)
                store_sum(&p, p.c + (i + r) * p.width + j + v * LANES64 - shift, sum, shift,
                          shape.narrow);
        }
    }
}

// Each shape is a function of its own, so that its loop has all the registers.
#define DEFINE_TILE(name, ...)                                                                     \
    __attribute__((noinline)) static void name(const product *p, ptrdiff_t i, ptrdiff_t j) {       \
        tile(p, i, j, (tile_shape){__VA_ARGS__});                                                  \
    }
DEFINE_TILE(row_0, 1, 1, 4, true)
DEFINE_TILE(row_1, 1, 1, 4, false)
DEFINE_TILE(row_2, 1, 2, 4, false)
DEFINE_TILE(row_3, 1, 3, 2, false)
DEFINE_TILE(row_4, 1, 4, 2, false)
DEFINE_TILE(row_5, 1, 5, 1, false)
DEFINE_TILE(row_6, 1, 6, 1, false)
DEFINE_TILE(row_7, 1, 7, 1, false)
DEFINE_TILE(row_8, 1, 8, 1, false)
DEFINE_TILE(block_0, TILE_ROWS, 1, 1, true)
DEFINE_TILE(block_1, TILE_ROWS, 1, 1, false)
DEFINE_TILE(block_2, TILE_ROWS, 2, 1, false)
DEFINE_TILE(block_3, TILE_ROWS, 3, 1, false)

// Covers the columns of C up to `end`, in row i and, if there are more, the next three.
static void multiply_rows(const product *p, ptrdiff_t i, ptrdiff_t end) {
    typedef void (*tiler)(const product *, ptrdiff_t, ptrdiff_t);
    static const tiler rows[] = {row_0, row_1, row_2, row_3, row_4, row_5, row_6, row_7, row_8};
    static const tiler blocks[] = {block_0, block_1, block_2, block_3};
    const bool one_row = i == p->height - 1;
    const ptrdiff_t most = one_row ? ROW_VECTORS : TILE_VECTORS;
    for (ptrdiff_t j = 0, vectors; j < end; j += vectors * LANES64) {
        const ptrdiff_t left = (end - j + LANES64 - 1) / LANES64;
        vectors = left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
        (one_row ? rows : blocks)[p->width < LANES64 ? 0 : vectors](p, i, j);
    }
}

// With `lower_only`, tiles above the diagonal are left as they are.
static void multiply(const product *p, bool lower_only, const fi_lapack *lapack) {
    const bool by_rows = p->a_depth_stride == 1;
    if (lapack && p->height > 1 && p->width >= BLAS_FROM &&
        (by_rows ? p->depth : p->height) >= BLAS_FROM && p->depth > 0 &&
        (p->height | p->depth | p->width) < INT_MAX) {
        int height = p->height, depth = p->depth, width = p->width;
        double one = 1, keep = p->accumulate;
        lapack->dgemm("N", by_rows ? "N" : "T", &width, &height, &depth, &one, p->b, &width, p->a,
                      by_rows ? &depth : &height, &keep, p->c, &width);
        return;
    }
    for (ptrdiff_t i = 0; i < p->height; i += TILE_ROWS)
        multiply_rows(p, i, lower_only && i + TILE_ROWS < p->width ? i + TILE_ROWS : p->width);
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
    // A vector goes on the left, as the only row.
    const int left = n == 1 ? 2 : 1, right = 3 - left;
    const ptrdiff_t height = n == 1 ? 1 : m, width = n == 1 ? m : n;
    const product p = {OPERAND(0), OPERAND(left), OPERAND(right), height, depth, width,
                       1,          height,        step->sizes[3]};
    multiply(&p, step->sizes[4], step->machine->lapack);
    return step + 1;
}

ALWAYS(contract)

const fi_opcode FI_TARGETED(fi_product_opcodes)[] = {
    {"product", 3, {"r02", "r01", "12"}, choose_product},
    {"contract", 5, {"12", "r01", "r02"}, choose_contract},
    {0},
};
