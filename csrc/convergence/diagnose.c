// Rank-normalised split R-hat, effective sample sizes and Monte Carlo errors.
#include "argsort.h"
#include "autocovariance.h"
#include "convergence.h"
#include "simd/special.h"

typedef struct {
    size_t total;   // Draws of all chains.
    size_t split;   // Those in the half chains: all but the middle draws of odd chains.
    double *values; // The half chains one after another, then the middle draws.
    double *sorted, *folded, *series;
    item *order, *folded_order;
    double *scores; // The normal score of the rank 1 + i / 2, so that ties have theirs too.
    lag_workspace lags;
} workspace;

// Variances of the half chains in `series`.
typedef struct {
    double within, between;
} spread;

size_t FI_TARGETED(fi_diagnose_workspace)(fi_traces traces) {
    return 8 * traces.chains * traces.draws + LANES64 + 5 * transform_size(traces.draws / 2);
}

static workspace lay_out(fi_traces traces, double *memory) {
    size_t total = traces.chains * traces.draws, length = traces.draws / 2;
    size_t size = transform_size(length);
    double *rest = memory + 8 * total + LANES64;
    return (workspace){
        .total = total,
        .split = 2 * traces.chains * length,
        .values = memory,
        .sorted = memory + total,
        .folded = memory + 2 * total,
        .series = memory + 3 * total,
        .order = (item *)(memory + 4 * total),
        .folded_order = (item *)(memory + 5 * total),
        .scores = memory + 6 * total,
        .lags = {2 * traces.chains, length, size, rest, rest + size, rest + 2 * size,
                 rest + 3 * size, rest + 4 * size, false},
    };
}

// Blom's scores.
static void tabulate_scores(workspace *w) {
    vf64 offsets = {0};
    for (int lane = 0; lane < LANES64; lane++)
        offsets[lane] = lane;
    for (size_t i = 0; i < 2 * w->split - 1; i += LANES64) {
        vf64 ranks = 1 + (offsets + (double)i) / 2;
        vstore(w->scores + i, vndtri((ranks - 0.375) / ((double)w->split + 0.25)));
    }
}

static void gather(workspace *w, fi_traces traces, size_t column) {
    size_t length = w->lags.length, stride = traces.columns;
    for (size_t chain = 0; chain < traces.chains; chain++) {
        const double *from = traces.values + chain * traces.draws * stride + column;
        double *to = w->values + 2 * chain * length;
        for (size_t i = 0; i < length; i++) {
            to[i] = from[i * stride];
            to[length + i] = from[(traces.draws - length + i) * stride];
        }
        if (traces.draws % 2)
            w->values[w->split + chain] = from[length * stride];
    }
}

// Subtracts the mean and returns it. Measuring from the first value makes a constant exactly zero.
static double centre(double *values, size_t count) {
    double origin = values[0], rest = 0;
    vf64 even = {0}, odd = {0};
    size_t i = 0;
    for (; i + 2 * LANES64 <= count; i += 2 * LANES64) {
        even += vload(values + i) - origin;
        odd += vload(values + i + LANES64) - origin;
    }
    for (; i < count; i++)
        rest += values[i] - origin;
    double mean = origin + (vsum(even + odd) + rest) / (double)count;
    for (i = 0; i < count; i++)
        values[i] -= mean;
    return mean;
}

static spread centre_half_chains(workspace *w) {
    double mean = 0, squares = 0;
    for (size_t k = 0; k < w->lags.series; k++) {
        double change = centre(w->series + k * w->lags.length, w->lags.length) - mean;
        mean += change / (double)(k + 1);
        squares += change * change * (double)k / (double)(k + 1);
    }
    return (spread){direct_lag(&w->lags, w->series, 0) / (double)(w->split - w->lags.series),
                    squares / (double)(w->lags.series - 1)};
}

static double pooled_variance(const workspace *w, spread variances) {
    return variances.within * (1 - 1 / (double)w->lags.length) + variances.between;
}

static double r_hat(const workspace *w, spread variances) {
    return sqrt(pooled_variance(w, variances) / variances.within);
}

static double autocorrelation(workspace *w, spread variances, size_t lag) {
    double covariance = next_lag(&w->lags, w->series, lag) / (double)w->split;
    return 1 - (variances.within - covariance) / pooled_variance(w, variances);
}

// Geyer's initial monotone sequence: pairs of lags count while their sums stay positive.
static double effective_size(workspace *w, spread variances) {
    if (pooled_variance(w, variances) == 0)
        return (double)w->split;
    double even = 1, pair = even + autocorrelation(w, variances, 1);
    double sum = 0, ceiling = pair;
    for (size_t lag = 2; lag + 2 < w->lags.length && pair > 0; lag += 2) {
        ceiling = fmin(ceiling, pair);
        sum += ceiling;
        even = autocorrelation(w, variances, lag);
        pair = even + autocorrelation(w, variances, lag + 1);
    }
    double time = 2 * sum - 1 + (pair >= 0 || even > 0 ? even : 0);
    return (double)w->split / fmax(time, 1 / log10((double)w->split));
}

static double effective_size_of_series(workspace *w) {
    return effective_size(w, centre_half_chains(w));
}

static double quantile_effective_size(workspace *w, double level) {
    // Rounded as in scipy's mquantiles, which decides on which side a tie falls for ArviZ.
    double place = (double)w->total * level + (1 - level), share = place - floor(place);
    size_t above = (size_t)place;
    double quantile = (1 - share) * w->sorted[above - 1] + share * w->sorted[above];
    for (size_t i = 0; i < w->split; i++)
        w->series[i] = w->values[i] <= quantile ? 1.0 : 0.0;
    return effective_size_of_series(w);
}

static void drop_middle_draws(workspace *w) {
    for (size_t from = 0, to = 0; w->split < w->total && from < w->total; from++)
        if (position_of(w->order[from]) < w->split) {
            w->order[to] = w->order[from];
            w->sorted[to++] = w->sorted[from];
        }
}

static spread normalise_ranks(workspace *w, const double *sorted, const item *order) {
    for (size_t start = 0, end; start < w->split; start = end) {
        for (end = start + 1; end < w->split && sorted[end] == sorted[start];)
            end++;
        for (size_t i = start; i < end; i++)
            w->series[position_of(order[i])] = w->scores[start + end - 1];
    }
    return centre_half_chains(w);
}

// Sorts the distances from the median, by merging the sorted values from both ends inwards.
static void fold(workspace *w) {
    const double *sorted = w->sorted;
    double median = (sorted[w->split / 2 - 1] + sorted[w->split / 2]) / 2;
    size_t low = 0, high = w->split - 1;
    for (size_t slot = w->split; slot--;) {
        size_t is_low = median - sorted[low] > sorted[high] - median;
        size_t taken = high ^ ((low ^ high) & -is_low);
        w->folded[slot] = fabs(sorted[taken] - median);
        w->folded_order[slot] = w->order[taken];
        low += is_low;
        high -= 1 - is_low;
    }
}

// Overwrites the values. They are scaled to a unit range, so that fourth powers cannot overflow.
static void measure_errors(workspace *w, double range, fi_diagnosis *result) {
    double *values = w->values, total = (double)w->total, shrink = 1 / range;
    centre(values, w->total);
    for (size_t i = 0; i < w->total; i++) {
        w->series[i] = values[i] * shrink;
        values[i] = w->series[i] * w->series[i];
    }
    double variance = centre(values, w->total);
    double variance_of_squares = sum_of_products(values, values, w->total) / total;
    result->mcse_mean = range * sqrt(variance * total / (total - 1) / effective_size_of_series(w));
    memcpy(w->series, values, w->split * sizeof(double));
    result->mcse_sd =
        range * sqrt(variance_of_squares / effective_size_of_series(w) / (4 * variance));
}

static fi_diagnosis diagnose_values(workspace *w) {
    fi_diagnosis result = {NAN, NAN, NAN, NAN, NAN};
    int64_t finite = 1;
    for (size_t i = 0; i < w->total; i++) {
        finite &= fabs(w->values[i]) < INFINITY;
        w->order[i] = i;
    }
    if (!finite)
        return result;
    argsort(w->values, w->order, w->folded_order, w->total);
    for (size_t i = 0; i < w->total; i++)
        w->sorted[i] = w->values[position_of(w->order[i])];
    double range = w->sorted[w->total - 1] - w->sorted[0];
    if (range == 0)
        return result;
    result.ess_tail = fmin(quantile_effective_size(w, 0.05), quantile_effective_size(w, 0.95));
    drop_middle_draws(w);
    spread bulk = normalise_ranks(w, w->sorted, w->order);
    result.ess_bulk = effective_size(w, bulk);
    fold(w);
    result.r_hat = fmax(r_hat(w, bulk), r_hat(w, normalise_ranks(w, w->folded, w->folded_order)));
    measure_errors(w, range, &result);
    return result;
}

void FI_TARGETED(fi_diagnose)(fi_traces traces, size_t first, size_t count, fi_diagnosis *results,
                              double *memory, const fi_control *control) {
    workspace w = lay_out(traces, memory);
    tabulate_scores(&w);
    for (size_t k = 0; k < count && !fi_stopped(control); k++) {
        gather(&w, traces, first + k);
        results[k] = diagnose_values(&w);
    }
}
