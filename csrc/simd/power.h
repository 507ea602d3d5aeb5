// x^y on vectors, with C's meaning for negative, zero, infinite and NaN arguments.
#ifndef FI_POWER_H
#define FI_POWER_H

#include "simd/math.h"

// log(x) - shift ln 2 as the result plus `low`, to about 63 bits, since y multiplies its error.
// It is k ln 2 + 2 s + 2/3 s^3 (1 + ...), and each of the three keeps its rounding error.
FI_INLINE vf64 vlog_in_two_parts(vf64 x, vf64 shift, vf64 *low) {
    vu64 power = vlog_power(x);
    vf64 k = vlog_exponent(power) - shift, m = vlog_mantissa(x, power), f = m - 1, sum = m + 1;
    vf64 inverse = 1 / sum, s = f * inverse, s_sum = s * sum;
    vf64 s_low = ((f - s_sum) - vproduct_error(s, sum, s_sum) - s * (m - (sum - 1))) * inverse;

    vf64 z = s * s, cube = s * z, third = vsplat(2.0 / 3), second = third * cube;
    vf64 cube_low = vfma(s, vproduct_error(s, s, z), vproduct_error(s, z, cube));
    vf64 rest = vfma(cube * z, vpolynomial(z, FI_TERMS(FI_LOG_FAR_TAIL)), cube_low);
    rest = vfma(third, rest, vfma(cube, vsplat(0x1p-53 / 3), vproduct_error(third, cube, second)));
    vf64 slope = vfma(vfma(z, z, z), vsplat(2), vsplat(2));
    rest += vfma(s_low, slope, k * FI_LN2_LOW);

    vf64 whole = k * FI_LN2_HIGH, first = whole + (s + s), high = first + second;
    rest += ((whole - first) + (s + s)) + ((first - high) + second);
    vf64 total = high + rest;
    *low = (high - total) + rest;
    return total;
}

FI_INLINE vf64 vexp_of_product(vf64 y, vf64 high, vf64 low) {
    vf64 product = y * high, extra = vfma(y, low, vproduct_error(y, high, product));
    return vexp_extended(product, vselect(vabs(product) < 1000, extra, vsplat(0)));
}

FI_INLINE vf64 vpow(vf64 x, vf64 y) {
    vf64 size = vabs(x), shift = vsplat(0), normal = x, low;
    bool ordinary = vall((x >= DBL_MIN) & (x <= DBL_MAX) & (vabs(y) <= DBL_MAX));
    if (!FI_LIKELY(ordinary))
        normal = vnormalize(size, &shift);
    vf64 high = vlog_in_two_parts(normal, shift, &low);
    if (FI_LIKELY(ordinary))
        return vexp_of_product(y, high, low);

    vf64 result = vexp_of_product(y, vlog_edges(size, high), low);
    vi64 whole = vround(y) == y, odd = whole & (vround(0.5 * y) != 0.5 * y);
    result = vselect((y == 0) | (x == 1) | ((x == -1) & whole), vsplat(1), result);
    result = vselect(odd, vcopysign(result, x), result);
    return vselect((x < 0) & (x > -INFINITY) & ~whole, vsplat(NAN), result);
}

#endif
