// The No-U-Turn sampler (Hoffman and Gelman, 2014) with multinomial draws from the trajectory
// (Betancourt, 2017). Momenta are whitened, so the metric appears only in the leapfrog step.
#include "metric.h"
#include "segment.h"
#include "simd/random.h"

#define DIVERGENT_ENERGY_ERROR 1000.0
#define LARGEST_LOG_WEIGHT 300.0

// One end of the trajectory. `force` is the whitened gradient.
typedef struct {
    double *position, *momentum, *force;
} tip;

// A run of consecutive states: its first and last momenta in the order made, and their total.
typedef struct {
    double *first, *last, *sum;
} span;

// A state that may become the next draw. Its gradient follows its position in memory.
typedef struct {
    double *position;
    double log_density, energy;
} candidate;

typedef enum { GROWING, TURNED, DIVERGED, HALTED } outcome;

typedef struct {
    fi_point_function function;
    packed_metric metric;
    size_t width;
    fi_stream *stream;
    const fi_control *control;
    int status;

    tip tips[2];
    double *gradient;
    candidate chosen, proposed;
    span whole;
    span pending[FI_MAX_TREE_DEPTH]; // Finished subtrees that wait for their siblings.

    // A state weighs exp(initial_energy - energy - log_unit).
    double initial_energy, log_unit, weight, subtree_weight;
    double acceptance_sum, steps;
} sampler;

size_t FI_TARGETED(fi_markov_workspace)(const fi_segment *segment, int max_depth) {
    size_t dim = segment->function.dim, rows = 13 + 3 * (size_t)max_depth;
    return LANES64 + packed_metric_size(&segment->metric, dim) + rows * padded(dim);
}

static void lay_out(sampler *s, const fi_segment *segment, int max_depth, double *memory) {
    size_t width = s->width = padded(segment->function.dim);
    s->metric = pack_metric(&segment->metric, segment->function.dim, &memory);
    for (int side = 0; side < 2; side++) {
        double *rows = take(&memory, 3 * width);
        s->tips[side] = (tip){rows, rows + width, rows + 2 * width};
    }
    s->gradient = take(&memory, width);
    s->chosen.position = take(&memory, 2 * width);
    s->proposed.position = take(&memory, 2 * width);
    s->whole.last = take(&memory, width);
    s->whole.sum = take(&memory, width);
    for (int level = 0; level < max_depth; level++) {
        double *rows = take(&memory, 3 * width);
        s->pending[level] = (span){rows, rows + width, rows + 2 * width};
    }
}

// Moves a tip by one step, and returns its energy.
FI_INLINE double leapfrog(sampler *s, tip end, double step, double *log_density) {
    size_t width = s->width;
    add_multiple(end.momentum, end.momentum, step / 2, end.force, width);
    drift(&s->metric, end.position, step, end.momentum, end.position);
    s->status = s->function.call(end.position, log_density, s->gradient, s->function.state);
    whiten_gradient(&s->metric, s->gradient, end.force);
    vf64 squares = {0};
    FOR_VECTORS(i, width) {
        vf64 momentum = vfma(vsplat(step / 2), vload(end.force + i), vload(end.momentum + i));
        vstore(end.momentum + i, momentum);
        squares += momentum * momentum;
    }
    return vsum(squares) / 2 - *log_density;
}

// Appends `later` to `earlier`, and tells whether the result turns back on itself. As in Stan, each
// half is also tested with the nearest state of the other, which catches a turn between them.
FI_INLINE bool join_turns(span earlier, span later, size_t width) {
    vf64 products[6] = {{0}};
    FOR_VECTORS(i, width) {
        vf64 start = vload(earlier.first + i), before = vload(earlier.last + i);
        vf64 after = vload(later.first + i), finish = vload(later.last + i);
        vf64 earlier_sum = vload(earlier.sum + i), later_sum = vload(later.sum + i);
        vf64 both = earlier_sum + later_sum, head = earlier_sum + after, tail = later_sum + before;
        products[0] = vfma(both, start, products[0]);
        products[1] = vfma(both, finish, products[1]);
        products[2] = vfma(head, start, products[2]);
        products[3] = vfma(head, after, products[3]);
        products[4] = vfma(tail, before, products[4]);
        products[5] = vfma(tail, finish, products[5]);
        vstore(earlier.sum + i, both);
        vstore(earlier.last + i, finish);
    }
    bool turned = false;
    FI_UNROLL for (int k = 0; k < 6; k++) turned |= vsum(products[k]) <= 0;
    return turned;
}

// The same for two single states, where the three tests are one. `pair` holds the first in `first`.
FI_INLINE bool pair_turns(span pair, const double *second, size_t width) {
    vf64 at_start = {0}, at_finish = {0};
    FOR_VECTORS(i, width) {
        vf64 start = vload(pair.first + i), finish = vload(second + i), both = start + finish;
        at_start = vfma(both, start, at_start);
        at_finish = vfma(both, finish, at_finish);
        vstore(pair.sum + i, both);
        vstore(pair.last + i, finish);
    }
    return (int)(vsum(at_start) <= 0) | (vsum(at_finish) <= 0);
}

// Adds a state to the subtree's weight, and proposes it in proportion to its own.
FI_INLINE void weigh(sampler *s, tip end, double log_density, double energy, bool is_first) {
    double gain = s->initial_energy - energy;
    if (gain - s->log_unit > LARGEST_LOG_WEIGHT) {
        double shrink = exp(s->log_unit - gain);
        s->weight *= shrink;
        s->subtree_weight *= shrink;
        s->log_unit = gain;
    }
    double weight = exp(gain - s->log_unit);
    double ratio = s->log_unit == 0 ? weight : exp(gain);
    s->acceptance_sum += ratio < 1 ? ratio : 1;
    s->subtree_weight += weight;
    if (is_first || fi_next_uniform(s->stream) * s->subtree_weight < weight) {
        copy_row(s->proposed.position, end.position, s->width);
        copy_row(s->proposed.position + s->width, s->gradient, s->width);
        s->proposed.log_density = log_density;
        s->proposed.energy = energy;
    }
}

// Grows 2^depth states from a tip, joining subtrees as the carries of a binary counter would.
FI_INLINE outcome grow_subtree(sampler *s, tip end, double step, int depth) {
    span *top = s->pending;
    s->subtree_weight = 0;
    for (size_t leaf = 0; leaf < (size_t)1 << depth; leaf++) {
        double log_density = 0, energy = leapfrog(s, end, step, &log_density);
        if (s->status || fi_stopped(s->control))
            return HALTED;
        s->steps++;
        if (!isfinite(energy) || energy - s->initial_energy > DIVERGENT_ENERGY_ERROR)
            return DIVERGED;
        weigh(s, end, log_density, energy, leaf == 0);
        if (leaf % 2 == 0) {
            copy_row(top->first, end.momentum, s->width);
            continue;
        }
        if (pair_turns(*top, end.momentum, s->width))
            return TURNED;
        for (size_t carry = leaf / 2; carry % 2; carry /= 2, top--)
            if (join_turns(top[-1], *top, s->width))
                return TURNED;
        top++;
    }
    return GROWING;
}

static void start_trajectory(sampler *s) {
    size_t width = s->width;
    tip end = s->tips[0];
    fi_fill_normal(s->stream, end.momentum, s->function.dim);
    copy_row(end.position, s->chosen.position, width);
    whiten_gradient(&s->metric, s->chosen.position + width, end.force);
    copy_row(s->tips[1].position, end.position, 3 * width);
    copy_row(s->whole.sum, end.momentum, width);
    s->initial_energy = dot(end.momentum, end.momentum, width) / 2 - s->chosen.log_density;
    s->chosen.energy = s->initial_energy;
    s->log_unit = s->acceptance_sum = s->steps = 0;
    s->weight = 1;
}

static outcome double_trajectory(sampler *s, double step, int depth) {
    int side = fi_next_uniform(s->stream) < 0.5;
    tip end = s->tips[side];
    s->whole.first = s->tips[!side].momentum;
    copy_row(s->whole.last, end.momentum, s->width);
    outcome result = grow_subtree(s, end, side ? step : -step, depth);
    if (result != GROWING)
        return result;
    // Favouring the new half over the old one leaves the target invariant and moves further.
    if (fi_next_uniform(s->stream) * s->weight < s->subtree_weight) {
        candidate spare = s->chosen;
        s->chosen = s->proposed;
        s->proposed = spare;
    }
    s->weight += s->subtree_weight;
    span added = depth ? s->pending[0] : (span){end.momentum, end.momentum, end.momentum};
    return join_turns(s->whole, added, s->width) ? TURNED : GROWING;
}

// Makes one transition and adds it to the record. Returns false if it was cut short.
static bool transition(sampler *s, fi_tuning *tuning, int max_depth, fi_record *record) {
    start_trajectory(s);
    outcome result = GROWING;
    int depth = 0;
    while (result == GROWING && depth < max_depth)
        result = double_trajectory(s, tuning->step, depth++);
    if (result == HALTED)
        return false;
    double acceptance = s->acceptance_sum / s->steps;
    record->log_density = s->chosen.log_density;
    record->energy = s->chosen.energy;
    record->acceptance += acceptance;
    record->step = tuning->step;
    record->evaluations += s->steps;
    record->depth = depth;
    record->divergences += result == DIVERGED;
    record->depth_limit_hits += result == GROWING;
    adapt_step(tuning, acceptance);
    return true;
}

int FI_TARGETED(fi_nuts)(fi_segment *segment, int max_depth, double *workspace) {
    size_t dim = segment->function.dim, bytes = dim * sizeof(double);
    sampler s = {
        .function = segment->function, .stream = segment->stream, .control = segment->control};
    lay_out(&s, segment, max_depth, aligned(workspace));
    memcpy(s.chosen.position, segment->position, bytes);
    s.status = s.function.call(s.chosen.position, &s.chosen.log_density,
                               s.chosen.position + s.width, s.function.state);
    unreported work = {0};
    for (segment->kept = 0; !s.status && segment->kept < segment->count;) {
        fi_record record = {0};
        for (size_t made = 0; made < segment->thin; made++)
            if (!transition(&s, segment->tuning, max_depth, &record))
                return s.status;
        if (segment->gradients)
            memcpy(segment->gradients + segment->kept * dim, s.chosen.position + s.width, bytes);
        memcpy(segment->position, s.chosen.position, bytes);
        keep_draw(segment, s.chosen.position, record, &work);
    }
    return s.status;
}
