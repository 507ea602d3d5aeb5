// The elementwise instructions. Their sizes are (count, a bit for each argument that is a scalar).
#include <math.h>

#include "engine/handlers.h"
#include "engine/scalar_functions.h"
#include "simd/math.h"
#include "simd/special.h"

typedef vf64 (*vector_function)(vf64 a, vf64 b, vf64 c);

// For functions of a few cycles: `scalars` is a constant, and the tail goes an element at a time.
FI_INLINE const fi_step *map_cheap(const fi_step *step, ptrdiff_t start, ptrdiff_t rows,
                                   vector_function f, int arity, int scalars) {
    double *out = OPERAND(0);
    const double *a = OPERAND(1), *b = arity > 1 ? OPERAND(2) : a, *c = arity > 2 ? OPERAND(3) : a;
    if (scalars == (1 << arity) - 1) {
        *out = f(vsplat(*a), vsplat(*b), vsplat(*c))[0];
        return step + 1;
    }
    const ptrdiff_t count = step->sizes[0] * rows;
    const vf64 a0 = vsplat(*a), b0 = vsplat(*b), c0 = vsplat(*c);
    ptrdiff_t i = 0;
    _Pragma("GCC unroll 2") for (; i + LANES64 <= count; i += LANES64) vstore(
        out + i, f(scalars & 1 ? a0 : vload(a + i), scalars & 2 || arity < 2 ? b0 : vload(b + i),
                   scalars & 4 || arity < 3 ? c0 : vload(c + i)));
    for (; i < count; i++)
        out[i] = f(scalars & 1 ? a0 : vsplat(a[i]), scalars & 2 || arity < 2 ? b0 : vsplat(b[i]),
                   scalars & 4 || arity < 3 ? c0 : vsplat(c[i]))[0];
    return step + 1;
}

FI_INLINE const fi_step *map_costly(const fi_step *step, ptrdiff_t start, ptrdiff_t rows,
                                    vector_function f, int arity) {
    double *out = OPERAND(0);
    const double *a = OPERAND(1), *b = arity > 1 ? OPERAND(2) : a;
    const ptrdiff_t count = step->sizes[0] * rows, scalars = arity > 1 ? step->sizes[1] : 0;
    if (count == 1) {
        *out = f(vsplat(*a), vsplat(*b), vsplat(*a))[0];
        return step + 1;
    }
    ptrdiff_t i = 0;
    for (; i + LANES64 <= count; i += LANES64) {
        const vf64 x = scalars & 1 ? vsplat(*a) : vload(a + i);
        vstore(out + i, f(x, scalars & 2 ? vsplat(*b) : vload(b + i), x));
    }
    if (i < count) {
        const vf64 x = scalars & 1 ? vsplat(*a) : load_tail(a + i, count - i);
        vstore_first(out + i, count - i,
                     f(x, scalars & 2 ? vsplat(*b) : load_tail(b + i, count - i), x));
    }
    return step + 1;
}

// For functions without a vector form.
static const fi_step *map_scalar(const fi_step *step, ptrdiff_t start, ptrdiff_t rows,
                                 double (*f)(double, double, double)) {
    for (ptrdiff_t i = 0; i < step->sizes[0] * rows; i++) {
        double args[3] = {0};
        for (int k = 1; k < step->operand_count; k++)
            args[k - 1] = OPERAND(k)[step->sizes[1] >> (k - 1) & 1 ? 0 : i];
        OPERAND(0)[i] = f(args[0], args[1], args[2]);
    }
    return step + 1;
}

FI_INLINE vf64 truth(vi64 mask) { return (vf64)(mask & (vi64)vsplat(1.0)); }
FI_INLINE vf64 zero_unless(vi64 mask, vf64 x) { return (vf64)(mask & (vi64)x); }
FI_INLINE vf64 decay(vf64 x) { return vexp(-vabs(x)); }

FI_INLINE vf64 expit_from_decay(vf64 x, vf64 decayed) {
    return vselect(x >= 0.0, vsplat(1.0), decayed) / (1.0 + decayed);
}

// Mächler (2012), "Accurately computing log(1 - exp(-|a|))".
FI_INLINE vf64 log1mexp(vf64 x) {
    const vi64 near_zero = x > -0.6931471805599453;
    return vselect(near_zero, vlog(-vexpm1(x)), vlog1p(-vexp(x)));
}

FI_INLINE vf64 polygamma(vf64 order, vf64 x) {
    if (!(order[0] >= 0 && order[0] <= 170))
        return vsplat(NAN);
    return order[0] == 0   ? vdigamma(x)
           : order[0] == 1 ? vtrigamma(x)
                           : vpolygamma((int)order[0], x);
}

// The table of opcodes: how each is run, its name, and its value in terms of a, b and c.
#define ELEMENTWISE(CHEAP1, CHEAP2, CHEAP3, COSTLY, SCALAR)                                        \
    CHEAP2(add, a + b)                                                                             \
    CHEAP2(subtract, a - b)                                                                        \
    CHEAP2(multiply, a *b)                                                                         \
    CHEAP2(divide, a / b)                                                                          \
    CHEAP3(multiply_add, vfma(a, b, c))                                                            \
    CHEAP3(multiply_subtract, vfma(a, b, -c))                                                      \
    CHEAP3(subtract_product, vfma(-a, b, c))                                                       \
    CHEAP2(strong_multiply, zero_unless((a != 0.0) & (b != 0.0), a * b))                           \
    CHEAP2(gap, zero_unless(a != b, a - b))                                                        \
    CHEAP1(negative, -a)                                                                           \
    CHEAP1(square, a *a)                                                                           \
    CHEAP1(absolute, vabs(a))                                                                      \
    CHEAP1(sign, vselect(a == a, truth(a > 0.0) - truth(a < 0.0), a))                              \
    CHEAP1(reciprocal, 1.0 / a)                                                                    \
    CHEAP2(maximum, larger(a, b))                                                                  \
    CHEAP2(minimum, vselect(a != a, a, vmin(a, b)))                                                \
    CHEAP3(where, vselect(a != 0.0, b, c))                                                         \
    CHEAP2(less, truth(a < b))                                                                     \
    CHEAP2(less_equal, truth(a <= b))                                                              \
    CHEAP2(equal, truth(a == b))                                                                   \
    CHEAP2(not_equal, truth(a != b))                                                               \
    CHEAP2(logical_and, truth((a != 0.0) & (b != 0.0)))                                            \
    CHEAP2(logical_or, truth((a != 0.0) | (b != 0.0)))                                             \
    CHEAP1(logical_not, truth(a == 0.0))                                                           \
    CHEAP2(expit_from_decay, expit_from_decay(a, b))                                               \
    COSTLY(1, sqrt, vsqrt(a))                                                                      \
    COSTLY(1, exp, vexp(a))                                                                        \
    COSTLY(1, decay, decay(a))                                                                     \
    COSTLY(1, expm1, vexpm1(a))                                                                    \
    COSTLY(1, log, vlog(a))                                                                        \
    COSTLY(1, log1p, vlog1p(a))                                                                    \
    COSTLY(1, log1mexp, log1mexp(a))                                                               \
    COSTLY(1, tanh, vtanh(a))                                                                      \
    COSTLY(2, power, vpow(a, b))                                                                   \
    COSTLY(1, gammaln, vlgamma(a))                                                                 \
    COSTLY(2, polygamma, polygamma(a, b))                                                          \
    COSTLY(1, erf, verf(a))                                                                        \
    COSTLY(1, erfc, verfc(a))                                                                      \
    COSTLY(1, erfcx, verfcx(a))                                                                    \
    COSTLY(1, ndtr, vndtr(a))                                                                      \
    COSTLY(1, log_ndtr, vlog_ndtr(a))                                                              \
    COSTLY(1, ndtri, vndtri(a))                                                                    \
    SCALAR(1, floor, floor(a))                                                                     \
    SCALAR(1, ceil, ceil(a))                                                                       \
    SCALAR(1, rint, rint(a))                                                                       \
    SCALAR(2, fmod, fmod(a, b))                                                                    \
    SCALAR(2, hypot, hypot(a, b))                                                                  \
    SCALAR(1, sin, sin(a))                                                                         \
    SCALAR(1, cos, cos(a))                                                                         \
    SCALAR(1, tan, tan(a))                                                                         \
    SCALAR(1, arcsin, asin(a))                                                                     \
    SCALAR(1, arccos, acos(a))                                                                     \
    SCALAR(1, arctan, atan(a))                                                                     \
    SCALAR(2, arctan2, atan2(a, b))                                                                \
    SCALAR(1, sinh, sinh(a))                                                                       \
    SCALAR(1, cosh, cosh(a))                                                                       \
    SCALAR(1, arcsinh, asinh(a))                                                                   \
    SCALAR(1, arccosh, acosh(a))                                                                   \
    SCALAR(1, arctanh, atanh(a))                                                                   \
    SCALAR(2, ive, FI_TARGETED(fi_scaled_bessel_i)(a, b))                                          \
    SCALAR(2, log_gammainc, LOG_GAMMA_TAIL(false, VALUE))                                          \
    SCALAR(2, log_gammainc_a, LOG_GAMMA_TAIL(false, IN_A))                                         \
    SCALAR(2, log_gammainc_aa, LOG_GAMMA_TAIL(false, IN_AA))                                       \
    SCALAR(2, log_gammaincc, LOG_GAMMA_TAIL(true, VALUE))                                          \
    SCALAR(2, log_gammaincc_a, LOG_GAMMA_TAIL(true, IN_A))                                         \
    SCALAR(2, log_gammaincc_aa, LOG_GAMMA_TAIL(true, IN_AA))                                       \
    SCALAR(3, log_betainc, LOG_BETA_TAIL(VALUE))                                                   \
    SCALAR(3, log_betainc_a, LOG_BETA_TAIL(IN_A))                                                  \
    SCALAR(3, log_betainc_b, LOG_BETA_TAIL(IN_B))                                                  \
    SCALAR(3, log_betainc_aa, LOG_BETA_TAIL(IN_AA))                                                \
    SCALAR(3, log_betainc_ab, LOG_BETA_TAIL(IN_AB))                                                \
    SCALAR(3, log_betainc_bb, LOG_BETA_TAIL(IN_BB))

#define LOG_GAMMA_TAIL(upper, part) FI_TARGETED(fi_log_gamma_tail)(a, b, upper, part)
#define LOG_BETA_TAIL(part) FI_TARGETED(fi_log_beta_tail)(a, b, c, part)

#define FORMULA(type, name, value)                                                                 \
    FI_INLINE type name##_of(type a, type b, type c) {                                             \
        (void)b, (void)c;                                                                          \
        return value;                                                                              \
    }
#define VARIANT(scalars, name, arity)                                                              \
    HANDLER(name##_##scalars) { return map_cheap(step, start, rows, name##_of, arity, scalars); }
#define VARIANT_NAME(scalars, name, arity) name##_##scalars,
#define EACH_1(f, name, arity) f(0, name, arity) f(1, name, arity)
#define EACH_2(f, name, arity) EACH_1(f, name, arity) f(2, name, arity) f(3, name, arity)
#define EACH_3(f, name, arity)                                                                     \
    EACH_2(f, name, arity) f(4, name, arity) f(5, name, arity) f(6, name, arity) f(7, name, arity)

#define DEFINE_CHEAP(arity, name, value)                                                           \
    FORMULA(vf64, name, value)                                                                     \
    EACH_##arity(VARIANT, name, arity) static fi_handler choose_run_##name(const fi_step *step) {  \
        static const fi_handler variants[] = {EACH_##arity(VARIANT_NAME, name, arity)};            \
        return is_sound(step) ? variants[step->sizes[1]] : NULL;                                   \
    }
#define DEFINE_OTHER(type, name, value, call)                                                      \
    FORMULA(type, name, value)                                                                     \
    HANDLER(run_##name) { return call; }                                                           \
    static fi_handler choose_run_##name(const fi_step *step) {                                     \
        return is_sound(step) ? run_##name : NULL;                                                 \
    }

#define DEFINE_CHEAP1(name, value) DEFINE_CHEAP(1, name, value)
#define DEFINE_CHEAP2(name, value) DEFINE_CHEAP(2, name, value)
#define DEFINE_CHEAP3(name, value) DEFINE_CHEAP(3, name, value)
#define DEFINE_COSTLY(arity, name, value)                                                          \
    DEFINE_OTHER(vf64, name, value, map_costly(step, start, rows, name##_of, arity))
#define DEFINE_SCALAR(arity, name, value)                                                          \
    DEFINE_OTHER(double, name, value, map_scalar(step, start, rows, name##_of))

// There is something to do, and if every argument is a scalar then so is the result.
static bool is_sound(const fi_step *step) {
    const ptrdiff_t all = (1 << (step->operand_count - 1)) - 1;
    return step->sizes[0] > 0 &&
           (step->sizes[1] < all ||
            (step->sizes[1] == all && step->sizes[0] == 1 && !step->in_blocks));
}

ELEMENTWISE(DEFINE_CHEAP1, DEFINE_CHEAP2, DEFINE_CHEAP3, DEFINE_COSTLY, DEFINE_SCALAR)

#define ENTRY(arity, name, value)                                                                  \
    {#name, 2, {"e", "e", arity > 1 ? "e" : NULL, arity > 2 ? "e" : NULL}, choose_run_##name},
#define ENTRY1(name, value) ENTRY(1, name, value)
#define ENTRY2(name, value) ENTRY(2, name, value)
#define ENTRY3(name, value) ENTRY(3, name, value)

const fi_opcode FI_TARGETED(fi_elementwise_opcodes)[] = {
    ELEMENTWISE(ENTRY1, ENTRY2, ENTRY3, ENTRY, ENTRY){0}};
