#include "elementary/elementary.h"

#include "simd/special.h"

#define SHARED_FUNCTIONS(each)                                                                     \
    each(exp) each(expm1) each(log) each(log1p) each(tanh) each(tanh_quick)
#define SPECIAL_FUNCTIONS(each)                                                                    \
    each(lgamma) each(erf) each(erfc) each(erfcx) each(ndtr) each(log_ndtr) each(ndtri)

// Stores `value`, an expression of READ(array), for each vector of the arrays.
#define READ(suffix, array)                                                                        \
    (full ? vload##suffix(array + at) : vload_first##suffix(array + at, left))
#define MAP(suffix, lanes, value)                                                                  \
    for (size_t at = 0; at < count; at += lanes) {                                                 \
        size_t left = count - at;                                                                  \
        bool full = FI_LIKELY(left >= lanes);                                                      \
        __auto_type result = value;                                                                \
        full ? vstore##suffix(out + at, result) : vstore_first##suffix(out + at, left, result);    \
    }

#define TRY(function, suffix, lanes)                                                               \
    if (!strcmp(name, #function)) {                                                                \
        MAP(suffix, lanes, v##function##suffix(READ(suffix, x)))                                   \
        return true;                                                                               \
    }
#define TRY64(function) TRY(function, , LANES64)
#define TRY32(function) TRY(function, f, LANES32)

bool FI_TARGETED(fi_apply64)(const char *name, const double *x, double *out, size_t count) {
    SHARED_FUNCTIONS(TRY64)
    SPECIAL_FUNCTIONS(TRY64)
    return false;
}

bool FI_TARGETED(fi_apply32)(const char *name, const float *x, float *out, size_t count) {
    SHARED_FUNCTIONS(TRY32)
    return false;
}

void FI_TARGETED(fi_polygamma)(int order, const double *x, double *out, size_t count) {
    MAP(, LANES64, vpolygamma(order, READ(, x)))
}

void FI_TARGETED(fi_power)(const double *x, const double *y, double *out, size_t count) {
    MAP(, LANES64, vpow(READ(, x), READ(, y)))
}
