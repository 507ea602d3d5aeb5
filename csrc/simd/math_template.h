// The body of math.h, which includes it once for float64 and once for float32.

#define SPLAT TYPED(vsplat)
#define FMA TYPED(vfma)
#define SELECT TYPED(vselect)
#define POLYNOMIAL(x, table) TYPED(vpolynomial)(x, FI_TERMS(CONSTANT(table)))
#define FRACTION_BITS (LIMIT(MANT_DIG) - 1)
#define BIAS (LIMIT(MAX_EXP) - 1)
// Adding this rounds a number to an integer, which then stands in the low bits of the sum.
#define ROUNDER ((REAL)1.5 / LIMIT(EPSILON))
#define EXP_OVERFLOW ((REAL)((BIAS + 2) * FI_LN2))
#define EXP_UNDERFLOW ((REAL)(-(BIAS + FRACTION_BITS + 2) * FI_LN2))
// Beyond this, e^-x is lost beside 1.
#define EXP_NEGLIGIBLE ((REAL)((FRACTION_BITS + 4) * FI_LN2))

FI_INLINE VECTOR TYPED(vestrin2)(VECTOR x, const REAL *c, int terms) {
    return terms > 1 ? FMA(x, SPLAT(c[1]), SPLAT(c[0])) : SPLAT(c[0]);
}

FI_INLINE VECTOR TYPED(vestrin4)(VECTOR x, const REAL *c, int terms) {
    VECTOR low = TYPED(vestrin2)(x, c, terms);
    return terms > 2 ? FMA(x * x, TYPED(vestrin2)(x, c + 2, terms - 2), low) : low;
}

// c[0] + c[1] x + ..., for a constant number of terms up to 12. Estrin's scheme keeps the chain of
// dependent operations short.
FI_INLINE VECTOR TYPED(vpolynomial)(VECTOR x, const REAL *c, int terms) {
    VECTOR x4 = (x * x) * (x * x), sum = TYPED(vestrin4)(x, c, terms);
    if (terms > 4)
        sum = FMA(x4, TYPED(vestrin4)(x, c + 4, terms - 4), sum);
    return terms > 8 ? FMA(x4 * x4, TYPED(vestrin4)(x, c + 8, terms - 8), sum) : sum;
}

// x = k FI_LN2_HIGH + high, with k the integer nearest x / ln 2. 2^k is two factors, which stay
// normal numbers where their product overflows or underflows.
typedef struct {
    VECTOR k, high, first_scale, second_scale;
} TYPED(vexp_parts);

FI_INLINE TYPED(vexp_parts) TYPED(vexp_reduce)(VECTOR x) {
    VECTOR rounder = SPLAT(ROUNDER + 2 * BIAS), rounded = FMA(x, SPLAT((REAL)FI_LOG2E), rounder);
    VECTOR k = rounded - rounder;
    BITS half = (BITS)rounded >> 1;
    return (TYPED(vexp_parts)){k, FMA(k, SPLAT(-CONSTANT(LN2_HIGH)), x),
                               (VECTOR)(half << FRACTION_BITS),
                               (VECTOR)(((BITS)rounded - half) << FRACTION_BITS)};
}

// NaN passes, because vmin and vmax return their second argument for it.
FI_INLINE VECTOR TYPED(vclamp)(VECTOR x, REAL low, REAL high) {
    return TYPED(vmin)(SPLAT(high), TYPED(vmax)(SPLAT(low), x));
}

// e^(x + extra), for an `extra` under 2^-20 or so that x is too coarse to hold.
FI_INLINE VECTOR TYPED(vexp_extended)(VECTOR x, VECTOR extra) {
    TYPED(vexp_parts) parts = TYPED(vexp_reduce)(TYPED(vclamp)(x, EXP_UNDERFLOW, EXP_OVERFLOW));
    VECTOR r = FMA(parts.k, SPLAT(-CONSTANT(LN2_LOW)), parts.high + extra);
    VECTOR excess = FMA(r * r, POLYNOMIAL(r, EXP_TAIL), r);
    return FMA(excess, parts.first_scale, parts.first_scale) * parts.second_scale;
}

// The compiler drops the addition of -0.0.
FI_INLINE VECTOR TYPED(vexp)(VECTOR x) { return TYPED(vexp_extended)(x, SPLAT(-0.0)); }

FI_INLINE VECTOR TYPED(vexpm1)(VECTOR x) {
    TYPED(vexp_parts) parts = TYPED(vexp_reduce)(TYPED(vclamp)(x, -EXP_NEGLIGIBLE, EXP_OVERFLOW));
    VECTOR low = parts.k * -CONSTANT(LN2_LOW), r = parts.high + low;
    VECTOR one = (VECTOR)(2 * (BITS)SPLAT(1) - (BITS)parts.second_scale);
    VECTOR leading = FMA(parts.high, parts.first_scale, parts.first_scale - one);
    VECTOR rest = FMA(r * r, POLYNOMIAL(r, EXPM1_TAIL), low);
    return TYPED(vcopysign)(FMA(rest, parts.first_scale, leading) * parts.second_scale, x);
}

// For x = 2^k m with m in [0.75, 1.5), the bits of 2^k.
FI_INLINE BITS TYPED(vlog_power)(VECTOR x) {
    return ((BITS)x + ((BITS)SPLAT(1) - (BITS)SPLAT(0.75))) & (BITS)SPLAT(INFINITY);
}

FI_INLINE VECTOR TYPED(vlog_exponent)(BITS power) {
    return (VECTOR)(power >> FRACTION_BITS | (BITS)SPLAT(ROUNDER)) - (ROUNDER + BIAS);
}

FI_INLINE VECTOR TYPED(vlog_mantissa)(VECTOR x, BITS power) {
    return (VECTOR)(((BITS)x + (BITS)SPLAT(1)) - power);
}

// k ln 2 + log(1 + f). With s = f / (2 + f) the logarithm is 2 atanh(s), and 2 s = f - s f, so
// that the leading term f is exact.
FI_INLINE VECTOR TYPED(vlog_combine)(VECTOR k, VECTOR f, VECTOR two_plus_f) {
    VECTOR s = f / two_plus_f, z = s * s;
    VECTOR rest = FMA(s, FMA(z, POLYNOMIAL(z, LOG_TAIL), -f), k * CONSTANT(LN2_LOW));
    return FMA(k, SPLAT(CONSTANT(LN2_HIGH)), f) + rest;
}

// log(x) - shift ln 2, for positive, finite x that is not subnormal.
FI_INLINE VECTOR TYPED(vlog_shifted)(VECTOR x, VECTOR shift) {
    BITS power = TYPED(vlog_power)(x);
    VECTOR m = TYPED(vlog_mantissa)(x, power);
    return TYPED(vlog_combine)(TYPED(vlog_exponent)(power) - shift, m - 1, m + 1);
}

// vlog without the branch, where x is known to be positive, finite and not subnormal.
FI_INLINE VECTOR TYPED(vlog_ordinary)(VECTOR x) { return TYPED(vlog_shifted)(x, SPLAT(0)); }

// `result` where x is positive and finite, and log(x) elsewhere.
FI_INLINE VECTOR TYPED(vlog_edges)(VECTOR x, VECTOR result) {
    VECTOR edge = SELECT(x == 0, SPLAT(-INFINITY), SELECT(x < 0, SPLAT(NAN), x));
    return SELECT((x > 0) & (x < INFINITY), result, edge);
}

// x 2^shift, with the shift 64 for subnormal x and 0 otherwise.
FI_INLINE VECTOR TYPED(vnormalize)(VECTOR x, VECTOR *shift) {
    *shift = SELECT(x < LIMIT(MIN), SPLAT(64), SPLAT(0));
    return SELECT(x < LIMIT(MIN), x * (REAL)0x1p64, x);
}

FI_INLINE VECTOR TYPED(vlog)(VECTOR x) {
    if (FI_LIKELY(vall((vi64)((x >= LIMIT(MIN)) & (x <= LIMIT(MAX))))))
        return TYPED(vlog_ordinary)(x);
    VECTOR shift, normal = TYPED(vnormalize)(x, &shift);
    return TYPED(vlog_edges)(x, TYPED(vlog_shifted)(normal, shift));
}

// vlog1p without the branch, for -1 < x < a quarter of the largest number. 1 + x only chooses k:
// f = 2^-k x + (2^-k - 1) is exact wherever that matters.
FI_INLINE VECTOR TYPED(vlog1p_ordinary)(VECTOR x) {
    BITS power = TYPED(vlog_power)(1 + x);
    VECTOR scale = (VECTOR)(2 * (BITS)SPLAT(1) - power);
    return TYPED(vlog_combine)(TYPED(vlog_exponent)(power), FMA(x, scale, scale - 1),
                               FMA(x, scale, scale + 1));
}

FI_INLINE VECTOR TYPED(vlog1p)(VECTOR x) {
    VECTOR result = TYPED(vcopysign)(TYPED(vlog1p_ordinary)(x), x);
    __typeof__(x < 0) ordinary = (x > -1) & (x < LIMIT(MAX) / 4);
    if (FI_LIKELY(vall((vi64)ordinary)))
        return result;
    return SELECT(ordinary, result, TYPED(vlog_edges)(1 + x, TYPED(vlog_ordinary)(x)));
}

// Up to 1, x - x^3 / (a polynomial); beyond, 1 - 2 / (e^2x + 1). The two share one division.
FI_INLINE VECTOR TYPED(vtanh)(VECTOR x) {
    VECTOR size = TYPED(vabs)(x), z = x * x;
    VECTOR twice = TYPED(vmin)(size + size, SPLAT(EXP_NEGLIGIBLE));
    VECTOR rounded = FMA(twice, SPLAT((REAL)FI_LOG2E), SPLAT(ROUNDER + BIAS));
    VECTOR k = rounded - (ROUNDER + BIAS), scale = (VECTOR)((BITS)rounded << FRACTION_BITS);
    VECTOR r = FMA(k, SPLAT((REAL)-FI_LN2), twice);
    VECTOR far = FMA(FMA(r * r, POLYNOMIAL(r, EXP_TAIL), r), scale, scale + 1);
    VECTOR shortfall =
        SELECT(size > 1, SPLAT(2), size * z) / SELECT(size > 1, far, POLYNOMIAL(z, TANH_DIVISOR));
    return TYPED(vcopysign)(TYPED(vmin)(SPLAT(1), size) - shortfall, x);
}

// One rational function: fewer operations than vtanh, for a few ulps. It climbs past 1 where tanh
// rounds to 1, so clamping makes the ends exact.
FI_INLINE VECTOR TYPED(vtanh_quick)(VECTOR x) {
    VECTOR bounded = TYPED(vclamp)(x, -EXP_NEGLIGIBLE, EXP_NEGLIGIBLE), z = bounded * bounded;
    VECTOR ratio = bounded * POLYNOMIAL(z, TANH_RATIO_ABOVE) / POLYNOMIAL(z, TANH_RATIO_BELOW);
    return TYPED(vclamp)(ratio, -1, 1);
}

#undef SPLAT
#undef FMA
#undef SELECT
#undef POLYNOMIAL
#undef FRACTION_BITS
#undef BIAS
#undef ROUNDER
#undef EXP_OVERFLOW
#undef EXP_UNDERFLOW
#undef EXP_NEGLIGIBLE
#undef REAL
#undef VECTOR
#undef BITS
#undef TYPED
#undef CONSTANT
#undef LIMIT
