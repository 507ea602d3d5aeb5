// A product rule summed by flooding outwards from the peak, so that its cost follows the shape of
// the mass and not the box around it.
#include "quadrature/batch.h"
#include "quadrature/lines.h"

// Consecutive nodes of one line, at `position` in the batch.
typedef struct {
    uint32_t line;
    size_t first, count, position;
    size_t index[FI_MAX_GRID_RANK];
    double z[FI_MAX_GRID_RANK], log_weight;
} run;

typedef struct {
    const fi_integrand *integrand;
    const fi_grid *grid;
    fi_grid_result *result;
    size_t starts[FI_MAX_GRID_RANK];
    int shifts[FI_MAX_GRID_RANK + 1]; // Of each axis's index in a key; axis 0 counts in lines.
    double *nodes, *log_weights;      // Axis 0, padded to whole vectors.
    lines lines;
    batch batch;
    size_t run_count;
    run runs[FI_MAX_BATCH];
} flood;

static uint64_t low_bits(size_t count) { return count < 64 ? ((uint64_t)1 << count) - 1 : ~0ull; }

static size_t field(const flood *s, uint64_t key, size_t axis) {
    return key >> s->shifts[axis] & low_bits((size_t)(s->shifts[axis + 1] - s->shifts[axis]));
}

static void locate(const flood *s, run *r, uint64_t key) {
    r->index[0] = 64 * field(s, key, 0) + r->first;
    r->log_weight = 0;
    for (size_t axis = 1; axis < s->integrand->rank; axis++) {
        size_t at = s->starts[axis] + (r->index[axis] = field(s, key, axis));
        r->z[axis] = s->grid->nodes[at];
        r->log_weight += s->grid->log_weights[at];
    }
}

static void gather_runs(flood *s) {
    size_t count = 0;
    for (s->run_count = 0; s->lines.front && count < s->integrand->batch; s->run_count++) {
        line *entry = s->lines.all + s->lines.front;
        run *r = s->runs + s->run_count;
        r->line = s->lines.front;
        r->first = (size_t)__builtin_ctzll(entry->waiting);
        uint64_t gaps = ~(entry->waiting >> r->first);
        size_t length = gaps ? (size_t)__builtin_ctzll(gaps) : 64;
        size_t room = s->integrand->batch - count;
        r->count = length < room ? length : room;
        r->position = count;
        count += r->count;
        locate(s, r, entry->key);
        entry->waiting &= ~(low_bits(r->count) << r->first);
        if (!entry->waiting)
            s->lines.front = entry->next;
    }
    s->batch.count = count;
}

static void fill_run(double *row, const run *r, double start, double slope, const double *along) {
    for (size_t i = 0; i < r->count; i += LANES64)
        vstore(row + r->position + i,
               vfma(vsplat(slope), vload(along + r->index[0] + i), vsplat(start)));
}

static void place_runs(flood *s) {
    const fi_integrand *f = s->integrand;
    const run *end = s->runs + s->run_count;
    for (size_t row = 0; row < f->function.dim; row++) {
        const double *factor = f->factor + row * f->rank;
        for (const run *r = s->runs; r < end; r++) {
            double start = f->centre[row];
            for (size_t axis = 1; axis < f->rank; axis++)
                start += factor[axis] * r->z[axis];
            fill_run(s->batch.points + row * s->batch.count, r, start, factor[0], s->nodes);
        }
    }
    for (const run *r = s->runs; r < end; r++)
        fill_run(s->batch.log_weights, r, r->log_weight, 1, s->log_weights);
}

static void keep_nodes(flood *s, const run *r, uint64_t bright) {
    fi_grid_result *result = s->result;
    size_t rank = s->integrand->rank;
    for (; bright; bright &= bright - 1) {
        size_t i = (size_t)__builtin_ctzll(bright);
        int32_t *indices = result->kept_indices + (size_t)result->kept * rank;
        for (size_t axis = 0; axis < rank; axis++)
            indices[axis] = (int32_t)(r->index[axis] + (axis ? 0 : i));
        result->kept_weights[result->kept++] = s->batch.weights[r->position + i];
    }
}

// Adds a run to the masses and the fringe, and returns which of its nodes are above the threshold.
static uint64_t tally_run(flood *s, const run *r) {
    const double *weights = s->batch.weights + r->position;
    const double *witnesses = s->batch.witnesses + r->position;
    double *masses = s->result->masses, threshold = s->grid->threshold;
    vf64 mass = vsplat(0), fringe = vsplat(0);
    vu64 bright = {0}, bit = {0};
    FI_UNROLL for (int lane = 0; lane < LANES64; lane++) bit[lane] = (uint64_t)1 << lane;
    for (size_t i = 0; i < r->count; i += LANES64, bit <<= LANES64) {
        vi64 inside = vfirst(r->count - i), above = vload(witnesses + i) > threshold;
        mass += vselect(inside, vload(weights + i), vsplat(0));
        fringe += vselect(inside & ~above, vload(witnesses + i), vsplat(0));
        bright |= bit & (vu64)(inside & above);
    }
    for (size_t i = 0; i < r->count; i++)
        masses[r->index[0] + i] += weights[i];
    for (size_t axis = 1; axis < s->integrand->rank; axis++)
        masses[s->starts[axis] + r->index[axis]] += vsum(mass);
    s->result->fringe += vsum(fringe);
    uint64_t nodes = 0;
    FI_UNROLL for (int lane = 0; lane < LANES64; lane++) nodes |= bright[lane];
    return nodes;
}

static void spread_along(flood *s, uint32_t index, uint64_t bright) {
    uint64_t key = s->lines.all[index].key;
    size_t before = 64 * field(s, key, 0), left = (size_t)s->grid->lengths[0] - before;
    s->lines.all[index].bright |= bright;
    claim(&s->lines, index, (bright << 1 | bright >> 1) & low_bits(left));
    if (bright & 1 && before)
        request(&s->lines, key - 1, (uint64_t)1 << 63);
    if (bright >> 63 && left > 64)
        request(&s->lines, key + 1, 1);
}

// Waits until the line is complete, so that its neighbours are taken in one run each.
static void spread_across(flood *s, const run *r) {
    line entry = s->lines.all[r->line];
    if (entry.waiting || !entry.bright)
        return;
    s->lines.all[r->line].bright = 0;
    for (size_t axis = 1; axis < s->integrand->rank; axis++) {
        uint64_t step = (uint64_t)1 << s->shifts[axis];
        if (r->index[axis])
            request(&s->lines, entry.key - step, entry.bright);
        if ((int64_t)r->index[axis] + 1 < s->grid->lengths[axis])
            request(&s->lines, entry.key + step, entry.bright);
    }
}

static void prefetch_neighbours(const flood *s, const run *r) {
    uint64_t key = s->lines.all[r->line].key;
    for (size_t axis = 1; axis < s->integrand->rank; axis++) {
        __builtin_prefetch(home_slot(&s->lines, key - ((uint64_t)1 << s->shifts[axis])));
        __builtin_prefetch(home_slot(&s->lines, key + ((uint64_t)1 << s->shifts[axis])));
    }
}

static int advance(flood *s, const fi_control *control) {
    gather_runs(s);
    if (s->result->evaluations + (int64_t)s->batch.count > s->grid->budget)
        return FI_UNFINISHED;
    s->result->evaluations += (int64_t)s->batch.count;
    const run *end = s->runs + s->run_count;
    for (const run *r = s->runs; r < end; r++)
        prefetch_neighbours(s, r);
    place_runs(s);
    int status = add_batch(&s->batch, s->integrand, NULL, s->result->sums, control);
    if (status)
        return status;
    for (const run *r = s->runs; r < end; r++) {
        uint64_t bright = tally_run(s, r);
        if (s->result->kept_indices)
            keep_nodes(s, r, bright);
        spread_along(s, r->line, bright << r->first);
    }
    for (const run *r = s->runs; r < end; r++)
        spread_across(s, r);
    return s->lines.status;
}

static void seed(flood *s) {
    const fi_grid *grid = s->grid;
    uint64_t key = 0;
    for (size_t axis = 0; axis < s->integrand->rank; axis++) {
        int64_t length = axis ? grid->lengths[axis] : (grid->lengths[0] + 63) / 64;
        s->shifts[axis + 1] = s->shifts[axis] + 64 - __builtin_clzll((uint64_t)length);
        s->starts[axis] = axis ? s->starts[axis - 1] + (size_t)grid->lengths[axis - 1] : 0;
        key |= axis ? (uint64_t)grid->middle[axis] << s->shifts[axis] : 0;
    }
    int64_t middle = grid->middle[0];
    request(&s->lines, key + (uint64_t)middle / 64, (uint64_t)1 << middle % 64);
    spread_along(s, 1, (uint64_t)1 << middle % 64);
    for (int64_t i = middle - grid->reach; i <= middle + grid->reach; i++)
        if (0 <= i && i < grid->lengths[0])
            request(&s->lines, key + (uint64_t)i / 64, (uint64_t)1 << i % 64);
}

int FI_TARGETED(fi_grid_sums)(const fi_integrand *integrand, const fi_grid *grid,
                              fi_grid_result *result, const fi_control *control) {
    size_t length = (size_t)grid->lengths[0];
    flood *s = calloc(1, sizeof *s + 2 * (length + LANES64) * sizeof(double));
    if (!s)
        return FI_NO_MEMORY;
    s->integrand = integrand, s->grid = grid, s->result = result;
    s->nodes = memcpy(s + 1, grid->nodes, length * sizeof(double));
    s->log_weights =
        memcpy(s->nodes + length + LANES64, grid->log_weights, length * sizeof(double));
    int status = open_batch(&s->batch, integrand) && resize_lines(&s->lines, 8) ? 0 : FI_NO_MEMORY;
    if (!status) {
        seed(s);
        status = s->lines.status;
    }
    while (!status && s->lines.front)
        status = advance(s, control);
    close_batch(&s->batch);
    free(s->lines.all);
    free(s->lines.slots);
    free(s);
    return status;
}
