// Gibbs sampling. Zeros in the tables can trap single-site updates, so each sweep begins with two
// Metropolis moves that redraw from the prior: everything, then a variable and its descendants.
#include <math.h>
#include <stdlib.h>

#include "network_sampling.h"
#include "simd/random.h"

typedef struct {
    const fi_network *network;
    const fi_gibbs_model *model;
    fi_stream *stream;
    int16_t *states, *saved;
    int64_t *entry; // per informed variable, where the current states point in its table
    uint8_t *redrawn;
    double *weights;
} chain;

static int64_t find_entry(const chain *c, int32_t v) {
    const int32_t *family = fi_family(c->network, v);
    int64_t entry = 0;
    for (int i = 0; i < fi_family_size(c->network, v); i++)
        entry = entry * c->network->sizes[family[i]] + c->states[family[i]];
    return c->network->table_start[v] + entry;
}

static int16_t pick(const double *weights, int32_t size, double remaining) {
    int16_t chosen = 0;
    for (int16_t state = 0; state < size && remaining >= 0; state++) {
        chosen = weights[state] > 0 ? state : chosen;
        remaining -= weights[state];
    }
    return chosen;
}

static void set_state(chain *c, int32_t v, int16_t state) {
    const fi_gibbs_model *model = c->model;
    int64_t change = state - c->states[v];
    c->states[v] = state;
    c->entry[v] += change;
    for (int32_t i = model->child_start[v]; change && i < model->child_start[v + 1]; i++)
        c->entry[model->children[i]] += change * model->child_strides[i];
}

static double log_likelihood(const chain *c) {
    double sum = 0;
    for (int32_t v = 0; v < c->network->count; v++)
        if (c->model->evidence[v] >= 0)
            sum += c->model->log_tables[c->entry[v]];
    return sum;
}

static void redraw_descendants(chain *c, bool everything) {
    const fi_gibbs_model *model = c->model;
    int32_t count = c->network->count;
    double before = log_likelihood(c);
    memcpy(c->saved, c->states, count * sizeof *c->states);
    memset(c->redrawn, everything, count);
    c->redrawn[fi_next_below(c->stream, count)] = true;
    for (int32_t v = 0; v < count; v++) {
        if (!c->redrawn[v] || !model->informed[v] || model->evidence[v] >= 0)
            continue;
        const double *row = c->network->tables + c->entry[v] - c->states[v];
        set_state(c, v, pick(row, c->network->sizes[v], fi_next_uniform(c->stream)));
        for (int32_t i = model->child_start[v]; i < model->child_start[v + 1]; i++)
            c->redrawn[model->children[i]] = true;
    }
    if (log(fi_next_uniform(c->stream)) >= log_likelihood(c) - before)
        for (int32_t v = 0; v < count; v++)
            set_state(c, v, c->saved[v]);
}

static const double *given_blanket(chain *c, int32_t v) {
    const fi_gibbs_model *model = c->model;
    int32_t size = c->network->sizes[v];
    double *weights = c->weights, largest = -INFINITY, total = 0;
    for (int32_t state = 0; state < size; state++) {
        int64_t change = state - c->states[v];
        double sum = model->log_tables[c->entry[v] + change];
        for (int32_t i = model->child_start[v]; i < model->child_start[v + 1]; i++)
            sum +=
                model->log_tables[c->entry[model->children[i]] + change * model->child_strides[i]];
        weights[state] = sum;
        largest = sum > largest ? sum : largest;
    }
    for (int32_t state = 0; state < size; state++) {
        double below = weights[state] - largest;
        total += weights[state] = below == 0 ? 1 : below < -700 ? 0 : exp(below);
    }
    for (int32_t state = 0; state < size; state++)
        weights[state] /= total;
    return weights;
}

// A variable without an observed descendant tells its parents nothing, and is simply drawn.
static void sweep(chain *c, double *sums) {
    const fi_network *network = c->network;
    for (int32_t v = 0; v < network->count; v++) {
        if (c->model->evidence[v] >= 0) {
            sums[network->state_start[v] + c->states[v]] += 1;
            continue;
        }
        const double *chances = c->model->informed[v]
                                    ? given_blanket(c, v)
                                    : network->tables + find_entry(c, v) - c->states[v];
        for (int32_t state = 0; state < network->sizes[v]; state++)
            sums[network->state_start[v] + state] += chances[state];
        set_state(c, v, pick(chances, network->sizes[v], fi_next_uniform(c->stream)));
    }
}

int FI_TARGETED(fi_gibbs)(const fi_network *network, const fi_gibbs_model *model, int16_t *states,
                          size_t sweeps, fi_stream *stream, double *sums, double *least_log_entry,
                          fi_control *control) {
    size_t count = network->count;
    chain c = {.network = network,
               .model = model,
               .stream = stream,
               .states = states,
               .saved = malloc(count * sizeof(int16_t)),
               .entry = malloc(count * sizeof(int64_t)),
               .redrawn = malloc(count),
               .weights = malloc(network->state_start[count] * sizeof(double))};
    bool ready = c.saved && c.entry && c.redrawn && c.weights;
    for (int32_t v = 0; ready && v < network->count; v++)
        c.entry[v] = find_entry(&c, v);
    for (size_t done = 0; ready && done < sweeps && !fi_stopped(control); done++) {
        redraw_descendants(&c, true);
        redraw_descendants(&c, false);
        sweep(&c, sums);
        fi_advance(control, 1);
    }
    *least_log_entry = INFINITY;
    for (int32_t v = 0; ready && v < network->count; v++)
        *least_log_entry = fmin(*least_log_entry, model->log_tables[find_entry(&c, v)]);
    free(c.saved);
    free(c.entry);
    free(c.redrawn);
    free(c.weights);
    return ready ? 0 : -1;
}
