// Elementary functions on vectors, right for NaN, infinities, signed zeros and subnormals.
//
//     vf64: vexp   vexpm1   vlog   vlog1p   vtanh   vtanh_quick
//     vf32: vexpf  vexpm1f  vlogf  vlog1pf  vtanhf  vtanh_quickf
//
// A lane's result never depends on the other lanes. The logarithms take a slower branch when any
// lane lies outside their domain, so pad with ones. docs/numerics.md gives the errors.
#ifndef FI_MATH_H
#define FI_MATH_H

#include <float.h>
#include <math.h>

#include "simd/coefficients.h"
#include "simd/vector.h"

#define FI_PI 3.14159265358979323846
#define FI_LN2 0.69314718055994530942
#define FI_LOG2E 1.44269504088896340736
#define FI_HALF_LOG_2PI 0.91893853320467274178

// ln 2 in two parts; the first is short, so that its product with an exponent is exact.
#define FI_LN2_HIGH 0x1.62e42feep-1
#define FI_LN2_LOW 0x1.a39ef35793c76p-33
#define FI_LN2_HIGH_F 0x1.62e4p-1f
#define FI_LN2_LOW_F 0x1.7f7d1cp-20f

#define FI_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define FI_TERMS(table) table, (int)(sizeof table / sizeof *table)

#define REAL double
#define VECTOR vf64
#define BITS vu64
#define TYPED(name) name
#define CONSTANT(name) FI_##name
#define LIMIT(name) DBL_##name
#include "simd/math_template.h"

#define REAL float
#define VECTOR vf32
#define BITS vu32
#define TYPED(name) name##f
#define CONSTANT(name) FI_##name##_F
#define LIMIT(name) FLT_##name
#include "simd/math_template.h"

// The nearest integer, ties to even.
FI_INLINE vf64 vround(vf64 x) {
    vf64 size = vabs(x);
    return vselect(size < 0x1p52, vcopysign((size + 0x1p52) - 0x1p52, x), x);
}

// The leading 26 bits of x. The product of two such numbers is exact.
FI_INLINE vf64 vleading_half(vf64 x) { return (vf64)((vu64)x & (UINT64_MAX << 27)); }

// a b - product, where `product` is a b rounded.
FI_INLINE vf64 vproduct_error(vf64 a, vf64 b, vf64 product) {
    if (FI_HAS_FMA)
        return vfma(a, b, -product);
    vf64 a_high = vleading_half(a), a_low = a - a_high, b_high = vleading_half(b);
    return ((a_high * b_high - product) + a_low * b_high + a_high * (b - b_high)) +
           a_low * (b - b_high);
}

// sin(pi x) and cos(pi x), for |x| <= 1/4.
FI_INLINE void vsincospi_small(vf64 x, vf64 *sine, vf64 *cosine) {
    vf64 z = x * x;
    *sine = x * vpolynomial(z, FI_TERMS(FI_SINPI_RATIO));
    *cosine = vfma(z, vpolynomial(z, FI_TERMS(FI_COSPI_TAIL)), vsplat(1));
}

#endif
