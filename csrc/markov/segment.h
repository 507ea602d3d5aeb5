// What both samplers do between transitions: adapt the step size, keep draws, report progress.
#ifndef FI_MARKOV_SEGMENT_H
#define FI_MARKOV_SEGMENT_H

#include <math.h>
#include <string.h>

#include "markov.h"

// Threads share the progress counter, so it is not touched on every draw of a cheap model.
#define EVALUATIONS_PER_REPORT 64

// A Robbins-Monro step on the log of the step size. Rejections grow about as its square, which
// gives the slope. The gain falls only when the error changes sign (Kesten's rule), so a step size
// that is wrong by orders of magnitude is still mended at full speed.
static inline void adapt_step(fi_tuning *tuning, double acceptance) {
    if (tuning->clock == 0)
        return;
    double error = acceptance - tuning->target;
    tuning->clock += error * tuning->last_error < 0;
    tuning->last_error = error;
    double root = sqrt(tuning->clock);
    double change = error / (2 * (1 - tuning->target) * root * sqrt(root));
    double step = tuning->step * exp(change < -1 ? -1 : change);
    tuning->step = step < 1e-100 ? 1e-100 : step > 1e100 ? 1e100 : step;
}

typedef struct {
    double evaluations;
    int64_t draws;
} unreported;

static inline void keep_draw(fi_segment *segment, const double *position, fi_record record,
                             unreported *work) {
    size_t dim = segment->function.dim;
    memcpy(segment->points + segment->kept * dim, position, dim * sizeof(double));
    record.acceptance /= (double)segment->thin;
    segment->records[segment->kept++] = record;
    work->draws++;
    work->evaluations += record.evaluations;
    if (work->evaluations >= EVALUATIONS_PER_REPORT || segment->kept == segment->count) {
        fi_advance(segment->control, work->draws);
        *work = (unreported){0};
    }
}

#endif
