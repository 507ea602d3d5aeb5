// Each loop is one short pass over a stretch that fits in cache, which the compiler vectorises.
#include <stdbool.h>
#include <string.h>

#include "patches/patches.h"

// Keeps weights normal numbers, and a missing pixel tied to something.
#define LEAST_SHARE 1e-5f

// A stretch of values, and room for the result of the next pass.
typedef struct {
    float *values, *spare;
    int64_t count;
} stretch;

static void take_result(stretch *s, int64_t count) { *s = (stretch){s->spare, s->values, count}; }

static void add_squares(bool first, float *restrict sums, const float *restrict means,
                        int64_t offset, float emphasis, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float gap = means[i] - means[i + offset];
        sums[i] = first ? emphasis * gap * gap : sums[i] + emphasis * gap * gap;
    }
}

// Sums threes `stride` apart, which shortens the stretch by a stride at each end.
static void pool(stretch *s, int64_t stride) {
    const float *restrict in = s->values;
    float *restrict out = s->spare;
    int64_t count = s->count - 2 * stride;
    for (int64_t i = 0; i < count; i++)
        out[i] = in[i] + in[i + stride] + in[i + 2 * stride];
    take_result(s, count);
}

// Pools along the last axis, and turns the sums into weights.
static void pool_and_weigh(stretch *s, float scale, float strength) {
    const float *restrict in = s->values;
    float *restrict out = s->spare;
    int64_t count = s->count - 2;
    for (int64_t i = 0; i < count; i++) {
        float share = scale / ((in[i] + in[i + 1]) + (in[i + 2] + scale));
        share = share > LEAST_SHARE ? share : LEAST_SHARE;
        share *= share;
        out[i] = share * share * strength;
    }
    take_result(s, count);
}

// Adds the pull of both neighbours; `bonds` begins one offset before the pixels.
static void add_pulls(bool first, float *restrict pulls, float *restrict totals,
                      const float *restrict bonds, const float *restrict means, int64_t offset,
                      int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        pulls[i] += bonds[i] * means[i - offset] + bonds[i + offset] * means[i + offset];
        if (first)
            totals[i] += bonds[i] + bonds[i + offset];
    }
}

static void combine(const fi_patch_sweep *sweep, int64_t start, float tension,
                    const float *restrict pulls, const float *restrict totals, int64_t count) {
    const float *restrict observed = sweep->observed + start;
    const float *restrict precisions = sweep->precisions ? sweep->precisions + start : NULL;
    float *restrict means = sweep->next_means + start, *restrict variances =
                                                           sweep->variances + start;
    for (int64_t i = 0; i < count; i++) {
        float precision = precisions ? precisions[i] : 1;
        variances[i] = 1 / (precision + tension * totals[i]);
        means[i] = (precision * observed[i] + tension * pulls[i]) * variances[i];
    }
}

void FI_TARGETED(fi_sweep_patches)(const fi_patch_sweep *sweep, int64_t begin, int64_t end,
                                   float *scratch) {
    int64_t count = end - begin, reach = 0, longest = 0;
    float patch = 1, *totals = scratch, *pulls = scratch + count;
    for (int64_t axis = 0; axis < sweep->axes; axis++, patch *= 3)
        reach += 2 * sweep->strides[axis];
    for (int64_t bond = 0; bond < sweep->bonds; bond++)
        longest = sweep->offsets[bond] > longest ? sweep->offsets[bond] : longest;
    float *work = pulls + sweep->channels * count;
    memset(scratch, 0, (work - scratch) * sizeof *scratch);
    for (int64_t bond = 0; bond < sweep->bonds; bond++) {
        int64_t offset = sweep->offsets[bond];
        stretch s = {work, work + count + longest + 2 * reach, count + offset + 2 * reach};
        for (int64_t c = 0; c < sweep->channels; c++)
            add_squares(c == 0, s.values, sweep->means + c * sweep->length + begin - offset - reach,
                        offset, sweep->emphases[c], s.count);
        for (int64_t axis = 0; axis + 1 < sweep->axes; axis++)
            pool(&s, sweep->strides[axis]);
        pool_and_weigh(&s, patch * sweep->scale, sweep->strengths[bond] / patch);
        for (int64_t axis = 0; axis < sweep->axes; axis++)
            pool(&s, sweep->strides[axis]);
        for (int64_t c = 0; c < sweep->channels; c++)
            add_pulls(c == 0, pulls + c * count, totals, s.values,
                      sweep->means + c * sweep->length + begin, offset, count);
    }
    for (int64_t c = 0; c < sweep->channels; c++)
        combine(sweep, c * sweep->length + begin, sweep->tensions[c], pulls + c * count, totals,
                count);
}
