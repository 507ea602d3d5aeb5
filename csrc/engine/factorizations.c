// Cholesky factors, solves and determinants of stacks of row-major matrices. The first two sizes
// are the number of matrices and their order. To LAPACK, a row-major matrix is its transpose.
#include <limits.h>
#include <math.h>

#include "engine/handlers.h"

#define LAPACK_FROM 48 // Below this, LAPACK's own overhead outweighs its blocking.

static void fill_nan(double *values, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count; i++)
        values[i] = NAN;
}

// Works on the transpose, whose rows are contiguous, and turns it over at the end.
static bool cholesky_small(double *factor, const double *matrix, ptrdiff_t order) {
    for (ptrdiff_t i = 0; i < order; i++)
        for (ptrdiff_t j = i; j < order; j++)
            factor[i * order + j] = matrix[j * order + i];
    for (ptrdiff_t k = 0; k < order; k++) {
        double *row = factor + k * order;
        if (!(row[k] > 0))
            return false;
        const double inverse = 1 / row[k], root = sqrt(row[k]), inverse_root = root * inverse;
        for (ptrdiff_t i = k + 1; i < order; i++) {
            add_scaled(factor + i * order + i, row + i, -row[i] * inverse, order - i);
            factor[i * order + k] = row[i] * inverse_root;
        }
        row[k] = root;
    }
    return true;
}

HANDLER(cholesky) {
    (void)rows;
    const fi_lapack *lapack = step->machine->lapack;
    const ptrdiff_t order = step->sizes[1], area = order * order;
    for (ptrdiff_t which = 0; which < step->sizes[0]; which++) {
        double *factor = OPERAND(0) + which * area;
        const double *matrix = OPERAND(1) + which * area;
        int n = order, failed;
        if (lapack && order >= LAPACK_FROM) {
            memcpy(factor, matrix, area * sizeof *factor);
            lapack->dpotrf("U", &n, factor, &n, &failed);
        } else {
            failed = !cholesky_small(factor, matrix, order);
        }
        for (ptrdiff_t i = 0; i < order; i++)
            for (ptrdiff_t j = i + 1; j < order; j++)
                factor[i * order + j] = 0;
        if (failed)
            fill_nan(factor, area);
    }
    return step + 1;
}

FI_INLINE void substitute(double *x, const double *lower, ptrdiff_t order, ptrdiff_t columns,
                          bool transposed) {
    for (ptrdiff_t turn = 0; turn < order; turn++) {
        const ptrdiff_t i = transposed ? order - 1 - turn : turn;
        const double inverse = 1 / lower[i * order + i];
        double *row = x + i * columns;
        for (ptrdiff_t j = 0; j < columns; j++)
            row[j] *= inverse;
        for (ptrdiff_t k = transposed ? 0 : i + 1; k < (transposed ? i : order); k++)
            add_scaled(x + k * columns, row, -lower[transposed ? i * order + k : k * order + i],
                       columns);
    }
}

// Further sizes: the number of columns, and whether to solve with the transpose.
HANDLER(solve_triangular) {
    (void)rows;
    const fi_lapack *lapack = step->machine->lapack;
    const ptrdiff_t order = step->sizes[1], columns = step->sizes[2];
    const bool transposed = step->sizes[3];
    memcpy(OPERAND(0), OPERAND(2), step->sizes[0] * order * columns * sizeof(double));
    for (ptrdiff_t which = 0; which < step->sizes[0]; which++) {
        double *x = OPERAND(0) + which * order * columns, one = 1;
        const double *lower = OPERAND(1) + which * order * order;
        int n = order, r = columns;
        if (lapack && order >= LAPACK_FROM)
            lapack->dtrsm("R", "U", transposed ? "T" : "N", "N", &r, &n, &one, lower, &n, x, &r);
        else if (columns == 1)
            substitute(x, lower, order, 1, transposed);
        else
            substitute(x, lower, order, columns, transposed);
    }
    return step + 1;
}

// Scratch holds the factors, the pivots and the columns. Returns whether the matrix is regular.
static bool factor_lu(const fi_step *step, double *scratch, const double *matrix, int **pivots) {
    int n = step->sizes[1], singular;
    *pivots = (int *)(scratch + (ptrdiff_t)n * n);
    memcpy(scratch, matrix, (size_t)n * n * sizeof *scratch);
    step->machine->lapack->dgetrf(&n, &n, scratch, &n, *pivots, &singular);
    return !singular;
}

// Further sizes: the number of columns, and the length of the scratch.
HANDLER(solve) {
    (void)rows;
    const ptrdiff_t order = step->sizes[1], columns = step->sizes[2];
    double *scratch = OPERAND(3), *turned = scratch + order * order + order;
    for (ptrdiff_t which = 0; which < step->sizes[0]; which++) {
        double *x = OPERAND(0) + which * order * columns;
        const double *right = OPERAND(2) + which * order * columns;
        int n = order, r = columns, *pivots, unused;
        if (!factor_lu(step, scratch, OPERAND(1) + which * order * order, &pivots)) {
            fill_nan(x, order * columns);
            continue;
        }
        for (ptrdiff_t k = 0; k < order * columns; k++)
            turned[k % columns * order + k / columns] = right[k];
        step->machine->lapack->dgetrs("T", &n, &r, scratch, &n, pivots, turned, &n, &unused);
        for (ptrdiff_t k = 0; k < order * columns; k++)
            x[k] = turned[k % columns * order + k / columns];
    }
    return step + 1;
}

// Gives the sign and the log of the magnitude. Further sizes: 2, and the length of the scratch.
HANDLER(determinant) {
    (void)rows;
    const ptrdiff_t order = step->sizes[1];
    double *scratch = OPERAND(2);
    for (ptrdiff_t which = 0; which < step->sizes[0]; which++) {
        int *pivots;
        double sign = factor_lu(step, scratch, OPERAND(1) + which * order * order, &pivots),
               sum = 0;
        for (ptrdiff_t i = 0; i < order; i++) {
            const double pivot = scratch[i * order + i];
            sign = (pivot < 0) != (pivots[i] != i + 1) ? -sign : sign;
            sum += log(fabs(pivot));
        }
        OPERAND(0)[2 * which] = sign;
        OPERAND(0)[2 * which + 1] = sum;
    }
    return step + 1;
}

static bool fits_lapack(const fi_step *step) {
    return step->sizes[1] > 0 && step->sizes[2] > 0 && (step->sizes[1] | step->sizes[2]) < INT_MAX;
}

static bool can_factor_lu(const fi_step *step) {
    const ptrdiff_t *sizes = step->sizes;
    return step->machine->lapack && fits_lapack(step) &&
           sizes[3] / sizes[1] >= sizes[1] + 1 + sizes[2];
}

ALWAYS(cholesky)
static fi_handler choose_triangular(const fi_step *step) {
    return fits_lapack(step) ? solve_triangular : NULL;
}
static fi_handler choose_solve(const fi_step *step) { return can_factor_lu(step) ? solve : NULL; }
static fi_handler choose_determinant(const fi_step *step) {
    return can_factor_lu(step) && step->sizes[2] == 2 ? determinant : NULL;
}

const fi_opcode FI_TARGETED(fi_factorization_opcodes)[] = {
    {"cholesky", 2, {"011", "011"}, choose_cholesky},
    {"solve_triangular", 4, {"012", "011", "012"}, choose_triangular},
    {"solve", 4, {"012", "011", "012", "w3"}, choose_solve},
    {"determinant", 4, {"02", "011", "w3"}, choose_determinant},
    {0},
};
