// Coordinate ascent on the evidence lower bound of a fully factorised distribution.
#include "factor.h"

// The expected log table of `owner`; and in `by_state`, for each state of `member` if it is one.
static double expected_log(const fi_network *network, const double *beliefs, int32_t owner,
                           int32_t member, double *by_state, double *scratch) {
    const double *inputs[FI_MAX_FAMILY];
    double *outputs[FI_MAX_FAMILY];
    for (int i = 0; i < fi_family_size(network, owner); i++) {
        inputs[i] = beliefs + network->state_start[fi_family(network, owner)[i]];
        outputs[i] = fi_family(network, owner)[i] == member ? by_state : NULL;
    }
    return average_table(network, owner, inputs, outputs, scratch);
}

static void update(const fi_network *network, int32_t v, const int32_t *families, int32_t count,
                   fi_iteration *run, double *sums, double *scratch) {
    int32_t size = network->sizes[v];
    double *belief = run->beliefs + network->state_start[v], *term = sums + size;
    memset(sums, 0, size * sizeof *sums);
    for (int32_t i = 0; i < count; i++) {
        expected_log(network, run->beliefs, families[i], v, term, scratch);
        for (int32_t state = 0; state < size; state++)
            sums[state] += term[state];
    }
    normalize_logs(sums, size);
    for (int32_t state = 0; state < size; state++) {
        run->change = fmax(run->change, fabs(sums[state] - belief[state]));
        belief[state] = sums[state];
    }
}

static double lower_bound(const fi_network *network, const double *beliefs, double *scratch) {
    double bound = 0;
    for (int32_t v = 0; v < network->count; v++)
        bound += expected_log(network, beliefs, v, -1, NULL, scratch);
    for (int32_t i = 0; i < network->state_start[network->count]; i++)
        bound -= beliefs[i] > 0 ? beliefs[i] * log(beliefs[i]) : 0;
    return bound;
}

int FI_TARGETED(fi_mean_field)(const fi_network *network, const int32_t *family_list_start,
                               const int32_t *families, fi_iteration *run, fi_control *control) {
    double *scratch = new_factor_scratch(network);
    double *sums = malloc(2 * sizeof(double) * network->state_start[network->count]);
    bool ready = scratch && sums;
    for (run->sweeps = 0, run->change = INFINITY; ready && should_go_on(run, control);) {
        run->sweeps++;
        run->change = 0;
        for (int32_t v = 0; v < network->count; v++)
            if (run->evidence[v] < 0)
                update(network, v, families + family_list_start[v],
                       family_list_start[v + 1] - family_list_start[v], run, sums, scratch);
    }
    if (ready)
        run->log_evidence = lower_bound(network, run->beliefs, scratch);
    free(scratch);
    free(sums);
    return ready ? 0 : -1;
}
