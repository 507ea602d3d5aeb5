// Lets one source serve float32 and float64: define FI_REAL_BITS, then write `real` and r-names.
// It also holds the few functions that every spin kernel needs.
#ifndef FI_REAL_H
#define FI_REAL_H

#include "simd/dispatch.h"
#include "simd/random.h"

#if FI_REAL_BITS == 32
typedef float real;
typedef vf32 vreal;
typedef vi32 vmask;
typedef vu32 vbits;
#define LANES LANES32
#define FOR_REAL(name) name##f
#define REAL_LIMIT(name) FLT_##name
#define REAL_KERNEL(name) FI_TARGETED(name##_f32)
#else
typedef double real;
typedef vf64 vreal;
typedef vi64 vmask;
typedef vu64 vbits;
#define LANES LANES64
#define FOR_REAL(name) name
#define REAL_LIMIT(name) DBL_##name
#define REAL_KERNEL(name) FI_TARGETED(name##_f64)
#endif

#define rload FOR_REAL(vload)
#define rstore FOR_REAL(vstore)
#define rload_first FOR_REAL(vload_first)
#define rstore_first FOR_REAL(vstore_first)
#define rfirst FOR_REAL(vfirst)
#define rsplat FOR_REAL(vsplat)
#define rselect FOR_REAL(vselect)
#define rfma FOR_REAL(vfma)
#define rmin FOR_REAL(vmin)
#define rmax FOR_REAL(vmax)
#define rabs FOR_REAL(vabs)
#define rcopysign FOR_REAL(vcopysign)
#define rsum FOR_REAL(vsum)
#define rlargest FOR_REAL(vlargest)
#define rexp FOR_REAL(vexp)
#define rlog FOR_REAL(vlog_ordinary)

// `value` where the mask is set, else 0.
FI_INLINE vreal rwhere(vmask mask, vreal value) { return (vreal)(mask & (vmask)value); }

// Bit k is set where lane k of the mask is.
FI_INLINE uint32_t rmask_bits(vmask mask) {
#if defined(FI_AVX512) && FI_REAL_BITS == 32
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined(FI_AVX512)
    return _mm512_movepi64_mask((__m512i)mask);
#elif defined(FI_X86) && FI_REAL_BITS == 32
    return FI_X86(movemask_ps)((vreal)mask);
#elif defined(FI_X86)
    return FI_X86(movemask_pd)((vreal)mask);
#else
    uint32_t bits = 0;
    FI_UNROLL for (int lane = 0; lane < LANES; lane++) bits |= mask[lane] & 1 << lane;
    return bits;
#endif
}

// 2^t as scale 2^fraction, for |t| under 120.
typedef struct {
    vreal scale, fraction;
} split_power;

// 2^t as scale above / below.
typedef struct {
    vreal scale, above, below;
} power_of_two;

// Splits t = x factor.
FI_INLINE split_power rsplit(vreal x, vreal factor) {
    const vreal rounder = rsplat((real)1.5 / REAL_LIMIT(EPSILON) + (REAL_LIMIT(MAX_EXP) - 1));
    vreal rounded = rfma(x, factor, rounder);
    return (split_power){(vreal)((vbits)rounded << (REAL_LIMIT(MANT_DIG) - 1)),
                         rfma(x, factor, rounder - rounded)};
}

// 2^t as scale (even + fraction odd) / (even - fraction odd).
typedef struct {
    vreal scale, fraction, even, odd;
} pade_terms;

// The Pade approximant of exp, of order 3 or 6.
FI_INLINE pade_terms rpade_terms(split_power t) {
    const double c = FI_LN2, c2 = c * c;
    vreal f = t.fraction;
#if FI_REAL_BITS == 32
    // Both are linear in f^2, so one follows from the other.
    vreal even = rfma(f, f, rsplat(10 / c2)), odd = rfma(even, rsplat(c / 12), rsplat(50 / c / 12));
#else
    vreal z = f * f, even = rfma(z, rsplat(c / 42), rsplat(20 / c));
    even = rfma(z, rfma(z, even, rsplat(1800 / (c2 * c))), rsplat(15840 / (c2 * c2 * c)));
    vreal odd = rfma(z, z + 240 / c2, rsplat(7920 / (c2 * c2)));
#endif
    return (pade_terms){t.scale, f, even, odd};
}

// Leaves the division to the caller.
FI_INLINE power_of_two rpade_end(pade_terms t) {
    return (power_of_two){t.scale, rfma(t.fraction, t.odd, t.even),
                          rfma(-t.fraction, t.odd, t.even)};
}

FI_INLINE power_of_two rpade(split_power t) { return rpade_end(rpade_terms(t)); }

// tanh(beta x) in stages, which a hot loop can overlap. It takes fewer operations than vtanh
// because its error is absolute: two rounding errors of 1. It is odd, never exceeds 1, and is
// exactly 1 at infinity.
typedef struct {
    vreal factor, low, high;
} tanh_slope;

FI_INLINE tanh_slope rtanh_slope(double beta) {
    return (tanh_slope){rsplat(2 * FI_LOG2E * beta), rsplat(-21 / beta), rsplat(21 / beta)};
}

// While |beta x| is under this, rsplit(x, slope.factor) serves for rtanh_begin.
#define TANH_UNCLAMPED 36

FI_INLINE split_power rtanh_begin(vreal x, tanh_slope slope) {
    return rsplit(rmin(slope.high, rmax(slope.low, x)), slope.factor);
}

typedef struct {
    vreal above, below;
} quotient;

FI_INLINE quotient rtanh_quotient(power_of_two p) {
    return (quotient){rfma(p.scale, p.above, -p.below), rfma(p.scale, p.above, p.below)};
}

FI_INLINE vreal rtanh_end(split_power t) {
    quotient q = rtanh_quotient(rpade(t));
    return q.above / q.below;
}

FI_INLINE vreal rxlogx(vreal x) { return x * rlog(rmax(x, rsplat(REAL_LIMIT(MIN)))); }

// Minus the entropy of a spin with this mean.
FI_INLINE vreal rspin_negentropy(vreal mean) {
    return rxlogx(rfma(mean, rsplat(0.5), rsplat(0.5))) +
           rxlogx(rfma(mean, rsplat(-0.5), rsplat(0.5)));
}

// Uniforms in (0, 1] from the bits of each lane, finely spaced near 0.
FI_INLINE vreal runiform(vu64 words) {
#if FI_REAL_BITS == 32
    return rfma(__builtin_convertvector((vi32)((vu32)words >> 1), vf32), rsplat(0x1p-31),
                rsplat(0x1p-32));
#else
    return vuniform(words);
#endif
}

// The values that one step of the generators serves.
#define DRAW_VALUES (FI_LANE_VECTORS * LANES)

// Metropolis proposes a flip this often. Always proposing is not ergodic when sites go in order.
#define PROPOSAL_RATE 0.875

// exp(-cost), for a flip's cost in units of the temperature; for Metropolis at most 1.
FI_INLINE split_power rflip_odds(bool gibbs, vreal cost) {
    return rsplit(FOR_REAL(vclamp)(cost, gibbs ? -40 : 0, 70), rsplat(-FI_LOG2E));
}

FI_INLINE vmask rflips_at(bool gibbs, split_power odds, vreal uniform) {
    power_of_two p = rpade(odds);
    vreal above = p.scale * p.above;
    return gibbs ? uniform * (above + p.below) < above
                 : uniform * p.below < above * (real)PROPOSAL_RATE;
}

// Whether a spin flips, given a uniform.
FI_INLINE vmask rflips(bool gibbs, vreal cost, vreal uniform) {
    return rflips_at(gibbs, rflip_odds(gibbs, cost), uniform);
}

#endif
