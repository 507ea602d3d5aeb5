// Sums of lagged products over an even number of centred series. Chains that mix well need only a
// few lags, which are summed directly; past that, a Fourier transform gives them all at once.
#ifndef FI_CONVERGENCE_AUTOCOVARIANCE_H
#define FI_CONVERGENCE_AUTOCOVARIANCE_H

#include <math.h>

#include "simd/vector.h"

#define DIRECT_LAGS 128

typedef struct {
    size_t series, length;
    size_t size; // Of the transform: a power of two, at least twice the length.
    double *real, *imaginary, *power;
    double *cosines, *sines; // Entry half + j is for the angle pi j / half.
    bool has_angles;
} lag_workspace;

static inline size_t transform_size(size_t length) {
    size_t size = 1;
    while (size < 2 * length)
        size *= 2;
    return size;
}

FI_INLINE double sum_of_products(const double *a, const double *b, size_t count) {
    vf64 sums[4] = {{0}};
    size_t i = 0;
    for (; i + 4 * LANES64 <= count; i += 4 * LANES64) {
        FI_UNROLL for (size_t j = 0; j < 4; j++) sums[j] =
            vfma(vload(a + i + j * LANES64), vload(b + i + j * LANES64), sums[j]);
    }
    for (; i + LANES64 <= count; i += LANES64)
        sums[0] = vfma(vload(a + i), vload(b + i), sums[0]);
    sums[1] = vfma(vload_first(a + i, count - i), vload_first(b + i, count - i), sums[1]);
    return vsum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static double direct_lag(const lag_workspace *w, const double *centred, size_t lag) {
    double sum = 0;
    for (size_t k = 0; k < w->series; k++, centred += w->length)
        sum += sum_of_products(centred, centred + lag, w->length - lag);
    return sum;
}

static void tabulate_angles(lag_workspace *w) {
    size_t top = w->size / 2;
    for (size_t j = 0; j < top; j++) {
        double angle = 3.14159265358979323846 * (double)j / (double)top;
        w->cosines[top + j] = cos(angle);
        w->sines[top + j] = sin(angle);
    }
    for (size_t entry = top - 1; entry > 0; entry--) {
        w->cosines[entry] = w->cosines[2 * entry];
        w->sines[entry] = w->sines[2 * entry];
    }
    w->has_angles = true;
}

// Radix 2, from natural order to bit-reversed order, which the power spectrum does not mind.
static void transform(const lag_workspace *w, double *restrict re, double *restrict im) {
    for (size_t half = w->size / 2; half; half /= 2) {
        const double *restrict cosines = w->cosines + half, *restrict sines = w->sines + half;
        for (size_t start = 0; start < w->size; start += 2 * half)
            for (size_t j = 0, a = start, b = start + half; j < half; j++, a++, b++) {
                double x = re[a] - re[b], y = im[a] - im[b];
                re[a] += re[b];
                im[a] += im[b];
                re[b] = x * cosines[j] + y * sines[j];
                im[b] = y * cosines[j] - x * sines[j];
            }
    }
}

// Undoes `transform`, but for a factor of the size.
static void transform_back(const lag_workspace *w, double *restrict re, double *restrict im) {
    for (size_t half = 1; half < w->size; half *= 2) {
        const double *restrict cosines = w->cosines + half, *restrict sines = w->sines + half;
        for (size_t start = 0; start < w->size; start += 2 * half)
            for (size_t j = 0, a = start, b = start + half; j < half; j++, a++, b++) {
                double x = re[b] * cosines[j] - im[b] * sines[j];
                double y = im[b] * cosines[j] + re[b] * sines[j];
                re[b] = re[a] - x;
                im[b] = im[a] - y;
                re[a] += x;
                im[a] += y;
            }
    }
}

// Leaves every lag's sum in `power`. Series go in pairs, since the real part of the
// autocorrelation of a + ib is the sum of those of a and b.
static void all_lags(lag_workspace *w, const double *centred) {
    size_t bytes = w->size * sizeof(double);
    if (!w->has_angles)
        tabulate_angles(w);
    memset(w->power, 0, bytes);
    for (size_t k = 0; k < w->series; k += 2, centred += 2 * w->length) {
        memcpy(memset(w->real, 0, bytes), centred, w->length * sizeof(double));
        memcpy(memset(w->imaginary, 0, bytes), centred + w->length, w->length * sizeof(double));
        transform(w, w->real, w->imaginary);
        for (size_t i = 0; i < w->size; i++)
            w->power[i] +=
                (w->real[i] * w->real[i] + w->imaginary[i] * w->imaginary[i]) / (double)w->size;
    }
    transform_back(w, w->power, memset(w->imaginary, 0, bytes));
}

// Lags must be asked for in order, without gaps.
static double next_lag(lag_workspace *w, const double *centred, size_t lag) {
    if (lag < DIRECT_LAGS)
        return direct_lag(w, centred, lag);
    if (lag == DIRECT_LAGS)
        all_lags(w, centred);
    return w->power[lag];
}

#endif
