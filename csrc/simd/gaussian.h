// The error function and the normal distribution on vectors, with relative accuracy in the tails.
#ifndef FI_GAUSSIAN_H
#define FI_GAUSSIAN_H

#include "simd/math.h"

#define FI_SQRT_HALF 0.70710678118654752440

// e^(factor x^2), for a factor of -1, -1/2 or 1. Rounding the square would cost x^2 ulps.
FI_INLINE vf64 vexp_of_square(double factor, vf64 x) {
    vf64 size = vmin(vsplat(40), vabs(x)), square = size * size;
    return vexp_extended(factor * square, factor * vproduct_error(size, size, square));
}

// 1 / (1 + x R(x)) for x >= 0. The rational function R is constant beyond 2^60.
FI_INLINE vf64 verfcx_positive(vf64 x) {
    vf64 bounded = vmin(vsplat(0x1p60), x);
    vf64 ratio = vpolynomial(bounded, FI_TERMS(FI_ERFCX_TAIL_ABOVE)) /
                 vpolynomial(bounded, FI_TERMS(FI_ERFCX_TAIL_BELOW));
    return 0.5 / vfma(0.5 * x, ratio, vsplat(0.5));
}

// e^(x^2) erfc(x)
FI_INLINE vf64 verfcx(vf64 x) {
    vf64 result = verfcx_positive(vabs(x));
    return vany(x < 0) ? vselect(x < 0, 2 * vexp_of_square(1, x) - result, result) : result;
}

FI_INLINE vf64 verfc(vf64 x) {
    vf64 tail = vexp_of_square(-1, x) * verfcx_positive(vabs(x));
    return vselect(x < 0, 2 - tail, tail);
}

FI_INLINE vf64 verf(vf64 x) {
    vf64 size = vabs(x), result = vfma(size, vpolynomial(x * x, FI_TERMS(FI_ERF_TAIL)), size);
    if (vany(size > 1))
        result = vselect(size > 1, 1 - verfc(size), result);
    return vcopysign(result, x);
}

// e^(x^2 / 2) ndtr(-|x|)
FI_INLINE vf64 vscaled_normal_tail(vf64 x) { return 0.5 * verfcx_positive(FI_SQRT_HALF * vabs(x)); }

// The standard normal distribution function.
FI_INLINE vf64 vndtr(vf64 x) {
    vf64 tail = vexp_of_square(-0.5, x) * vscaled_normal_tail(x);
    return vselect(x > 0, 1 - tail, tail);
}

// Both sides share one logarithm: on the right, log(1 - t) is log(u) plus what u = 1 - t lost.
FI_INLINE vf64 vlog_ndtr(vf64 x) {
    vf64 scaled = vscaled_normal_tail(x), tail = vexp_of_square(-0.5, x) * scaled, u = 1 - tail;
    vf64 lost = ((1 - u) - tail) * (1 + tail);
    return vlog(vselect(x > 0, u, scaled)) + vselect(x > 0, lost, -0.5 * x * x);
}

// The inverse of vndtr, in the variables of Wichura's AS 241 with one fit for the whole tail.
FI_INLINE vf64 vndtri(vf64 p) {
    vf64 q = p - 0.5, r = vfma(-q, q, vsplat(3.0 / 16));
    vf64 above = q * vpolynomial(r, FI_TERMS(FI_NDTRI_CENTRE_ABOVE));
    vf64 below = vpolynomial(r, FI_TERMS(FI_NDTRI_CENTRE_BELOW));
    vi64 far = vabs(q) > 0.4;
    if (vany(far)) {
        vf64 s = vsqrt(-vlog(vmin(p, 1 - p))), t = vmin(s - 1.5, vsplat(30));
        above =
            vselect(far, vcopysign(s, q) * vpolynomial(t, FI_TERMS(FI_NDTRI_TAIL_ABOVE)), above);
        below = vselect(far, vpolynomial(t, FI_TERMS(FI_NDTRI_TAIL_BELOW)), below);
    }
    return above / below;
}

#endif
