// Averages of one table under independent distributions of its variables.
#ifndef FI_BELIEFS_FACTOR_H
#define FI_BELIEFS_FACTOR_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "beliefs.h"

// Enough for `average_table` on any table.
static inline double *new_factor_scratch(const fi_network *network) {
    int64_t most = 1;
    for (int32_t v = 0; v < network->count; v++) {
        int64_t size = 1, total = 0;
        for (int i = 0; i < fi_family_size(network, v); i++) {
            total += size;
            size *= network->sizes[fi_family(network, v)[i]];
        }
        most = total > most ? total : most;
    }
    return malloc(2 * most * sizeof(double));
}

// Returns the average of v's table when member i follows `inputs[i]`. Where `outputs[i]` is not
// NULL, it gets the same average for each state of member i in turn.
static inline double average_table(const fi_network *network, int32_t v,
                                   const double *const *inputs, double *const *outputs,
                                   double *scratch) {
    const int32_t *family = fi_family(network, v);
    const double *table = network->tables + network->table_start[v];
    int members = fi_family_size(network, v);
    // prefix[i] is the outer product of the inputs before i.
    double *prefix[FI_MAX_FAMILY] = {scratch};
    int64_t rows = 1;
    scratch[0] = 1;
    for (int i = 0; i + 1 < members; rows *= network->sizes[family[i++]]) {
        int32_t size = network->sizes[family[i]];
        prefix[i + 1] = prefix[i] + rows;
        for (int64_t row = 0; row < rows; row++)
            for (int32_t state = 0; state < size; state++)
                prefix[i + 1][row * size + state] = prefix[i][row] * inputs[i][state];
    }
    double *reduced = prefix[members - 1] + rows;
    for (int i = members - 1; i >= 0; i--, table = reduced) {
        int32_t size = network->sizes[family[i]];
        if (outputs[i])
            memset(outputs[i], 0, size * sizeof(double));
        for (int64_t row = 0; row < rows; row++) {
            double sum = 0;
            for (int32_t state = 0; outputs[i] && state < size; state++)
                outputs[i][state] += prefix[i][row] * table[row * size + state];
            for (int32_t state = 0; state < size; state++)
                sum += inputs[i][state] * table[row * size + state];
            reduced[row] = sum;
        }
        rows /= i ? network->sizes[family[i - 1]] : 1;
    }
    return table[0];
}

// Turns logarithms into a distribution, in place, and returns the log of their total.
static inline double normalize_logs(double *values, int32_t size) {
    double largest = -INFINITY, total = 0;
    for (int32_t state = 0; state < size; state++)
        largest = values[state] > largest ? values[state] : largest;
    for (int32_t state = 0; state < size; state++)
        total += values[state] = exp(values[state] - largest);
    for (int32_t state = 0; state < size; state++)
        values[state] /= total;
    return largest + log(total);
}

static inline bool should_go_on(const fi_iteration *run, const fi_control *control) {
    return run->sweeps < run->max_sweeps && !(run->change < run->tolerance) && !fi_stopped(control);
}

#endif
