// Uniform, normal, exponential, gamma and beta variates.
#include "variates/rejection.h"

// Keeps log(u) / shape finite. Such a gamma variate rounds to zero all the same.
#define LEAST_SHAPE 1e-300

// Marsaglia and Tsang (2000): d (1 + w)^3, with d = shape - 1/3 and w = z / sqrt(9 d), is accepted
// with probability exp(3 d r), where r = log(1 + w) - w + w^2 / 2 - w^3 / 3. A shape under 1 is
// raised by 1.
FI_INLINE vf64 gamma_offset(vf64 shape) { return vselect(shape < 1, shape + 1, shape) - 1.0 / 3; }

FI_INLINE vf64 gamma_step(trial t) { return t.source * vsqrt(1.0 / 9 / gamma_offset(t.first)); }

// The squeeze is r >= -w^4 / (4 min(1, 1 + w)), which is nearly tight.
FI_INLINE vf64 propose_gamma(trial t, vi64 *doubtful) {
    vf64 d = gamma_offset(t.first), w = gamma_step(t), root = 1 + w;
    *doubtful = (1 - t.judge) * vmin(vsplat(1), root) <= 0.75 * d * (w * w) * (w * w);
    return d * root * (root * root);
}

FI_INLINE vi64 rejects_gamma(trial t, vf64 proposal) {
    vf64 w = gamma_step(t);
    vf64 r = vfma(w * w, 0.5 - w * (1.0 / 3), vlog1p_ordinary(w) - w);
    return (proposal <= 0) | (t.judge > vexp(gamma_offset(t.first) * (3 * r)));
}

static void draw_log_factors(fi_lanes *lanes, const double *shapes, size_t count, double *out) {
    fi_lanes_uniform(lanes, out, padded(count));
    EACH_VECTOR(at, count) {
        vf64 inverse = 1 / vmax(vload(shapes + at), vsplat(LEAST_SHAPE));
        vstore(out + at, vlog_ordinary(vload(out + at)) * inverse);
    }
}

// Gamma variates of shape b->first are values * factors, where the factor is u^(1 / shape) for a
// shape under 1. Factors may underflow, so they can be had as logarithms. Returns false, and sets
// no factors, if no shape is under 1.
static bool draw_gamma(fi_lanes *lanes, const block *b, bool logarithms, double *values,
                       double *factors) {
    draw_by_rejection((rejection_method){fi_lanes_normal, propose_gamma, rejects_gamma}, lanes, b,
                      values);
    selection small;
    small.count = b->first[0] < 1 ? b->count : 0;
    if (b->varies) {
        vi64 masks[BLOCK / LANES64];
        EACH_VECTOR(at, b->count) masks[at / LANES64] = vload(b->first + at) < 1;
        select_set(masks, b->count, &small);
    }
    bool all = small.count == b->count;
    column shapes, packed;
    double *drawn = all ? factors : packed;
    if (!all)
        gather(b->first, &small, shapes);
    draw_log_factors(lanes, all ? b->first : shapes, small.count, drawn);
    EACH_VECTOR(at, logarithms ? 0 : small.count) vstore(drawn + at, vexp(vload(drawn + at)));
    if (small.count && !all) {
        EACH_VECTOR(at, b->count) vstore(factors + at, vsplat(logarithms ? 0 : 1));
        scatter(packed, &small, factors);
    }
    return small.count;
}

static void gamma_block(fi_lanes *lanes, const block *b, bool logarithm, double *out) {
    column factors;
    bool small = draw_gamma(lanes, b, logarithm, out, factors);
    EACH_VECTOR(at, b->count) {
        vf64 value = vload(out + at);
        if (logarithm)
            value = small ? vlog(value) + vload(factors + at) : vlog(value);
        else
            value = (small ? value * vload(factors + at) : value) * vload(b->second + at);
        vstore(out + at, value);
    }
}

// x / (x + y) for two gamma variates, with the larger of their factors divided out.
static void beta_block(fi_lanes *lanes, const block *b, double *out) {
    column others, x_factors, y_factors;
    block swapped;
    swapped.count = b->count;
    swapped.varies = b->varies;
    EACH_VECTOR(at, b->count) {
        vstore(swapped.first + at, vload(b->second + at));
        vstore(swapped.second + at, vload(b->first + at));
    }
    bool small_x = draw_gamma(lanes, b, true, out, x_factors);
    bool small_y = draw_gamma(lanes, &swapped, true, others, y_factors);
    EACH_VECTOR(at, b->count) {
        vf64 x = 0.5 * vload(out + at), y = 0.5 * vload(others + at);
        if (small_x || small_y) {
            vf64 lead = (small_x ? vload(x_factors + at) : vsplat(0)) -
                        (small_y ? vload(y_factors + at) : vsplat(0));
            vf64 lesser = vexp(-vabs(lead));
            x = vselect(lead < 0, x * lesser, x);
            y = vselect(lead < 0, y, y * lesser);
        }
        vstore(out + at, x / (x + y));
    }
}

static void transformed_block(fi_real_law law, fi_lanes *lanes, const block *b, double *out) {
    size_t count = b->count;
    (law == FI_NORMAL ? fi_lanes_normal : fi_lanes_uniform)(lanes, out, padded(count));
    EACH_VECTOR(at, count) {
        vf64 x = vload(out + at), first = vload(b->first + at), second = vload(b->second + at);
        if (law == FI_EXPONENTIAL)
            x = -second * vlog_ordinary(x);
        else
            x = first + x * (law == FI_NORMAL ? second : second - first);
        vstore(out + at, x);
    }
}

void FI_TARGETED(fi_draw_reals)(fi_real_law law, fi_lanes *lanes, const fi_parameter parameters[2],
                                double *out, size_t count) {
    block b;
    column last;
    for (size_t start = 0; start < count; start += BLOCK) {
        load_block(&b, parameters, start, count);
        double *values = b.count == BLOCK ? out + start : last;
        if (law == FI_BETA)
            beta_block(lanes, &b, values);
        else if (law == FI_GAMMA || law == FI_LOG_GAMMA)
            gamma_block(lanes, &b, law == FI_LOG_GAMMA, values);
        else
            transformed_block(law, lanes, &b, values);
        if (values == last)
            memcpy(out + start, last, b.count * sizeof *out);
    }
}
