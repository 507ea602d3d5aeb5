#include "steps/steps.h"

#include <float.h>
#include <math.h>

#include "simd/vector.h"

enum { MOST_SHIFTS = 60, MOST_SWEEPS = 30 };

FI_INLINE double dot(const double *a, const double *b, size_t count) {
    double total = 0;
    size_t i = 0;
    if (count >= 2 * LANES64) {
        vf64 lanes = {0};
        for (; i + LANES64 <= count; i += LANES64)
            lanes = vfma(vload(a + i), vload(b + i), lanes);
        total = vsum(lanes);
    }
    for (; i < count; i++)
        total += a[i] * b[i];
    return total;
}

static bool all_finite(const double *values, size_t count) {
    bool finite = true;
    for (size_t i = 0; i < count; i++)
        finite &= fabs(values[i]) <= DBL_MAX;
    return finite;
}

// Factors shift * scale^2 - hessian, a column at a time so that the divisions overlap. Returns the
// least relative pivot, stopping at one that is not positive.
static double factorize(size_t dim, const double *hessian, double shift, const double *scale,
                        double *factor) {
    double least = 1;
    for (size_t j = 0; j < dim; j++) {
        double *row = factor + j * dim;
        double diagonal = (scale ? shift * scale[j] * scale[j] : 0) - hessian[j * dim + j];
        double pivot = diagonal - dot(row, row, j);
        if (!(pivot > 0))
            return pivot == 0 ? 0 : fmax(pivot / fabs(diagonal), -1);
        if (pivot < least * diagonal)
            least = pivot / diagonal;
        row[j] = sqrt(pivot);
        double inverse = 1 / row[j];
        for (size_t i = j + 1; i < dim; i++) {
            double *below = factor + i * dim;
            below[j] = (-hessian[i * dim + j] - dot(below, row, j)) * inverse;
            row[i] = 0;
        }
    }
    return least;
}

static void solve_lower(size_t dim, const double *factor, double *values) {
    for (size_t i = 0; i < dim; i++) {
        const double *row = factor + i * dim;
        values[i] = (values[i] - dot(row, values, i)) / row[i];
    }
}

static void solve_upper(size_t dim, const double *factor, double *values) {
    for (size_t i = dim; i-- > 0;) {
        const double *row = factor + i * dim;
        double solved = values[i] /= row[i];
        for (size_t j = 0; j < i; j++)
            values[j] -= row[j] * solved;
    }
}

// Returns gradient . step, summed as squares so that it cannot come out negative.
static double solve(size_t dim, const double *factor, const double *gradient, double *step) {
    for (size_t i = 0; i < dim; i++)
        step[i] = gradient[i];
    solve_lower(dim, factor, step);
    double slope = dot(step, step, dim);
    solve_upper(dim, factor, step);
    return slope;
}

fi_newton_figures FI_TARGETED(fi_newton_step)(size_t dim, const double *point,
                                              const double *gradient, const double *hessian,
                                              double *factor, double *step) {
    fi_newton_figures figures = {INFINITY, NAN, NAN, NAN};
    if (!all_finite(point, dim) || !all_finite(gradient, dim) || !all_finite(hessian, dim * dim))
        return figures;
    double spread = 0;
    for (size_t i = 0; i < dim; i++)
        spread += fabs(hessian[i * dim + i]) * point[i] * point[i];
    figures.resolution = DBL_EPSILON * sqrt(spread);
    figures.least_pivot = factorize(dim, hessian, 0, NULL, factor);
    if (figures.least_pivot > 0) {
        figures.decrement = sqrt(solve(dim, factor, gradient, step));
        figures.log_det = 0;
        for (size_t i = 0; i < dim; i++)
            figures.log_det += 2 * log(factor[i * dim + i]);
    }
    return figures;
}

double FI_TARGETED(fi_scaled_length)(size_t dim, const double *scale, const double *step) {
    double total = 0;
    for (size_t i = 0; i < dim; i++)
        total += (scale[i] * step[i]) * (scale[i] * step[i]);
    return sqrt(total);
}

double FI_TARGETED(fi_bounded_step)(size_t dim, const double *gradient, const double *hessian,
                                    const double *scale, double radius, double slack, double *work,
                                    double *step) {
    double *factor = work, *direction = work + dim * dim;
    double shift = 0;
    for (int attempt = 0; attempt < MOST_SHIFTS; attempt++) {
        if (!(factorize(dim, hessian, shift, scale, factor) > 0))
            break;
        double slope = solve(dim, factor, gradient, step);
        double length = FI_TARGETED(fi_scaled_length)(dim, scale, step);
        if (length <= radius * (1 + slack))
            return 0.5 * (slope + shift * length * length);
        for (size_t i = 0; i < dim; i++)
            direction[i] = scale[i] * (scale[i] * step[i] / length);
        solve_lower(dim, factor, direction);
        shift += (length / radius - 1) / dot(direction, direction, dim);
        if (!isfinite(shift)) {
            // The step overflowed; this shift is enough whatever the curvature.
            for (size_t i = 0; i < dim; i++)
                direction[i] = gradient[i] / scale[i];
            shift = sqrt(dot(direction, direction, dim)) / radius;
        }
    }
    return NAN;
}

static void rotate(size_t count, size_t stride, double *a, double *b, double cosine, double sine) {
    for (size_t i = 0; i < count * stride; i += stride) {
        double first = a[i], second = b[i];
        a[i] = cosine * first - sine * second;
        b[i] = sine * first + cosine * second;
    }
}

// Jacobi's method: leaves the eigenvalues on the diagonal, and the eigenvectors as rows.
static void diagonalize(size_t dim, double *matrix, double *vectors) {
    for (size_t i = 0; i < dim * dim; i++)
        vectors[i] = i % (dim + 1) == 0;
    bool moved = true;
    for (int sweep = 0; moved && sweep < MOST_SWEEPS; sweep++) {
        moved = false;
        for (size_t p = 0; p < dim; p++) {
            for (size_t q = p + 1; q < dim; q++) {
                double *first = matrix + p * dim, *second = matrix + q * dim;
                if (!(fabs(first[q]) > DBL_EPSILON * (fabs(first[p]) + fabs(second[q]))))
                    continue;
                double slant = (second[q] - first[p]) / (2 * first[q]);
                double tangent = copysign(1, slant) / (fabs(slant) + sqrt(slant * slant + 1));
                double cosine = 1 / sqrt(tangent * tangent + 1), sine = tangent * cosine;
                rotate(dim, 1, first, second, cosine, sine);
                rotate(dim, dim, matrix + p, matrix + q, cosine, sine);
                rotate(dim, 1, vectors + p * dim, vectors + q * dim, cosine, sine);
                first[q] = second[p] = 0;
                moved = true;
            }
        }
    }
}

double FI_TARGETED(fi_turn_down)(size_t dim, const double *hessian, const double *scale,
                                 double ridge, double *work, double *model, double *curve) {
    double *matrix = work, *vectors = work + dim * dim;
    for (size_t i = 0; i < dim; i++)
        for (size_t j = 0; j <= i; j++)
            matrix[i * dim + j] = matrix[j * dim + i] = hessian[i * dim + j] / scale[i] / scale[j];
    if (!dim || !all_finite(matrix, dim * dim))
        return NAN;
    diagonalize(dim, matrix, vectors);
    double largest = 0;
    size_t top = 0;
    for (size_t k = 0; k < dim; k++) {
        largest = fmax(largest, fabs(matrix[k * (dim + 1)]));
        if (matrix[k * (dim + 1)] > matrix[top * (dim + 1)])
            top = k;
    }
    for (size_t i = 0; i < dim; i++) {
        curve[i] = vectors[top * dim + i] / scale[i];
        for (size_t j = 0; j <= i; j++) {
            double total = 0;
            for (size_t k = 0; k < dim; k++) {
                double size = fabs(matrix[k * (dim + 1)]) + ridge * largest;
                total -= size * vectors[k * dim + i] * vectors[k * dim + j];
            }
            model[i * dim + j] = model[j * dim + i] = total * scale[i] * scale[j];
        }
    }
    return matrix[top * (dim + 1)] / largest;
}

static void add_multiple(size_t dim, double times, const double *from, double *to) {
    size_t i = 0;
    for (; i + LANES64 <= dim; i += LANES64)
        vstore(to + i, vfma(vsplat(times), vload(from + i), vload(to + i)));
    for (; i < dim; i++)
        to[i] += times * from[i];
}

void FI_TARGETED(fi_secant_direction)(size_t dim, size_t count, const double *moves,
                                      const double *changes, const double *diagonal, double *work,
                                      double *vector) {
    double *products = work, *weights = work + count;
    for (size_t k = count; k-- > 0;) {
        products[k] = dot(moves + k * dim, changes + k * dim, dim);
        weights[k] = dot(moves + k * dim, vector, dim) / products[k];
        add_multiple(dim, -weights[k], changes + k * dim, vector);
    }
    for (size_t i = 0; i < dim; i++)
        vector[i] *= diagonal[i];
    for (size_t k = 0; k < count; k++) {
        double back = dot(changes + k * dim, vector, dim) / products[k];
        add_multiple(dim, weights[k] - back, moves + k * dim, vector);
    }
}

void FI_TARGETED(fi_track_scale)(size_t dim, const double *hessian, double memory, double *scale) {
    for (size_t i = 0; i < dim; i++) {
        double current = sqrt(fabs(hessian[i * dim + i]));
        if (current > 0)
            scale[i] = fmax(current, memory * scale[i]);
    }
}
