// Walks down the tree choosing the variables that each step summed out: the best combination
// (Dawid, 1992) or a draw from the posterior.
#include "state.h"

typedef struct {
    view views[3];
    axis given[2 * MAX_AXES], summed[2 * MAX_AXES];
    int given_count, summed_count;
} choice;

static void prepare(propagation *p, int32_t id, choice *c) {
    c->views[OUT] = value_of(p, id);
    c->views[LEFT] = value_of(p, p->tensors[id].left);
    c->views[RIGHT] = value_of(p, p->tensors[id].right);
    int count = merge_axes(p, c->views, c->given);
    c->given_count = c->summed_count = 0;
    for (int i = 0; i < count; i++)
        if (c->given[i].stride[OUT])
            c->given[c->given_count++] = c->given[i];
        else
            c->summed[c->summed_count++] = c->given[i];
}

static void choose(const choice *c, semiring ring, int lane, double uniform, int16_t *states) {
    int64_t at[3] = {lane, lane, lane};
    int32_t digits[2 * MAX_AXES];
    for (int i = 0; i < c->given_count; i++)
        FI_UNROLL for (int k = 0; k < 3; k++) at[k] +=
            c->given[i].stride[k] * states[c->given[i].variable];
    for (int i = 0; i < c->summed_count; i++)
        digits[i] = 0;
    double total = c->views[OUT].data[at[OUT]], best = -INFINITY;
    double remaining = ring == SUM_PRODUCT ? uniform * total : uniform;
    do {
        double a = c->views[LEFT].data[at[LEFT]], b = c->views[RIGHT].data[at[RIGHT]];
        if (ring == MAX_SUM) {
            if (a + b <= best)
                continue;
            best = a + b;
        } else {
            // If rounding leaves some of the uniform over, the last possible combination stands.
            double weight = ring == SUM_PRODUCT ? a * b : exp(a + b - total);
            if (weight == 0)
                continue;
            remaining -= weight;
        }
        for (int i = 0; i < c->summed_count; i++)
            states[c->summed[i].variable] = (int16_t)digits[i];
    } while (remaining >= 0 && advance(c->summed, c->summed_count, digits, at));
}

static void start_from_evidence(const propagation *p, int lane, int16_t *states) {
    for (int32_t v = 0; v < p->network->count; v++) {
        int16_t known = p->is_axis[v] ? 0 : p->states[(size_t)v * p->lanes + lane];
        states[v] = p->log_evidence[lane] > -INFINITY ? known : -1;
    }
}

void FI_TARGETED(complete_rows)(propagation *p) {
    const fi_query *q = p->query;
    size_t first = p->first_row * q->draws, total = p->rows * q->draws;
    int32_t variables = p->network->count;
    choice c;
    for (size_t i = 0; i < total; i++)
        start_from_evidence(p, (int)(i / q->draws), q->completions + (first + i) * variables);
    for (int32_t k = p->active_count - 1; k >= 0 && p->active[k] >= variables; k--) {
        prepare(p, p->active[k], &c);
        for (int lane = 0; c.summed_count && lane < p->rows; lane++) {
            if (p->log_evidence[lane] == -INFINITY || fi_stopped(p->control))
                continue;
            for (size_t i = first + lane * q->draws, end = i + q->draws; i < end; i++) {
                size_t place = i * p->tree->step_count + (p->active[k] - variables);
                choose(&c, p->ring, lane, q->maximize ? 0 : q->uniforms[place],
                       q->completions + i * variables);
            }
        }
    }
}
