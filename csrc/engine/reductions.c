// Reductions along the middle axis of (outer, length, inner).
//
// A fourth size says whether to accumulate: the rows of a loop then lengthen the reduced axis and
// the result is added to. Otherwise they multiply `outer`.
#include <math.h>

#include "engine/handlers.h"
#include "simd/math.h"

// LOG1P sums log(1 + x) for x in [0, 1] with one logarithm in all: it keeps q = prod(1 + x) - 1,
// which stays accurate when it is tiny and cannot overflow in 1000 terms.
typedef enum { SUM, DOT, MAX, LOG1P } reduction;

FI_INLINE vf64 identity(reduction kind) { return vsplat(kind == MAX ? -INFINITY : 0.0); }

FI_INLINE vf64 merge(reduction kind, vf64 total, vf64 x) {
    return kind == MAX ? larger(total, x) : kind == LOG1P ? vfma(total, 1.0 + x, x) : total + x;
}

FI_INLINE vf64 absorb(reduction kind, vf64 total, vf64 a, vf64 b) {
    return kind == DOT ? vfma(a, b, total) : merge(kind, total, a);
}

FI_INLINE vf64 finish(reduction kind, vf64 total) { return kind == LOG1P ? vlog1p(total) : total; }

FI_INLINE double reduce_line(reduction kind, const double *a, const double *b, ptrdiff_t length) {
    vf64 total = identity(kind);
    ptrdiff_t i = 0;
    if (length >= 8 * LANES64) {
        vf64 totals[4] = {total, total, total, total};
        for (; i + 4 * LANES64 <= length; i += 4 * LANES64)
            FI_UNROLL for (int k = 0; k < 4; k++) totals[k] =
                absorb(kind, totals[k], vload(a + i + k * LANES64), vload(b + i + k * LANES64));
        total = merge(kind, merge(kind, totals[0], totals[1]), merge(kind, totals[2], totals[3]));
    }
    if (length >= LANES64) {
        for (; i + LANES64 <= length; i += LANES64)
            total = absorb(kind, total, vload(a + i), vload(b + i));
        FI_FOLD_LANES(vi64, LANES64, total, merge(kind, total, other));
    }
    for (; i < length; i++)
        total = absorb(kind, total, vsplat(a[i]), vsplat(b[i]));
    return finish(kind, total)[0];
}

// Reduces `vectors` vectors of neighbouring columns, or with 0 the last `count` columns.
FI_INLINE void reduce_columns(reduction kind, double *out, const double *a, const double *b,
                              ptrdiff_t length, ptrdiff_t inner, bool accumulate, int vectors,
                              ptrdiff_t count) {
    vf64 totals[4] = {identity(kind), identity(kind), identity(kind), identity(kind)};
    for (ptrdiff_t i = 0; i < length; i++, a += inner, b += inner) {
        if (!vectors)
            totals[0] = absorb(kind, totals[0], vload_first(a, count), vload_first(b, count));
        FI_UNROLL for (int k = 0; k < vectors; k++) totals[k] =
            absorb(kind, totals[k], vload(a + k * LANES64), vload(b + k * LANES64));
    }
    if (!vectors)
        vstore_first(out, count,
                     finish(kind, totals[0]) + (accumulate ? vload_first(out, count) : vsplat(0)));
    FI_UNROLL for (int k = 0; k < vectors; k++)
        vstore(out + k * LANES64,
               finish(kind, totals[k]) + (accumulate ? vload(out + k * LANES64) : vsplat(0)));
}

FI_INLINE const fi_step *reduce(reduction kind, const fi_step *step, ptrdiff_t start,
                                ptrdiff_t rows) {
    double *out = OPERAND(0);
    const double *a = OPERAND(1), *b = kind == DOT ? OPERAND(2) : a;
    const bool accumulate = step->sizes[3];
    const ptrdiff_t outer = step->sizes[0] * (accumulate ? 1 : rows), inner = step->sizes[2];
    const ptrdiff_t length = step->sizes[1] * (accumulate ? rows : 1);
    for (ptrdiff_t o = 0; o < outer; o++, out += inner, a += length * inner, b += length * inner) {
        if (inner == 1) {
            *out = reduce_line(kind, a, b, length) + (accumulate ? *out : 0);
            continue;
        }
        ptrdiff_t j = 0;
        for (; j + 4 * LANES64 <= inner; j += 4 * LANES64)
            reduce_columns(kind, out + j, a + j, b + j, length, inner, accumulate, 4, 0);
        for (; j + LANES64 <= inner; j += LANES64)
            reduce_columns(kind, out + j, a + j, b + j, length, inner, accumulate, 1, 0);
        if (j < inner)
            reduce_columns(kind, out + j, a + j, b + j, length, inner, accumulate, 0, inner - j);
    }
    return step + 1;
}

// One result, outside a loop over rows, is the common case in small models.
#define DEFINE_REDUCTION(name, kind)                                                               \
    HANDLER(name) { return reduce(kind, step, start, rows); }                                      \
    HANDLER(name##_whole) {                                                                        \
        (void)rows;                                                                                \
        *OPERAND(0) = reduce_line(kind, OPERAND(1), OPERAND(kind == DOT ? 2 : 1), step->sizes[1]); \
        return step + 1;                                                                           \
    }                                                                                              \
    static fi_handler choose_##name(const fi_step *step) {                                         \
        const ptrdiff_t *sizes = step->sizes;                                                      \
        return sizes[0] == 1 && sizes[2] == 1 && !sizes[3] && !step->in_blocks ? name##_whole      \
                                                                               : name;             \
    }

DEFINE_REDUCTION(sum, SUM)
DEFINE_REDUCTION(dot, DOT)
DEFINE_REDUCTION(max, MAX)
DEFINE_REDUCTION(sum_log1p, LOG1P)

// Sizes: (outer, length, inner, whether to run backwards).
HANDLER(cumsum) {
    const ptrdiff_t length = step->sizes[1], inner = step->sizes[2];
    const ptrdiff_t stride = step->sizes[3] ? -inner : inner;
    for (ptrdiff_t o = 0; o < step->sizes[0] * rows && length; o++) {
        const ptrdiff_t first = (o * length + (step->sizes[3] ? length - 1 : 0)) * inner;
        double *restrict out = OPERAND(0) + first;
        const double *restrict in = OPERAND(1) + first;
        if (inner == 1) {
            double total = 0;
            for (ptrdiff_t i = 0; i < length; i++)
                out[i * stride] = total += in[i * stride];
            continue;
        }
        memcpy(out, in, inner * sizeof *out);
        for (ptrdiff_t i = 1; i < length; i++)
            for (ptrdiff_t j = 0; j < inner; j++)
                out[i * stride + j] = out[(i - 1) * stride + j] + in[i * stride + j];
    }
    return step + 1;
}

// A total order on positions: by value with NaN last, and then by position.
FI_INLINE bool comes_before(const double *values, double first, double second) {
    const double a = values[(ptrdiff_t)first], b = values[(ptrdiff_t)second];
    return a < b || (!(b < a) && ((a != a) == (b != b) ? first < second : b != b));
}

static void sift_down(double *heap, const double *values, ptrdiff_t root, ptrdiff_t count) {
    const double moving = heap[root];
    for (ptrdiff_t child; (child = 2 * root + 1) < count; root = child) {
        child += child + 1 < count && comes_before(values, heap[child], heap[child + 1]);
        if (!comes_before(values, moving, heap[child]))
            break;
        heap[root] = heap[child];
    }
    heap[root] = moving;
}

// Sizes: (lines, length). A heap sort, which needs no room beyond its result.
HANDLER(argsort) {
    const ptrdiff_t length = step->sizes[1];
    for (ptrdiff_t line = 0; line < step->sizes[0] * rows; line++) {
        double *order = OPERAND(0) + line * length;
        const double *values = OPERAND(1) + line * length;
        for (ptrdiff_t i = 0; i < length; i++)
            order[i] = (double)i;
        for (ptrdiff_t i = length / 2; i-- > 0;)
            sift_down(order, values, i, length);
        for (ptrdiff_t end = length - 1; end > 0; end--) {
            const double largest = order[0];
            order[0] = order[end];
            order[end] = largest;
            sift_down(order, values, 0, end);
        }
    }
    return step + 1;
}

ALWAYS(cumsum)
ALWAYS(argsort)

const fi_opcode FI_TARGETED(fi_reduction_opcodes)[] = {
    {"sum", 4, {"a02", "r012"}, choose_sum},
    {"dot", 4, {"a02", "r012", "r012"}, choose_dot},
    {"max", 4, {"a02", "r012"}, choose_max},
    {"sum_log1p", 4, {"a02", "r012"}, choose_sum_log1p},
    {"cumsum", 4, {"r012", "r012"}, choose_cumsum},
    {"argsort", 2, {"r01", "r01"}, choose_argsort},
    {0},
};
