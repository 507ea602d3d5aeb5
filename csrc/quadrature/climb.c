// Quick, rough ascents from many starts, to learn whether a density has other peaks or ridges.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "quadrature/quadrature.h"

typedef struct {
    double height, *z, *gradient;
} position;

typedef struct {
    const fi_point_function *function;
    const double *centre, *factor;
    const fi_control *control;
    size_t dim;
    int64_t left;
    int status;
    position here, trial, best;
    double *x, *x_gradient, *direction, *turn, *inverse;
} climber;

static double dot(const double *a, const double *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void swap(position *a, position *b) {
    position held = *a;
    *a = *b;
    *b = held;
}

static bool may_go_on(const climber *c) { return c->left > 0 && !c->status; }

static bool is_home(const climber *c, const position *p) { return dot(p->z, p->z, c->dim) < 1; }

// The height is -inf wherever it or the gradient is not finite.
static void measure(climber *c, position *p) {
    size_t dim = c->dim;
    for (size_t i = 0; i < dim; i++)
        c->x[i] = c->centre[i] + dot(c->factor + i * dim, p->z, dim);
    c->left--;
    c->status = fi_stopped(c->control)
                    ? FI_UNFINISHED
                    : c->function->call(c->x, &p->height, c->x_gradient, c->function->state);
    memset(p->gradient, 0, dim * sizeof *p->gradient);
    for (size_t i = 0; i < dim; i++)
        for (size_t j = 0; j < dim; j++)
            p->gradient[j] += c->factor[i * dim + j] * c->x_gradient[i];
    if (c->status || !isfinite(p->height + dot(p->gradient, p->gradient, dim)))
        p->height = -INFINITY;
}

// Shortens the step until it rises, or lengthens it while the slope stays steep. Fills `best`.
static bool search_line(climber *c, double slope) {
    size_t dim = c->dim;
    double room = 1 + sqrt(dot(c->here.z, c->here.z, dim));
    double longest = room / sqrt(dot(c->direction, c->direction, dim)), step = fmin(1, longest);
    bool shortened = false;
    c->best.height = c->here.height;
    while (may_go_on(c)) {
        for (size_t i = 0; i < dim; i++)
            c->trial.z[i] = c->here.z[i] + step * c->direction[i];
        measure(c, &c->trial);
        if (c->trial.height > c->best.height) {
            swap(&c->best, &c->trial);
            bool steep = dot(c->best.gradient, c->direction, dim) > 0.3 * slope;
            if (shortened || !steep || step >= longest || is_home(c, &c->best))
                break;
            step = fmin(4 * step, longest);
        } else if (c->best.height > c->here.height || step * slope < 1e-7) {
            break;
        } else {
            step /= 3;
            shortened = true;
        }
    }
    return c->best.height > c->here.height;
}

// BFGS on the inverse curvature. Overwrites `here` with the step and the fall in gradient.
static void learn_curvature(climber *c) {
    size_t dim = c->dim;
    double *step = c->here.z, *fall = c->here.gradient;
    for (size_t i = 0; i < dim; i++) {
        step[i] = c->best.z[i] - step[i];
        fall[i] -= c->best.gradient[i];
    }
    double bend = dot(step, fall, dim);
    if (!(bend > 0))
        return;
    for (size_t i = 0; i < dim; i++)
        c->turn[i] = dot(c->inverse + i * dim, fall, dim) / bend;
    double gain = (1 + dot(fall, c->turn, dim)) / bend;
    for (size_t i = 0; i < dim; i++)
        for (size_t j = 0; j < dim; j++)
            c->inverse[i * dim + j] +=
                gain * step[i] * step[j] - step[i] * c->turn[j] - c->turn[i] * step[j];
}

static void forget_curvature(climber *c) {
    for (size_t i = 0; i < c->dim * c->dim; i++)
        c->inverse[i] = i % (c->dim + 1) == 0;
}

static void ascend(climber *c) {
    size_t dim = c->dim;
    measure(c, &c->here);
    while (c->here.height == -INFINITY && may_go_on(c) && !is_home(c, &c->here)) {
        for (size_t i = 0; i < dim; i++)
            c->here.z[i] /= 2;
        measure(c, &c->here);
    }
    forget_curvature(c);
    // Curvature learnt on a steep wall stalls the climb beyond it, so a stall earns a fresh start.
    for (bool fresh = true; may_go_on(c) && !is_home(c, &c->here);) {
        for (size_t i = 0; i < dim; i++)
            c->direction[i] = dot(c->inverse + i * dim, c->here.gradient, dim);
        double slope = dot(c->direction, c->here.gradient, dim);
        if (slope > 1e-6 && search_line(c, slope)) {
            learn_curvature(c);
            swap(&c->here, &c->best);
            fresh = false;
        } else if (fresh) {
            break;
        } else {
            forget_curvature(c);
            fresh = true;
        }
    }
}

int FI_TARGETED(fi_climb)(const fi_point_function *function, const double *centre,
                          const double *factor, double *z, size_t count, int64_t budget,
                          double *heights, const fi_control *control) {
    size_t dim = function->dim;
    climber c = {
        .function = function, .centre = centre, .factor = factor, .control = control, .dim = dim};
    double **vectors[] = {&c.here.z,    &c.here.gradient, &c.trial.z, &c.trial.gradient,
                          &c.best.z,    &c.best.gradient, &c.x,       &c.x_gradient,
                          &c.direction, &c.turn,          &c.inverse};
    size_t vector_count = sizeof vectors / sizeof *vectors;
    double *memory = calloc((vector_count + dim) * dim, sizeof *memory);
    if (!memory)
        return FI_NO_MEMORY;
    for (size_t i = 0; i < vector_count; i++)
        *vectors[i] = memory + i * dim;
    for (size_t start = 0; start < count && !c.status; start++) {
        memcpy(c.here.z, z + start * dim, dim * sizeof *z);
        c.left = budget;
        ascend(&c);
        memcpy(z + start * dim, c.here.z, dim * sizeof *z);
        heights[start] = c.here.height;
    }
    free(memory);
    return c.status;
}
