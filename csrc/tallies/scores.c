// Family scores and G tests from a crossing.
#include "crossing.h"
#include "simd/special.h"

// A row of counts scores the sum of `term` over its cells, less `term` of its total. That is its
// log likelihood without a prior, and its Dirichlet marginal likelihood with one.
typedef struct {
    const double *n_log_n;
    double prior[2], log_gamma_prior[2];
} scorer;

enum { CELL, ROW };

static double log_gamma(double x) { return vlgamma(vsplat(x))[0]; }

static scorer new_scorer(const fi_dataset *data, double prior_size, double cells, int32_t states) {
    scorer s = {data->n_log_n, {prior_size / cells, prior_size / cells * states}, {0, 0}};
    for (int kind = CELL; prior_size > 0 && kind <= ROW; kind++)
        s.log_gamma_prior[kind] = log_gamma(s.prior[kind]);
    return s;
}

static inline double term(const scorer *s, int kind, int32_t count) {
    if (s->prior[kind] == 0)
        return s->n_log_n[count];
    return count ? log_gamma(s->prior[kind] + count) - s->log_gamma_prior[kind] : 0;
}

static void score_additions(const crossing *c, const scorer *scorers, double *scores) {
    const fi_dataset *data = c->data;
    for (int32_t v = 0; v < data->count; v++) {
        double sum = 0;
        for (int32_t slot = data->slot_start[v], end = slot + data->sizes[v]; slot < end; slot++) {
            int32_t total = 0;
            for (size_t state = 0; state < (size_t)c->child_size; state++) {
                total += c->counts[state * data->slots + slot];
                sum += term(scorers + v, CELL, c->counts[state * data->slots + slot]);
            }
            sum -= term(scorers + v, ROW, total);
        }
        scores[v] += sum;
    }
}

// The family's score after summing out the axis of this size and stride.
static double score_without(const crossing *c, double prior_size, int32_t size, int32_t stride) {
    scorer s = new_scorer(c->data, prior_size, c->cells / size, c->child_size);
    double score = 0;
    for (int32_t outer = 0; outer < c->cells; outer += size * stride)
        for (int32_t row = outer; row < outer + stride; row += c->child_size) {
            int32_t total = 0;
            for (int32_t cell = row; cell < row + c->child_size; cell++) {
                int32_t count = 0;
                for (int32_t state = 0; state < size; state++)
                    count += c->cell_sizes[cell + state * stride + 1];
                total += count;
                score += term(&s, CELL, count);
            }
            score -= term(&s, ROW, total);
        }
    return score;
}

int FI_TARGETED(fi_toggle_scores)(const fi_dataset *data, const int32_t *family, int count,
                                  double prior_size, double *scores) {
    crossing c;
    scorer *scorers = malloc(data->count * sizeof *scorers);
    bool ready = FI_TARGETED(open_crossing)(&c, data, family, count) && scorers;
    for (int32_t v = 0; ready && v < data->count; v++) {
        scorers[v] = new_scorer(data, prior_size, (double)c.cells * data->sizes[v], c.child_size);
        scores[v] = 0;
    }
    while (ready && FI_TARGETED(next_combination)(&c))
        score_additions(&c, scorers, scores);
    if (ready)
        scores[family[count - 1]] = score_without(&c, prior_size, 1, c.cells);
    for (int32_t i = count - 2, stride = c.child_size; ready && i >= 0; i--) {
        scores[family[i]] = score_without(&c, prior_size, data->sizes[family[i]], stride);
        stride *= data->sizes[family[i]];
    }
    FI_TARGETED(close_crossing)(&c);
    free(scorers);
    return ready ? 0 : -1;
}

// One stratum's share. Rows and columns that never occur in it carry no freedom.
static void test_stratum(const crossing *c, int32_t v, double *statistic, double *freedom) {
    const double *n_log_n = c->data->n_log_n;
    const int32_t *counts = c->counts + c->data->slot_start[v];
    size_t slots = c->data->slots, rows = c->child_size, columns = c->data->sizes[v];
    int32_t total = 0, filled_rows = 0, filled_columns = 0;
    double sum = 0;
    for (size_t row = 0; row < rows; row++) {
        int32_t margin = 0;
        for (size_t column = 0; column < columns; column++) {
            margin += counts[row * slots + column];
            sum += n_log_n[counts[row * slots + column]];
        }
        sum -= n_log_n[margin];
        filled_rows += margin > 0;
        total += margin;
    }
    for (size_t column = 0; column < columns; column++) {
        int32_t margin = 0;
        for (size_t row = 0; row < rows; row++)
            margin += counts[row * slots + column];
        sum -= n_log_n[margin];
        filled_columns += margin > 0;
    }
    if (filled_rows > 1 && filled_columns > 1) {
        *statistic += 2 * (sum + n_log_n[total]);
        *freedom += (filled_rows - 1.0) * (filled_columns - 1.0);
    }
}

int FI_TARGETED(fi_independence_tests)(const fi_dataset *data, const int32_t *family, int count,
                                       double *statistics, double *freedom) {
    crossing c;
    bool ready = FI_TARGETED(open_crossing)(&c, data, family, count);
    for (int32_t v = 0; v < data->count; v++)
        statistics[v] = freedom[v] = 0;
    while (ready && FI_TARGETED(next_combination)(&c))
        for (int32_t v = 0; v < data->count; v++)
            test_stratum(&c, v, statistics + v, freedom + v);
    FI_TARGETED(close_crossing)(&c);
    return ready ? 0 : -1;
}
