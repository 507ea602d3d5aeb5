// Random-walk Metropolis with normal proposals shaped by the metric.
#include "metric.h"
#include "segment.h"
#include "simd/random.h"

int FI_TARGETED(fi_metropolis)(fi_segment *segment, double *workspace) {
    fi_point_function function = segment->function;
    fi_stream *stream = segment->stream;
    size_t width = padded(function.dim), bytes = function.dim * sizeof(double);
    double *memory = aligned(workspace);
    packed_metric metric = pack_metric(&segment->metric, function.dim, &memory);
    double *position = memcpy(take(&memory, width), segment->position, bytes);
    double *proposal = take(&memory, width), *noise = take(&memory, width);
    double *unused_gradient = take(&memory, width);

    double log_density = 0;
    int status = function.call(position, &log_density, unused_gradient, function.state);
    unreported work = {0};
    for (segment->kept = 0; !status && segment->kept < segment->count;) {
        fi_record record = {.evaluations = (double)segment->thin};
        for (size_t made = 0; made < segment->thin; made++) {
            record.step = segment->tuning->step;
            fi_fill_normal(stream, noise, function.dim);
            drift(&metric, position, record.step, noise, proposal);
            double proposed = 0;
            status = function.call(proposal, &proposed, unused_gradient, function.state);
            if (status || fi_stopped(segment->control))
                return status;
            double acceptance = isfinite(proposed) ? fmin(exp(proposed - log_density), 1) : 0;
            if (fi_next_uniform(stream) < acceptance) {
                copy_row(position, proposal, width);
                log_density = proposed;
            }
            record.acceptance += acceptance;
            adapt_step(segment->tuning, acceptance);
        }
        record.log_density = log_density;
        memcpy(segment->position, position, bytes);
        keep_draw(segment, position, record, &work);
    }
    return status;
}
