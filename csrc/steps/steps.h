// Newton and trust-region steps towards the top of a small dense quadratic.
//
// Matrices are (dim, dim) in row order, and only their lower triangles are read.
#ifndef FI_STEPS_H
#define FI_STEPS_H

#include <stddef.h>

#include "simd/dispatch.h"

typedef struct {
    double decrement;   // The step's length in standard errors; infinite without a factor.
    double log_det;     // Of -hessian.
    double least_pivot; // As a share of its diagonal entry; not above 0 without a factor.
    double resolution;  // The spacing of floats around the point, in standard errors.
} fi_newton_figures;

// Factors -hessian = L L' and solves for the Newton step. The least pivot is NaN if any input is
// not finite.
FI_KERNEL(fi_newton_figures, fi_newton_step,
          (size_t dim, const double *point, const double *gradient, const double *hessian,
           double *factor, double *step));

// The best step with |scale * step| <= radius (1 + slack), for a negative definite Hessian, by the
// iteration of More and Sorensen (1983). Returns the gain that it predicts, or NaN on failure.
// `work` holds dim (dim + 1) numbers.
FI_KERNEL(double, fi_bounded_step,
          (size_t dim, const double *gradient, const double *hessian, const double *scale,
           double radius, double slack, double *work, double *step));

// Makes a negative definite `model` of a Hessian, by giving each eigenvalue of hessian / scale^2 a
// negative sign and adding `ridge` times the largest to its size. `curve` gets the direction of the
// highest one, whose share of the largest is returned. `work` holds 2 dim^2 numbers.
FI_KERNEL(double, fi_turn_down,
          (size_t dim, const double *hessian, const double *scale, double ridge, double *work,
           double *model, double *curve));

// Multiplies `vector` in place by the L-BFGS inverse curvature (Nocedal, 1980) of `count` pairs of
// rows, oldest first, over a diagonal. `work` holds 2 count numbers.
FI_KERNEL(void, fi_secant_direction,
          (size_t dim, size_t count, const double *moves, const double *changes,
           const double *diagonal, double *work, double *vector));

// scale = max(sqrt|diagonal|, memory * scale), leaving it alone where the diagonal is zero.
FI_KERNEL(void, fi_track_scale, (size_t dim, const double *hessian, double memory, double *scale));

FI_KERNEL(double, fi_scaled_length, (size_t dim, const double *scale, const double *step));

#endif
