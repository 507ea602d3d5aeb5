// Poisson, binomial and categorical variates. Small means invert the distribution function; large
// ones use Hörmann's transformed rejection (1993: PTRS for Poisson, BTRS for binomial).
#include "simd/gamma.h"
#include "variates/rejection.h"

#define REJECTION_FROM 24.0
// Below REJECTION_FROM, larger counts are rarer than any uniform.
#define LONGEST_SEARCH 80
#define GUIDE_CELLS 2048

#define FOUR_AFTER(k) 1.0 / (k + 1), 1.0 / (k + 2), 1.0 / (k + 3), 1.0 / (k + 4)
#define SIXTEEN_AFTER(k) FOUR_AFTER(k), FOUR_AFTER(k + 4), FOUR_AFTER(k + 8), FOUR_AFTER(k + 12)
static const double RECIPROCALS[LONGEST_SEARCH] = {
    SIXTEEN_AFTER(0), SIXTEEN_AFTER(16), SIXTEEN_AFTER(32), SIXTEEN_AFTER(48), SIXTEEN_AFTER(64)};

FI_INLINE vf64 lesser_chance(vf64 p) { return vmin(p, 1 - p); }

// Both laws have P(k) = P(k - 1) (growth / k - decay); `mass` starts as P(0).
typedef struct {
    vf64 mass, growth, decay;
} ladder;

FI_INLINE ladder ladder_at(fi_count_law law, const block *b, size_t at) {
    vf64 first = vload(b->first + at), p = lesser_chance(vload(b->second + at)), odds = p / (1 - p);
    if (law == FI_POISSON)
        return (ladder){vexp(-first), first, vsplat(0)};
    return (ladder){vexp(first * vlog1p_ordinary(-p)), (first + 1) * odds, odds};
}

FI_INLINE vf64 climbed(fi_count_law law, ladder l, int k) {
    vf64 inverse = vsplat(RECIPROCALS[k - 1]);
    return l.mass * (law == FI_POISSON ? l.growth * inverse : vfma(l.growth, inverse, -l.decay));
}

// Subtracts masses from a uniform until none of it is left, in two vectors side by side. Looking
// only after every fourth step saves more in branches than it wastes in steps.
FI_INLINE void draw_by_search(fi_count_law law, fi_lanes *lanes, const block *b, double *out) {
    ladder ladders[BLOCK / LANES64];
    fi_lanes_uniform(lanes, out, padded(b->count));
    EACH_VECTOR(at, b->count) ladders[at / LANES64] = ladder_at(law, b, at);
    for (size_t at = 0; at < padded(b->count); at += 2 * LANES64) {
        ladder l[2] = {ladders[at / LANES64], ladders[at / LANES64 + 1]};
        vf64 left[2] = {vload(out + at), vload(out + at + LANES64)};
        vi64 steps[2] = {(vi64)vsplat(0x1p52), (vi64)vsplat(0x1p52)};
        for (int k = 1; k <= LONGEST_SEARCH && vany(vmax(left[0], left[1]) > 0); k += 4)
            FI_UNROLL for (int turn = 0; turn < 8; turn++) {
                int v = turn % 2;
                left[v] -= l[v].mass;
                l[v].mass = climbed(law, l[v], k + turn / 2);
                steps[v] -= left[v] > 0;
            }
        FI_UNROLL for (int v = 0; v < 2; v++) {
            vf64 k = (vf64)steps[v] - 0x1p52, trials = vload(b->first + at + v * LANES64);
            vstore(out + at + v * LANES64, law == FI_POISSON ? k : vmin(k, trials));
        }
    }
}

// The same inversion for parameters that do not vary: a guide table (Chen and Asau, 1974) says
// where in the distribution function each search may start.
typedef struct {
    double levels[LONGEST_SEARCH + 1];
    uint8_t guide[GUIDE_CELLS];
} table;

static void tabulate(fi_count_law law, const block *b, table *t) {
    ladder l = ladder_at(law, b, 0);
    int last =
        law == FI_BINOMIAL && b->first[0] < LONGEST_SEARCH ? (int)b->first[0] : LONGEST_SEARCH;
    double level = 0;
    int k = 0;
    for (; k < last; l.mass = climbed(law, l, ++k))
        t->levels[k] = level += l.mass[0];
    t->levels[k] = INFINITY;
    for (int cell = k = 0; cell < GUIDE_CELLS; t->guide[cell++] = (uint8_t)k)
        while (t->levels[k] * GUIDE_CELLS < cell)
            k++;
}

static void draw_by_table(const table *t, fi_lanes *lanes, size_t count, int64_t *out) {
    column uniforms;
    fi_lanes_uniform(lanes, uniforms, padded(count));
    for (size_t at = 0; at < count; at++) {
        int64_t k = t->guide[(int)(uniforms[at] * GUIDE_CELLS)];
        while (__builtin_expect(t->levels[k] < uniforms[at], 0))
            k++;
        out[at] = k;
    }
}

// log(sqrt(2 pi mean) Poisson(k; mean)) for k >= 0, without the cancellation of
// k log(mean) - mean - log(k!), which would swamp it for a large mean.
FI_INLINE vf64 scaled_log_poisson(vf64 k, vf64 mean) {
    vf64 x = vselect(k < 0, mean, k + 1), excess = x - mean, stirling = vstirling_error(1 / x);
    if (vany(x < FI_STIRLING_FROM)) {
        vf64 leading = (x - 0.5) * vlog(x) - x + FI_HALF_LOG_2PI;
        stirling = vselect(x < FI_STIRLING_FROM, vlgamma_positive(x) - leading, stirling);
    }
    return vfma(0.5 - x, vlog1p(excess * (1 / mean)), excess) - stirling;
}

// The proposal is floor(centre + (2 a / margin + b) u), for u in (-1/2, 1/2) and margin = 1/2 -
// |u|.
typedef struct {
    vf64 a, b, centre, squeeze, height;
} hat;

FI_INLINE vf64 vfloor(vf64 x) {
    vf64 nearest = vround(x);
    return nearest - vselect(nearest > x, vsplat(1), vsplat(0));
}

FI_INLINE vf64 propose_under(hat h, trial t, vi64 *doubtful) {
    vf64 u = t.source - 0.5, margin = 0.5 - vabs(u);
    *doubtful = (margin < 0.07) | (t.judge > h.squeeze);
    return vfloor((2 * h.a / margin + h.b) * u + h.centre);
}

FI_INLINE vi64 falls_above(hat h, trial t, vf64 log_density) {
    vf64 margin = 0.5 - vabs(t.source - 0.5), square = margin * margin;
    return t.judge * h.height * square > vexp(log_density) * vfma(h.b, square, h.a);
}

FI_INLINE hat poisson_hat(vf64 rate) {
    vf64 sd = vsqrt(rate), b = 0.931 + 2.53 * sd;
    return (hat){-0.059 + 0.02483 * b, b, rate + 0.43, 0.9277 - 3.6224 / (b - 2),
                 (1.1239 + 1.1328 / (b - 3.4)) * sd * 2.5066282746310002};
}

FI_INLINE vf64 propose_poisson(trial t, vi64 *doubtful) {
    return propose_under(poisson_hat(t.first), t, doubtful);
}

FI_INLINE vi64 rejects_poisson(trial t, vf64 k) {
    return (k < 0) | falls_above(poisson_hat(t.first), t, scaled_log_poisson(k, t.first));
}

FI_INLINE hat binomial_hat(vf64 n, vf64 p) {
    vf64 sd = vsqrt(n * p * (1 - p)), b = 1.15 + 2.53 * sd;
    return (hat){-0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5, 0.92 - 4.2 / b,
                 (2.83 + 5.1 / b) * sd};
}

// Up to a constant: successes and failures are Poisson, given their sum.
FI_INLINE vf64 log_binomial(vf64 k, vf64 n, vf64 p) {
    return scaled_log_poisson(k, n * p) + scaled_log_poisson(n - k, n * (1 - p));
}

FI_INLINE vf64 propose_binomial(trial t, vi64 *doubtful) {
    return propose_under(binomial_hat(t.first, lesser_chance(t.second)), t, doubtful);
}

FI_INLINE vi64 rejects_binomial(trial t, vf64 k) {
    vf64 n = t.first, p = lesser_chance(t.second);
    vf64 log_ratio = log_binomial(k, n, p) - log_binomial(vfloor((n + 1) * p), n, p);
    return (k < 0) | (k > n) | falls_above(binomial_hat(n, p), t, log_ratio);
}

static void draw_alike(fi_count_law law, bool small, fi_lanes *lanes, const block *b, double *out) {
    if (small && law == FI_POISSON)
        draw_by_search(FI_POISSON, lanes, b, out);
    else if (small)
        draw_by_search(FI_BINOMIAL, lanes, b, out);
    else if (law == FI_POISSON)
        draw_by_rejection((rejection_method){fi_lanes_uniform, propose_poisson, rejects_poisson},
                          lanes, b, out);
    else
        draw_by_rejection((rejection_method){fi_lanes_uniform, propose_binomial, rejects_binomial},
                          lanes, b, out);
}

FI_INLINE vi64 has_small_mean(fi_count_law law, const block *b, size_t at) {
    vf64 share = law == FI_POISSON ? vsplat(1) : lesser_chance(vload(b->second + at));
    return vload(b->first + at) * share < REJECTION_FROM;
}

// Draws those with small means, then the rest. A binomial counts its rarer outcome.
static void draw_block(fi_count_law law, fi_lanes *lanes, const block *b, double *out) {
    vi64 masks[BLOCK / LANES64], any_small = {0}, all_small = ~any_small;
    EACH_VECTOR(at, b->varies ? b->count : 1) {
        masks[at / LANES64] = has_small_mean(law, b, at);
        any_small |= masks[at / LANES64];
        all_small &= masks[at / LANES64];
    }
    if (vall(all_small) || !vany(any_small)) {
        draw_alike(law, vany(any_small), lanes, b, out);
        return;
    }
    for (int small = 1; small >= 0; small--) {
        selection chosen;
        block part;
        column values;
        select_set(masks, b->count, &chosen);
        gather_block(b, &chosen, &part);
        draw_alike(law, small, lanes, &part, values);
        scatter(values, &chosen, out);
        EACH_VECTOR(at, b->count) masks[at / LANES64] = ~masks[at / LANES64];
    }
}

void FI_TARGETED(fi_draw_counts)(fi_count_law law, fi_lanes *lanes,
                                 const fi_parameter parameters[2], int64_t *out, size_t count) {
    block b;
    table t;
    column values;
    for (size_t start = 0; start < count; start += BLOCK) {
        load_block(&b, parameters, start, count);
        if (!b.varies && count >= BLOCK && vany(has_small_mean(law, &b, 0))) {
            if (start == 0)
                tabulate(law, &b, &t);
            draw_by_table(&t, lanes, b.count, out + start);
        } else {
            draw_block(law, lanes, &b, values);
            for (size_t at = 0; at < b.count; at++)
                out[start + at] = (int64_t)values[at];
        }
        bool may_flip = law == FI_BINOMIAL && (b.varies || b.second[0] > 0.5);
        for (size_t at = 0; may_flip && at < b.count; at++) {
            int64_t k = out[start + at], flip = b.second[at] > 0.5;
            out[start + at] = k + flip * ((int64_t)b.first[at] - 2 * k);
        }
    }
}

// The first position whose cumulative weight is above the target, by bisection without branches.
FI_INLINE int64_t first_above(const double *cumulative, size_t length, double target) {
    size_t low = 0;
    for (; length > 1; length -= length / 2)
        low += (cumulative[low + length / 2 - 1] <= target) * (length / 2);
    return (int64_t)low;
}

void FI_TARGETED(fi_draw_categories)(fi_lanes *lanes, const double *cumulative, size_t categories,
                                     const int64_t *rows, int64_t *out, size_t count) {
    column uniforms;
    for (size_t start = 0; start < count; start += BLOCK) {
        size_t length = count - start < BLOCK ? count - start : BLOCK;
        fi_lanes_uniform(lanes, uniforms, padded(length));
        for (size_t at = 0; at < length; at++) {
            const double *row = cumulative + (rows ? rows[start + at] * categories : 0);
            out[start + at] = first_above(row, categories, uniforms[at] * row[categories - 1]);
        }
    }
}
