// The logarithm of the gamma function and its derivatives, on vectors. Below 8 they are fitted
// rational functions with the zeros factored out, and from 8 on Stirling's series. Negative
// arguments are reflected, and are accurate relative to the terms of the reflection formula.
#ifndef FI_GAMMA_H
#define FI_GAMMA_H

#include "simd/math.h"

#define FI_STIRLING_FROM 8.0
#define FI_DIGAMMA_ROOT_HIGH 1.4616321449683622
#define FI_DIGAMMA_ROOT_LOW 9.549995429965697e-17
#define FI_MAX_POLYGAMMA_ORDER 170 // The largest whose factorial is finite.

// sin(pi r) and cos(pi r), for r = x - (the nearest integer).
FI_INLINE void vsincospi_reduced(vf64 x, vf64 *sine, vf64 *cosine) {
    vf64 r = x - vround(x), size = vabs(r), s, c;
    vsincospi_small(vselect(size > 0.25, 0.5 - size, size), &s, &c);
    *sine = vcopysign(vselect(size > 0.25, c, s), r);
    *cosine = vselect(size > 0.25, s, c);
}

FI_INLINE vf64 vcotpi(vf64 x) {
    vf64 sine, cosine;
    vsincospi_reduced(x, &sine, &cosine);
    return cosine / sine;
}

// lgamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2), from 1 / x for x >= 8.
FI_INLINE vf64 vstirling_error(vf64 inverse) {
    return inverse * vpolynomial(inverse * inverse, FI_TERMS(FI_STIRLING_TAIL));
}

FI_INLINE vf64 vlgamma_positive(vf64 x) {
    vi64 near = x < FI_STIRLING_FROM, shifted = x < 1;
    vf64 log_x = vlog(x), above = vsplat(1), below = x;
    if (vany(near)) {
        vf64 t = vselect(shifted, x, x - 1), zeros = t * vselect(shifted, x - 1, x - 2);
        above = vselect(near, zeros * vpolynomial(t, FI_TERMS(FI_LGAMMA_RATIO_ABOVE)), above);
        below = vselect(near, vpolynomial(t, FI_TERMS(FI_LGAMMA_RATIO_BELOW)), below);
    }
    vf64 ratio = above / below;
    vf64 far = vfma(x - 0.5, log_x - 1, vstirling_error(ratio) + (FI_HALF_LOG_2PI - 0.5));
    return vselect(near, ratio + vselect(shifted, -log_x, vsplat(0)), far);
}

// log |gamma(x)|
FI_INLINE vf64 vlgamma(vf64 x) {
    vf64 result = vlgamma_positive(vselect(x < 0, 1 - x, x)), sine, cosine;
    if (FI_LIKELY(!vany(x < 0)))
        return result;
    vsincospi_reduced(x, &sine, &cosine);
    vf64 ratio = vselect(x > -0x1p-30, x, sine * (1 / FI_PI));
    vf64 reflected = vselect(x <= -0x1p52, -x * INFINITY, -vlog(vabs(ratio)) - result);
    return vselect(x < 0, reflected, result);
}

FI_INLINE vf64 vdigamma_positive(vf64 x) {
    vi64 near = x < FI_STIRLING_FROM;
    vf64 above = vsplat(1), below = x;
    if (vany(near)) {
        vf64 root = (x - FI_DIGAMMA_ROOT_HIGH) - FI_DIGAMMA_ROOT_LOW;
        above = vselect(near, root * vpolynomial(x, FI_TERMS(FI_DIGAMMA_RATIO_ABOVE)), above);
        below = vselect(near, x * vpolynomial(x, FI_TERMS(FI_DIGAMMA_RATIO_BELOW)), below);
    }
    vf64 ratio = above / below;
    if (vall(near))
        return ratio;
    vf64 tail = vfma(ratio, vpolynomial(ratio * ratio, FI_TERMS(FI_DIGAMMA_TAIL)), vsplat(0.5));
    return vselect(near, ratio, vfma(-ratio, tail, vlog(x)));
}

FI_INLINE vf64 vdigamma(vf64 x) {
    vf64 result = vdigamma_positive(vselect(x < 0, 1 - x, x));
    if (FI_LIKELY(!vany(x < 0)))
        return result;
    vf64 reflected = vselect(x == vround(x), vsplat(NAN), result - FI_PI * vcotpi(x));
    return vselect(x < 0, reflected, result);
}

// trigamma(x) = 1 / x^2 + trigamma(x + 1), and the latter is one rational function of 1 / (x + 1).
FI_INLINE vf64 vtrigamma_positive(vf64 x) {
    vf64 u = 1 / (x + 1);
    vf64 tail = vpolynomial(u, FI_TERMS(FI_TRIGAMMA_TAIL_ABOVE)) /
                vpolynomial(u, FI_TERMS(FI_TRIGAMMA_TAIL_BELOW));
    return 1 / (x * x) + vfma(u * u, tail, u);
}

FI_INLINE vf64 vtrigamma(vf64 x) {
    vf64 result = vtrigamma_positive(vselect(x < 0, 1 - x, x));
    if (FI_LIKELY(!vany(x < 0)))
        return result;
    vf64 cotangent = vcotpi(x);
    return vselect(x < 0, FI_PI * FI_PI * vfma(cotangent, cotangent, vsplat(1)) - result, result);
}

// factor x^exponent. The factor comes first, so that a large one delays underflow.
FI_INLINE vf64 vscaled_power(double factor, vf64 x, int exponent) {
    vf64 result = vsplat(factor);
    for (; exponent > 3; exponent -= 2)
        result *= x * x;
    for (; exponent > 0; exponent--)
        result *= x;
    return result;
}

// |polygamma(order, x)| = order! sum (x + j)^-(order + 1), for x >= 0: term by term until x is
// large, and from there by the asymptotic series (Abramowitz and Stegun, 6.4.11).
static inline vf64 vpolygamma_size(int order, vf64 x) {
    static const double bernoulli_over_factorial[] = {
        1.0 / 12,
        -1.0 / 720,
        1.0 / 30240,
        -1.0 / 1209600,
        1.0 / 47900160,
        -691.0 / 1307674368000,
        1.0 / 74724249600,
        -3617.0 / 10670622842880000.0,
        43867.0 / 5109094217170944000.0,
        -174611.0 / 802857662698291200000.0,
    };
    double factorial = 1, large = 9 + 1.25 * order;
    for (int factor = 2; factor < order; factor++)
        factorial *= factor;
    vf64 sum = vsplat(0), steps = vsplat(0), start = x;
    for (vi64 small; vany(small = x < large); x = start + steps) {
        sum += vselect(small, vscaled_power(factorial * order, 1 / x, order + 1), vsplat(0));
        steps += vselect(small, vsplat(1), vsplat(0));
    }
    vf64 u = 1 / x, series = vsplat(0);
    FI_UNROLL for (int k = 10; k > 0; k--) {
        double rising = (order + 2.0 * k - 2) * (order + 2.0 * k - 1);
        series = (series + bernoulli_over_factorial[k - 1]) * (rising * (u * u));
    }
    return vfma(vscaled_power(factorial, u, order), 1 + (0.5 * order * u + series), sum);
}

// pi^(order + 1) (-d/dt)^order cot t at t = pi x: a polynomial in cot t, since cot' = -1 - cot^2.
static inline vf64 vcotpi_derivative(int order, vf64 x) {
    double terms[FI_MAX_POLYGAMMA_ORDER + 3] = {0, FI_PI};
    for (int degree = 2; degree <= order + 1; degree++)
        for (int j = degree % 2; j <= degree; j += 2)
            terms[j] = FI_PI * ((j + 1) * terms[j + 1] + (j ? (j - 1) * terms[j - 1] : 0));
    vf64 cotangent = vcotpi(x), sum = vsplat(terms[order + 1]);
    for (int j = order - 1; j >= 0; j -= 2)
        sum = vfma(sum, cotangent * cotangent, vsplat(terms[j]));
    return order % 2 ? sum : sum * cotangent;
}

// The derivative of digamma of this order; NaN unless 0 <= order <= FI_MAX_POLYGAMMA_ORDER.
static inline vf64 vpolygamma(int order, vf64 x) {
    if (order < 0 || order > FI_MAX_POLYGAMMA_ORDER)
        return vsplat(NAN);
    if (order < 2)
        return order ? vtrigamma(x) : vdigamma(x);
    vf64 size = vpolygamma_size(order, vselect(x < 0, 1 - x, vabs(x)));
    double sign = order % 2 ? 1 : -1;
    if (FI_LIKELY(!vany(x < 0)))
        return sign * size;
    return vselect(x < 0, sign * vcotpi_derivative(order, x) - size, sign * size);
}

#endif
