"""Fit the approximations behind csrc/simd and print them as a C header.

python tools/fit_coefficients.py | clang-format > csrc/simd/coefficients.h
"""

import math

import mpmath as mp
from minimax import Problem, Real, fit

HALF_LN2 = 0.3466
LOG_RANGE = 0.04  # s^2, for s = (m - 1) / (m + 1) and m in [0.75, 1.5)
STIRLING_FROM = 8
ERFCX_UP_TO = 2.0**27


def exp_tail(r: Real) -> Real:
    """Return (e^r - 1 - r) / r^2."""
    return (mp.expm1(r) - r) / r**2


def log_tail(z: Real) -> Real:
    """Return (2 atanh(s) - 2 s) / s^3, in z = s^2."""
    return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def log_far_tail(z: Real) -> Real:
    """Return (3 atanh(s) - 3 s - s^3) / s^5, in z = s^2."""
    return (3 * log_tail(z) / 2 - 1) / z


def tanh_divisor(z: Real) -> Real:
    """Return x^3 / (x - tanh x), in z = x^2."""
    return z / (1 - mp.tanh(mp.sqrt(z)) / mp.sqrt(z))


def tanh_ratio(z: Real) -> Real:
    """Return tanh(x) / x, in z = x^2."""
    return mp.tanh(mp.sqrt(z)) / mp.sqrt(z)


def sinpi_ratio(z: Real) -> Real:
    """Return sin(pi x) / x, in z = x^2."""
    return mp.sinpi(mp.sqrt(z)) / mp.sqrt(z)


def cospi_tail(z: Real) -> Real:
    """Return (cos(pi x) - 1) / x^2, in z = x^2."""
    return (mp.cospi(mp.sqrt(z)) - 1) / z


def lgamma_ratio(t: Real) -> Real:
    """Return lgamma(1 + t) / (t (t - 1))."""
    return mp.loggamma(1 + t) / (t * (t - 1))


def stirling_tail(z: Real) -> Real:
    """Return x (lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2), in z = 1 / x^2."""
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_ratio(x: Real) -> Real:
    """Return x digamma(x) / (x - its positive root)."""
    return x * mp.digamma(x) / (x - mp.mpf("1.461632144968362341262659542325721328468196204"))


def digamma_tail(z: Real) -> Real:
    """Return x^2 (log x - 1 / (2 x) - digamma(x)), in z = 1 / x^2."""
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / z


def trigamma_tail(u: Real) -> Real:
    """Return (trigamma(1 / u) - u) / u^2."""
    return (mp.polygamma(1, 1 / u) - u) / u**2


def erf_tail(z: Real) -> Real:
    """Return erf(x) / x - 1, in z = x^2."""
    return mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1


def erfcx_tail(x: Real) -> Real:
    """Return (1 / erfcx(x) - 1) / x."""
    return (mp.exp(-x * x) / mp.erfc(x) - 1) / x


def ndtri_centre(r: Real) -> Real:
    """Return ndtri(1/2 + q) / q, in r = 3/16 - q^2."""
    q = mp.sqrt(mp.mpf(3) / 16 - r)
    return mp.sqrt(2) * mp.erfinv(2 * q) / q


def ndtri_tail(t: Real) -> Real:
    """Return -ndtri(p) / s, in t = s - 3/2 with s = sqrt(-log p)."""
    s = t + 1.5
    return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) + s * s, s) / s


PROBLEMS = {
    "EXP_TAIL": Problem(exp_tail, -HALF_LN2, HALF_LN2, (10, 1), lambda r: r * r / mp.exp(r)),
    "EXPM1_TAIL": Problem(exp_tail, -HALF_LN2, HALF_LN2, (11, 1), lambda r: r),
    "LOG_TAIL": Problem(log_tail, 0, LOG_RANGE, (7, 1), lambda z: z / 2),
    "LOG_FAR_TAIL": Problem(log_far_tail, 0, LOG_RANGE, (8, 1), lambda z: z * z / 3),
    "TANH_DIVISOR": Problem(tanh_divisor, 0, 1, (9, 1), lambda z: z / 9),
    "EXP_TAIL_F": Problem(exp_tail, -HALF_LN2, HALF_LN2, (5, 1), lambda r: r * r / mp.exp(r), 24),
    "EXPM1_TAIL_F": Problem(exp_tail, -HALF_LN2, HALF_LN2, (6, 1), lambda r: r, 24),
    "LOG_TAIL_F": Problem(log_tail, 0, LOG_RANGE, (3, 1), lambda z: z / 2, 24),
    "TANH_DIVISOR_F": Problem(tanh_divisor, 0, 1, (4, 1), lambda z: z / 9, 24),
    "TANH_RATIO": Problem(tanh_ratio, 0, 19.1, (10, 10), warp=lambda x: x * x),
    "TANH_RATIO_F": Problem(tanh_ratio, 0, 9.02, (5, 5), bits=24, warp=lambda x: x * x),
    "SINPI_RATIO": Problem(sinpi_ratio, 0, 1 / 16, (7, 1)),
    "COSPI_TAIL": Problem(cospi_tail, 0, 1 / 16, (7, 1), lambda z: z),
    "LGAMMA_RATIO": Problem(lgamma_ratio, 0, STIRLING_FROM - 1, (10, 10)),
    "STIRLING_TAIL": Problem(stirling_tail, 0, STIRLING_FROM**-2, (6, 1), mp.sqrt),
    "DIGAMMA_RATIO": Problem(digamma_ratio, 0, STIRLING_FROM, (10, 9)),
    "DIGAMMA_TAIL": Problem(digamma_tail, 0, STIRLING_FROM**-2, (6, 1), lambda z: z / 2),
    "TRIGAMMA_TAIL": Problem(trigamma_tail, 0, 1, (9, 9), lambda u: u),
    "ERF_TAIL": Problem(erf_tail, 0, 1, (12, 1), lambda _: 1),
    "ERFCX_TAIL": Problem(
        erfcx_tail, 0, 1 - 1 / ERFCX_UP_TO, (11, 11), warp=lambda s: 3 * s / (1 - s)
    ),
    "NDTRI_CENTRE": Problem(ndtri_centre, 3 / 16 - 0.16, 3 / 16, (8, 8)),
    "NDTRI_TAIL": Problem(ndtri_tail, 0, 2.91, (11, 11), warp=lambda s: 1.5 * mp.expm1(s)),
}


def declare(name: str, coefficients: list[float], bits: int) -> str:
    """Write one table in C."""
    kind, digits, suffix = ("double", 16, "") if bits > 24 else ("float", 8, "f")
    values = ", ".join(f"{value:.{digits}e}{suffix}" for value in coefficients)
    return f"static const {kind} FI_{name}[] = {{{values}}};"


def main() -> None:
    """Print the header."""
    print("// Written by tools/fit_coefficients.py. Coefficients are in rising order.")
    print("#ifndef FI_COEFFICIENTS_H\n#define FI_COEFFICIENTS_H")
    for name, problem in PROBLEMS.items():
        result = fit(problem)
        formula = str(problem.function.__doc__).removeprefix("Return ").rstrip(".")
        print(f"\n// {formula}; error 2^{math.log2(result.error):.1f}")
        if len(result.denominator) == 1:
            print(declare(name, result.numerator, problem.bits))
        else:
            stem = name.removesuffix("_F")
            print(declare(name.replace(stem, f"{stem}_ABOVE"), result.numerator, problem.bits))
            print(declare(name.replace(stem, f"{stem}_BELOW"), result.denominator, problem.bits))
    print("\n#endif")


if __name__ == "__main__":
    main()
