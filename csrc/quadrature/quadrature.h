// Sums of a density, and of the first two moments of some quantities, over the nodes of a rule.
#ifndef FI_QUADRATURE_H
#define FI_QUADRATURE_H

#include <stdint.h>

#include "core/control.h"
#include "core/functions.h"
#include "simd/dispatch.h"

// A kernel returns 0, one of these, or the status with which the model's function failed.
enum { FI_UNFINISHED = INT32_MIN, FI_NO_MEMORY };

enum { FI_MAX_BATCH = 256, FI_MAX_GRID_RANK = 8 };

// Student t kernels: term k is heights[k] - (dofs[k] + rank) / 2 * log1p(r^2 / dofs[k]), where
// r = |whiteners[k] (x - centres[k])|.
typedef struct {
    size_t count;
    const double *centres;   // (count, dim)
    const double *whiteners; // (count, rank, dim)
    const double *dofs, *heights;
} fi_mixture;

// z -> exp(f(centre + factor z) - shift), times term `piece`'s share of the mixture at that point.
// f is row 0 of the function. Each further row is a quantity q, summed as u = (q - offset) * scale.
typedef struct {
    fi_batch_function function;
    size_t rank, batch, piece;
    const double *centre, *factor; // (dim), (dim, rank)
    double shift;
    const double *offsets, *scales;
    const int64_t *orders; // The highest moment of each quantity that the witness follows.
    fi_mixture mixture;
} fi_integrand;

// With w a node's weight, `sums` has rows w u, w u^2, and then w |u| and w u^2 over nodes of tiny
// weight only. Column 0 is for u = 1, and each quantity has a further column.
//
// A node's witness is w (1 + the sum over quantities of v^2 or, at order 1, sqrt(1 + v^2)), with v
// a little more than u. It is one positive function that is large or rough wherever any moment is.
enum { FI_SUM_ROWS = 4 };

// A product rule, of which only the nodes that matter are visited: those joined to the seeds
// through neighbours whose witness is above the threshold.
typedef struct {
    const int64_t *lengths;            // (rank)
    const double *nodes, *log_weights; // Axis after axis.
    const int64_t *middle;             // (rank): a node that always counts as above the threshold
    int64_t reach;                     // The seeds lie this near to it along axis 0.
    double threshold;
    int64_t budget;
} fi_grid;

typedef struct {
    double *sums, *masses; // `masses` is the weight on each plane, laid out like the nodes.
    double fringe;         // The total witness of visited nodes below the threshold.
    int64_t evaluations, kept;
    int32_t *kept_indices; // NULL, or (budget, rank): the nodes above the threshold
    double *kept_weights;
} fi_grid_result;

FI_KERNEL(int, fi_grid_sums,
          (const fi_integrand *integrand, const fi_grid *grid, fi_grid_result *result,
           const fi_control *control));

// One rule on [-1, 1]^rank, applied to boxes in s, where z = sinh(3 sinh(s / 3)).
typedef struct {
    size_t count, size;
    const double *middles, *halves; // (count, rank)
    const double *nodes, *weights;  // (rank, size), (size)
} fi_boxes;

// `sums` has a block per box. `witnesses`, (count, size), leaves out the rule's weights.
FI_KERNEL(int, fi_box_sums,
          (const fi_integrand *integrand, const fi_boxes *boxes, double *sums, double *witnesses,
           const fi_control *control));

// Nodes z, (rank, count), with the given log weights. `weights` receives each node's w.
FI_KERNEL(int, fi_point_sums,
          (const fi_integrand *integrand, const double *z, const double *log_weights, size_t count,
           double *sums, double *weights, const fi_control *control));

// Importance draws z, (rank, count), to points (dim, count) and the log ratios of the density to
// the whole mixture.
FI_KERNEL(int, fi_weigh_draws,
          (const fi_integrand *integrand, const double *z, size_t count, double *points,
           double *log_ratios, const fi_control *control));

// The state of a batch function of z. With t = z[0] it replaces each other z[i] by
// a[i] t + b[i] t^2 + exp(c[i] t) z[i], calls the integrand's function at centre + factor z, and
// adds to row 0 the log Jacobian of the first step, less the shift.
typedef struct {
    fi_integrand inner;
    const double *coefficients; // Rows a, b and c: (3, rank)
    double *memory;             // Starts as NULL. The state's owner frees it.
} fi_warp;

FI_KERNEL(int, fi_warped_call, (const double *z, size_t count, double *values, void *state));

// Ascends by BFGS in z, where x = centre + factor z, from each row of `z` (count, dim), in place.
// A climb ends early once |z| < 1, since it is then on the peak that is already known.
FI_KERNEL(int, fi_climb,
          (const fi_point_function *function, const double *centre, const double *factor, double *z,
           size_t count, int64_t budget, double *heights, const fi_control *control));

#endif
