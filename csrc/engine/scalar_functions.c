// The incomplete gamma and beta functions by their series and continued fractions (DLMF 8.7.1,
// 8.9.2, 8.17.22), run on jets so that two derivatives in the shapes come with the value.
#include "engine/scalar_functions.h"

#include <math.h>

#include "simd/special.h"

// The work grows with the root of the shapes; this allows shapes of about 1e11.
#define MOST_TERMS 4000000
static const double LOG_2_PI = 1.8378770664093453, TOLERANCE = 1e-16, STIRLING_FROM = 15;

// A value with its derivatives, indexed by fi_derivative. Where `full` is false only the value is
// read, and the compiler drops the rest from the inlined loops.
typedef struct {
    double d[6];
} jet;

FI_INLINE jet linear(double value, double in_a, double in_b) { return (jet){{value, in_a, in_b}}; }

// x + scale * y
FI_INLINE jet plus(jet x, double scale, jet y) {
    for (int k = 0; k < 6; k++)
        x.d[k] += scale * y.d[k];
    return x;
}

FI_INLINE jet times(jet x, jet y) {
    const double *p = x.d, *q = y.d;
    return (jet){{p[VALUE] * q[VALUE], p[IN_A] * q[VALUE] + p[VALUE] * q[IN_A],
                  p[IN_B] * q[VALUE] + p[VALUE] * q[IN_B],
                  p[IN_AA] * q[VALUE] + 2 * p[IN_A] * q[IN_A] + p[VALUE] * q[IN_AA],
                  p[IN_AB] * q[VALUE] + p[IN_A] * q[IN_B] + p[IN_B] * q[IN_A] + p[VALUE] * q[IN_AB],
                  p[IN_BB] * q[VALUE] + 2 * p[IN_B] * q[IN_B] + p[VALUE] * q[IN_BB]}};
}

// f(x), from f and its two derivatives at x's value.
FI_INLINE jet through(jet x, double f, double slope, double curve) {
    const double *p = x.d;
    return (jet){{f, slope * p[IN_A], slope * p[IN_B], slope * p[IN_AA] + curve * p[IN_A] * p[IN_A],
                  slope * p[IN_AB] + curve * p[IN_A] * p[IN_B],
                  slope * p[IN_BB] + curve * p[IN_B] * p[IN_B]}};
}

FI_INLINE jet inverse(jet x) {
    const double r = 1 / x.d[VALUE];
    return through(x, r, -r * r, 2 * r * r * r);
}

FI_INLINE jet logarithm(jet x) {
    const double r = 1 / x.d[VALUE];
    return through(x, log(x.d[VALUE]), r, -r * r);
}

// log(1 - exp(x))
static jet complement(jet x) {
    const double value = fmin(x.d[VALUE], 0), odds = 1 / expm1(-value);
    return through(x, value > -0.7 ? log(-expm1(value)) : log1p(-exp(value)), -odds,
                   -odds * (1 + odds));
}

FI_INLINE bool is_negligible(jet change, jet total, bool full) {
    for (int k = 0; k < (full ? 6 : 1); k++)
        if (fabs(change.d[k]) > TOLERANCE * fabs(total.d[k]) &&
            fabs(change.d[k]) > 1e-40 * fabs(total.d[VALUE]))
            return false;
    return true;
}

// A continued fraction a1 / (b1 + a2 / (b2 + ...)) summed by Steed's method, whose increments
// shrink to zero and so can be tested in every derivative.
typedef struct {
    jet sum, increment, ratio;
} fraction;

FI_INLINE fraction fraction_from(jet denominator) {
    const jet first = inverse(denominator);
    return (fraction){first, first, first};
}

FI_INLINE void extend(fraction *f, jet numerator, jet denominator) {
    const jet scaled = times(numerator, f->ratio);
    f->ratio = inverse(plus(denominator, 1, scaled));
    f->increment = plus((jet){{0}}, -1, times(times(scaled, f->ratio), f->increment));
    f->sum = plus(f->sum, 1, f->increment);
}

static double log_gamma(double x) { return vlgamma(vsplat(x))[0]; }
static double digamma(double x) { return vdigamma(vsplat(x))[0]; }
static double trigamma(double x) { return vtrigamma(vsplat(x))[0]; }

// log Gamma(a) less Stirling's approximation (a - 1/2) log a - a + log(2 pi) / 2.
static double stirling_remainder(double a) {
    if (a < STIRLING_FROM)
        return log_gamma(a) - ((a - 0.5) * log(a) - a + LOG_2_PI / 2);
    const double r = 1 / (a * a);
    return (1. / 12 - r * (1. / 360 - r * (1. / 1260 - r * (1. / 1680 - r / 1188)))) / a;
}

// a log(a / mean) + mean - a, without cancellation (Loader 2000). `excess` is mean - a.
static double deviance(double a, double mean, double excess) {
    const double v = excess / (a + mean);
    if (fabs(v) > 0.2)
        return a * (mean > 1e-300 * a && a > 1e-300 * mean ? log(a / mean) : log(a) - log(mean)) +
               excess;
    double odd_terms = 0;
    for (int k = 25; k >= 3; k -= 2)
        odd_terms = (odd_terms + 1.0 / k) * v * v;
    return v * (excess - 2 * a * odd_terms);
}

// The smaller tail, which is the upper one if `upper`, as a multiple of x^a exp(-x) / Gamma(a).
FI_INLINE jet gamma_ratio(double a, double x, bool upper, bool full) {
    if (upper) {
        fraction f = fraction_from(linear(x - a + 1, -1, 0));
        for (double n = 1; n < MOST_TERMS; n++) {
            extend(&f, linear(n * (a - n), n, 0), linear(x - a + 2 * n + 1, -1, 0));
            if (is_negligible(f.increment, f.sum, full))
                return f.sum;
        }
    } else {
        jet term = inverse(linear(a, 1, 0)), sum = term;
        for (double n = 1; n < MOST_TERMS; n++) {
            term = times(term, times(linear(x, 0, 0), inverse(linear(a + n, 1, 0))));
            sum = plus(sum, 1, term);
            if (is_negligible(term, sum, full))
                return sum;
        }
    }
    return linear(NAN, NAN, NAN);
}

double FI_TARGETED(fi_log_gamma_tail)(double a, double x, bool upper, fi_derivative part) {
    if (!(a > 0 && a < INFINITY && x >= 0))
        return NAN;
    if (x == 0 || x == INFINITY)
        return part == VALUE && (x == 0) != upper ? -INFINITY : 0;
    const bool upper_is_direct = x > a + 1 || (a < 1 && x > 0.3);
    jet tail = {{(log(a) - LOG_2_PI) / 2 - stirling_remainder(a) - deviance(a, x, x - a)}};
    if (part == VALUE) {
        tail.d[VALUE] += log(gamma_ratio(a, x, upper_is_direct, false).d[VALUE]);
    } else {
        tail.d[IN_A] = log(x) - digamma(a), tail.d[IN_AA] = -trigamma(a);
        tail = plus(tail, 1, logarithm(gamma_ratio(a, x, upper_is_direct, true)));
    }
    return (upper == upper_is_direct ? tail : complement(tail)).d[part];
}

// The lower tail as a multiple of x^a y^b / B(a, b), with y = 1 - x. This is the fraction's even
// part, in the form of DiDonato and Morris (1992), which does not cancel where x is near 1.
FI_INLINE jet beta_ratio(double a, double b, double x, double y, bool full) {
    const jet shifted = linear(a * y - b * x + 1, y, -x);
    fraction f =
        fraction_from(times(times(linear(a, 1, 0), shifted), inverse(linear(a + 1, 1, 0))));
    for (double n = 1; n < MOST_TERMS; n++) {
        const jet below = inverse(linear(a + 2 * n - 1, 1, 0));
        const jet common = times(linear(n * x * (b - n), 0, n * x), below);
        const jet growth =
            times(times(linear(a + n - 1, 1, 0), below), linear((a + b + n - 1) * x, x, x));
        const jet share = times(linear(a + n, 1, 0), inverse(linear(a + 2 * n + 1, 1, 0)));
        const jet last = times(share, plus(shifted, 1, linear(n * (1 + y), 0, 0)));
        extend(&f, times(common, growth), plus(plus(linear(n, 0, 0), 1, common), 1, last));
        if (is_negligible(f.increment, f.sum, full))
            return f.sum;
    }
    return linear(NAN, NAN, NAN);
}

static jet log_beta_lower(double a, double b, double x, double y, bool full) {
    const double n = a + b, excess = b * x - a * y;
    jet tail = {{(log(a) + log(b) - log(n) - LOG_2_PI) / 2 + stirling_remainder(n) -
                 stirling_remainder(a) - stirling_remainder(b) - deviance(a, n * x, excess) -
                 deviance(b, n * y, -excess)}};
    if (!full)
        return linear(tail.d[VALUE] + log(beta_ratio(a, b, x, y, false).d[VALUE]), 0, 0);
    tail.d[IN_A] = (x < y ? log(x) : log1p(-y)) + digamma(n) - digamma(a);
    tail.d[IN_B] = (x < y ? log1p(-x) : log(y)) + digamma(n) - digamma(b);
    tail.d[IN_AB] = trigamma(n);
    tail.d[IN_AA] = tail.d[IN_AB] - trigamma(a), tail.d[IN_BB] = tail.d[IN_AB] - trigamma(b);
    return plus(tail, 1, logarithm(beta_ratio(a, b, x, y, true)));
}

double FI_TARGETED(fi_log_beta_tail)(double a, double b, double x, fi_derivative part) {
    static const fi_derivative swapped[] = {VALUE, IN_B, IN_A, IN_BB, IN_AB, IN_AA};
    if (!(a > 0 && b > 0 && a + b < INFINITY && x >= 0 && x <= 1))
        return NAN;
    if (x == 0 || x == 1)
        return part == VALUE && x == 0 ? -INFINITY : 0;
    if (x * (b + 1) < (1 - x) * (a + 1))
        return log_beta_lower(a, b, x, 1 - x, part != VALUE).d[part];
    return complement(log_beta_lower(b, a, 1 - x, x, part != VALUE)).d[swapped[part]];
}

// The power series (DLMF 10.25.2), and far out Hankel's expansion (10.40.1).
double FI_TARGETED(fi_scaled_bessel_i)(double order, double x) {
    if (!(order >= 0 && order <= 20))
        return NAN;
    const double z = fabs(x), sign = x < 0 && fmod(order, 2) ? -1 : 1;
    const bool is_far = z > 25 + order * order;
    double term = 1, sum = 1;
    for (double k = 1; fabs(term) > TOLERANCE * sum; k++) {
        term *= is_far ? ((2 * k - 1) * (2 * k - 1) - 4 * order * order) / (8 * k * z)
                       : z * z / (4 * k * (k + order));
        sum += term;
    }
    if (is_far)
        return sign * sum * exp(-LOG_2_PI / 2) / sqrt(z);
    return sign * sum * pow(z / 2, order) * exp(-z) / tgamma(order + 1);
}
