// Rows are taken a block at a time and transposed, so that vectors run across them.
#include "mixture/mixture.h"

#include "simd/math.h"

#define BLOCK FI_MIXTURE_BLOCK
#define EACH_VECTOR(at) for (size_t at = 0; at < BLOCK; at += LANES64)
#define STRIP 8
// Smaller responsibilities change no sum, and their products could be slow subnormal numbers.
#define LEAST_LOG_SHARE -300

typedef double line[BLOCK];

static void transpose(const double *data, size_t rows, size_t dim, line *columns) {
    for (size_t row = 0; row < BLOCK; row++)
        for (size_t j = 0; j < dim; j++)
            columns[j][row] = data[(row < rows ? row : 0) * dim + j];
}

static void subtract(line *columns, const double *centre, size_t dim, line *deviations) {
    for (size_t j = 0; j < dim; j++) {
        vf64 own = vsplat(centre[j]);
        EACH_VECTOR(at) vstore(deviations[j] + at, vload(columns[j] + at) - own);
    }
}

static void log_odds(line *deviations, const double *root, double offset, size_t dim, line out) {
    EACH_VECTOR(at) vstore(out + at, vsplat(offset));
    for (size_t start = 0; start < BLOCK; start += STRIP * LANES64)
        for (size_t i = 0; i < dim; i++) {
            vf64 whitened[STRIP] = {{0}};
            for (size_t j = 0; j <= i; j++) {
                vf64 entry = vsplat(root[i * dim + j]);
                FI_UNROLL for (int v = 0; v < STRIP; v++) {
                    whitened[v] =
                        vfma(entry, vload(deviations[j] + start + v * LANES64), whitened[v]);
                }
            }
            FI_UNROLL for (int v = 0; v < STRIP; v++) {
                double *to = out + start + v * LANES64;
                vstore(to, vfma(-0.5 * whitened[v], whitened[v], vload(to)));
            }
        }
}

// Turns log odds into responsibilities, which are zero past the last row.
static double normalize(line *shares, size_t components, size_t rows) {
    vf64 log_totals = vsplat(0);
    EACH_VECTOR(at) {
        vi64 present = vfirst(rows > at ? rows - at : 0);
        vf64 top = vload(shares[0] + at), total = vsplat(0);
        for (size_t k = 1; k < components; k++)
            top = vmax(top, vload(shares[k] + at));
        for (size_t k = 0; k < components; k++) {
            vf64 odds = vexp(vmax(vsplat(LEAST_LOG_SHARE), vload(shares[k] + at) - top));
            vstore(shares[k] + at, odds);
            total += odds;
        }
        vf64 inverse = vselect(present, 1 / total, vsplat(0));
        for (size_t k = 0; k < components; k++)
            vstore(shares[k] + at, vload(shares[k] + at) * inverse);
        log_totals += vselect(present, top + vlog(total), vsplat(0));
    }
    return vsum(log_totals);
}

// The lower triangle, in tiles of 3 by 3 that may read two spare lines past the end.
static void add_moments(line *values, const line shares, size_t size, line *weighted, double *out) {
    for (size_t i = 0; i < size; i += 3) {
        FI_UNROLL for (int a = 0; a < 3; a++) {
            EACH_VECTOR(at)
            vstore(weighted[a] + at, vload(values[i + a] + at) * vload(shares + at));
        }
        for (size_t j = 0; j <= i; j += 3) {
            vf64 sums[9] = {{0}};
            EACH_VECTOR(at) FI_UNROLL for (int cell = 0; cell < 9; cell++) {
                vf64 left = vload(weighted[cell / 3] + at);
                sums[cell] = vfma(left, vload(values[j + cell % 3] + at), sums[cell]);
            }
            FI_UNROLL for (int cell = 0; cell < 9; cell++) {
                size_t row = i + cell / 3, column = j + cell % 3;
                if (row < size && column <= row)
                    out[row * size + column] += vsum(sums[cell]);
            }
        }
    }
}

double FI_TARGETED(fi_mixture_sweep)(const fi_mixture *mixture, const double *data, size_t rows,
                                     double *responsibilities, double *moments, double *workspace,
                                     const fi_control *control) {
    size_t dim = mixture->dim, components = mixture->components, size = dim + 1;
    line *columns = (line *)(workspace + -(uintptr_t)workspace % 64 / sizeof *workspace);
    line *deviations = columns + dim, *weighted = deviations + dim + 3, *shares = weighted + 3;
    for (size_t j = dim; j < dim + 3; j++)
        EACH_VECTOR(at) vstore(deviations[j] + at, vsplat(1));

    double log_total = 0;
    for (size_t start = 0; start < rows && !fi_stopped(control); start += BLOCK) {
        size_t count = rows - start < BLOCK ? rows - start : BLOCK;
        transpose(data + start * dim, count, dim, columns);
        for (size_t k = 0; k < components; k++) {
            subtract(columns, mixture->centres + k * dim, dim, deviations);
            log_odds(deviations, mixture->roots + k * dim * dim, mixture->offsets[k], dim,
                     shares[k]);
        }
        log_total += normalize(shares, components, count);
        for (size_t k = 0; moments && k < components; k++) {
            subtract(columns, mixture->centres + k * dim, dim, deviations);
            add_moments(deviations, shares[k], size, weighted, moments + k * size * size);
        }
        for (size_t row = 0; responsibilities && row < count; row++)
            for (size_t k = 0; k < components; k++)
                responsibilities[(start + row) * components + k] = shares[k][row];
    }
    return log_total;
}
