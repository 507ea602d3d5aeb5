// The one loop of exact inference: multiply two tensors and sum some axes out.
//
// The innermost axes form a block that vectors run along. The next axes are tabulated as lists of
// offsets, those of the result apart from those summed, so that sums stay in registers. An
// odometer turns the rest.
#include "simd/math.h"
#include "state.h"

enum { MAX_BLOCK = 1024, MAX_LIST = 256, UNROLLED = 4 };

// How a tensor's entries lie along the block.
typedef enum { CONTIGUOUS, CONSTANT, SCATTERED } access;

typedef struct {
    int64_t length, result_count, term_count;
    access accesses[3];
    bool overwrites; // each entry of the result is finished in one go
    int32_t block[3][MAX_BLOCK];
    int64_t results[3][MAX_LIST], terms[3][MAX_LIST];
} tiling;

static bool same_tensors(const axis *a, const axis *b) {
    return !a->stride[OUT] == !b->stride[OUT] && !a->stride[LEFT] == !b->stride[LEFT] &&
           !a->stride[RIGHT] == !b->stride[RIGHT];
}

// Returns the number of axes in the block: a run that needs no gathering if it is long enough.
static int choose_block(const axis *axes, int count, tiling *t) {
    int taken = 0, present[3] = {0};
    bool uniform = true;
    for (t->length = 1; taken < count && t->length * axes[taken].size <= MAX_BLOCK; taken++) {
        bool stays_uniform = uniform && same_tensors(axes, axes + taken);
        if (t->length >= (stays_uniform ? 256 : uniform ? 12 : 48))
            break;
        uniform = stays_uniform;
        t->length *= axes[taken].size;
        FI_UNROLL for (int k = 0; k < 3; k++) present[k] += axes[taken].stride[k] != 0;
    }
    for (int k = 0; k < 3; k++)
        t->accesses[k] = !present[k] ? CONSTANT : present[k] == taken ? CONTIGUOUS : SCATTERED;
    return taken;
}

static void index_block(const axis *axes, int taken, int k, tiling *t) {
    int64_t length = 1;
    memset(t->block[k], 0, LANES64 * sizeof(int32_t));
    for (int i = 0; i < taken; length *= axes[i++].size)
        EXTEND_OFFSETS(t->block[k], length, axes[i].size, axes[i].stride[k]);
    t->accesses[k] = SCATTERED;
}

// Moves axes into the lists while they fit. Returns how many are left, at the front of `axes`.
static int tabulate(axis *axes, int taken, int count, tiling *t) {
    int rest = 0;
    t->result_count = t->term_count = 1;
    FI_UNROLL for (int k = 0; k < 3; k++) t->results[k][0] = t->terms[k][0] = 0;
    for (int i = taken; i < count; i++) {
        bool summed = !axes[i].stride[OUT];
        int64_t *length = summed ? &t->term_count : &t->result_count;
        int64_t (*lists)[MAX_LIST] = summed ? t->terms : t->results;
        if (*length * axes[i].size > (*length == 1 ? MAX_LIST : 32)) {
            t->overwrites &= !summed;
            axes[rest++] = axes[i];
            continue;
        }
        for (int64_t n = *length, entry = n, end = n * axes[i].size; entry < end; entry++)
            FI_UNROLL for (int k = 0; k < 3; k++) lists[k][entry] =
                lists[k][entry - n] + axes[i].stride[k];
        *length *= axes[i].size;
    }
    return rest;
}

FI_INLINE vf64 fetch(access kind, const double *from, const int32_t *index, int64_t at) {
    if (kind != SCATTERED)
        return kind == CONTIGUOUS ? vload(from + at) : vsplat(*from);
    vf64 gathered = {0};
    FI_UNROLL for (int lane = 0; lane < LANES64; lane++) gathered[lane] = from[index[at + lane]];
    return gathered;
}

FI_INLINE void sum_products(access left_kind, access right_kind, int vectors, const tiling *t,
                            const double *left, const double *right, int64_t at, double *into) {
    vf64 sums[UNROLLED] = {0};
    for (int64_t term = 0; term < t->term_count; term++) {
        const double *a = left + t->terms[LEFT][term], *b = right + t->terms[RIGHT][term];
        FI_UNROLL for (int v = 0; v < vectors; v++) sums[v] =
            vfma(fetch(left_kind, a, t->block[LEFT], at + v * LANES64),
                 fetch(right_kind, b, t->block[RIGHT], at + v * LANES64), sums[v]);
    }
    FI_UNROLL for (int v = 0; v < vectors; v++) vstore(into + at + v * LANES64, sums[v]);
}

static inline vf64 log_term(const tiling *t, const double *left, const double *right, int64_t term,
                            int64_t at) {
    return fetch(t->accesses[LEFT], left + t->terms[LEFT][term], t->block[LEFT], at) +
           fetch(t->accesses[RIGHT], right + t->terms[RIGHT][term], t->block[RIGHT], at);
}

// The last vector of a block steps back over its neighbour, so that nothing is read past the end.
static inline int64_t vector_start(const tiling *t, int64_t at) {
    return at && at + LANES64 > t->length ? t->length - LANES64 : at;
}

static void reduce_logs(semiring ring, const tiling *t, const double *left, const double *right,
                        double *into) {
    for (int64_t next = 0; next < t->length; next += LANES64) {
        int64_t at = vector_start(t, next);
        vf64 result = vsplat(-INFINITY);
        for (int64_t term = 0; term < t->term_count; term++)
            result = vmax(result, log_term(t, left, right, term, at));
        if (ring == LOG_SUM && t->term_count > 1) {
            vf64 shift = vmax(result, vsplat(-1e300)), sum = {0};
            for (int64_t term = 0; term < t->term_count; term++)
                sum += vexp(log_term(t, left, right, term, at) - shift);
            result = shift + vlog(sum);
        }
        vstore(into + at, result);
    }
}

static double add_logs(semiring ring, double a, double b) {
    double high = a > b ? a : b, low = a > b ? b : a;
    return ring == MAX_SUM || low == -INFINITY ? high : high + log1p(exp(low - high));
}

static void add_block(semiring ring, const tiling *t, const double *block, double *out) {
    access kind = t->accesses[OUT];
    if (ring != SUM_PRODUCT) {
        for (int64_t i = 0; i < t->length; i++) {
            double *entry = out + (kind == SCATTERED ? t->block[OUT][i] : kind == CONSTANT ? 0 : i);
            *entry = add_logs(ring, *entry, block[i]);
        }
    } else if (kind == SCATTERED) {
        for (int64_t i = 0; i < t->length; i++)
            out[t->block[OUT][i]] += block[i];
    } else if (kind == CONTIGUOUS) {
        for (int64_t i = 0; i < t->length; i++)
            out[i] += block[i];
    } else {
        vf64 sum = {0};
        int64_t i = 0;
        for (; i + LANES64 <= t->length; i += LANES64)
            sum += vload(block + i);
        *out += vsum(sum + vload_first(block + i, t->length - i));
    }
}

FI_INLINE void run_tile(semiring ring, access left_kind, access right_kind, const tiling *t,
                        double *out, const double *left, const double *right) {
    double block[MAX_BLOCK];
    for (int64_t r = 0; r < t->result_count; r++) {
        const double *a = left + t->results[LEFT][r], *b = right + t->results[RIGHT][r];
        double *into = t->overwrites ? out + t->results[OUT][r] : block;
        if (ring == SUM_PRODUCT) {
            int64_t at = 0;
            for (; at + UNROLLED * LANES64 <= t->length; at += UNROLLED * LANES64)
                sum_products(left_kind, right_kind, UNROLLED, t, a, b, at, into);
            for (; at < t->length; at += LANES64)
                sum_products(left_kind, right_kind, 1, t, a, b, vector_start(t, at), into);
        } else {
            reduce_logs(ring, t, a, b, into);
        }
        if (!t->overwrites)
            add_block(ring, t, block, out + t->results[OUT][r]);
    }
}

#define TILE_CASE(left_kind, right_kind)                                                           \
    case 3 * left_kind + right_kind:                                                               \
        run_tile(SUM_PRODUCT, left_kind, right_kind, t, out, left, right);                         \
        break
#define TILE_CASES(left_kind)                                                                      \
    TILE_CASE(left_kind, CONTIGUOUS);                                                              \
    TILE_CASE(left_kind, CONSTANT);                                                                \
    TILE_CASE(left_kind, SCATTERED)

static void dispatch_tile(semiring ring, const tiling *t, double *out, const double *left,
                          const double *right) {
    switch (ring == SUM_PRODUCT ? (int)(3 * t->accesses[LEFT] + t->accesses[RIGHT]) : -1) {
        TILE_CASES(CONTIGUOUS);
        TILE_CASES(CONSTANT);
        TILE_CASES(SCATTERED);
    default:
        run_tile(ring, SCATTERED, SCATTERED, t, out, left, right);
    }
}

void FI_TARGETED(contract)(const propagation *p, view out, view left, view right) {
    axis axes[2 * MAX_AXES];
    tiling t;
    int count = merge_axes(p, (view[]){out, left, right}, axes), taken = 0;
    int64_t out_size = p->lanes;
    for (int i = 0; i < count; i++)
        out_size *= axes[i].stride[OUT] ? axes[i].size : 1;
    if (p->lanes > 1) {
        t.length = p->lanes;
        t.accesses[OUT] = t.accesses[LEFT] = t.accesses[RIGHT] = CONTIGUOUS;
    } else {
        taken = choose_block(axes, count, &t);
        for (int k = 0; k < 3; k++)
            if (t.accesses[k] == SCATTERED || (t.accesses[k] == CONTIGUOUS && t.length < LANES64))
                index_block(axes, taken, k, &t);
    }
    t.overwrites = t.accesses[OUT] == CONTIGUOUS;
    int rest = tabulate(axes, taken, count, &t);
    for (int64_t i = 0; !t.overwrites && i < out_size; i++)
        out.data[i] = p->ring == SUM_PRODUCT ? 0 : -INFINITY;

    int32_t digits[2 * MAX_AXES];
    int64_t at[3] = {0};
    for (int i = 0; i < rest; i++)
        digits[i] = 0;
    do
        dispatch_tile(p->ring, &t, out.data + at[OUT], left.data + at[LEFT],
                      right.data + at[RIGHT]);
    while (advance(axes, rest, digits, at) && !fi_stopped(p->control));
}
