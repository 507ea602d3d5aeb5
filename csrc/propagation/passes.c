// The upward and downward passes, and the choice between rows in lanes and rows one by one.
#define _DEFAULT_SOURCE // for madvise
#include <stdlib.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "state.h"

// No entry exceeds 1, so what underflows is lost in absolute terms only. That matters only to a
// root as small as this, and then the rows are done again in logarithms.
static const double SMALLEST_SAFE_ROOT = 1e-250;
static const double MAX_LANE_BYTES = 1 << 28;
enum { HUGE_PAGE = 1 << 21 };

static double bytes_needed(const propagation *p) { return p->entries * p->lanes * sizeof(double); }

static bool grow_arena(propagation *p, size_t bytes) {
    size_t alignment = bytes > 16 * HUGE_PAGE ? HUGE_PAGE : 64;
    bytes = (bytes / alignment + 1) * alignment;
    free(p->arena);
    p->arena = aligned_alloc(alignment, bytes);
    p->arena_room = p->arena ? bytes : 0;
#ifdef MADV_HUGEPAGE
    if (p->arena && alignment == HUGE_PAGE)
        madvise(p->arena, bytes, MADV_HUGEPAGE);
#endif
    return p->arena != NULL;
}

static bool place_tensors(propagation *p) {
    double bytes = bytes_needed(p);
    if (bytes > p->query->max_bytes || bytes > 0x1p48)
        return false;
    if (bytes >= p->arena_room && !grow_arena(p, (size_t)bytes))
        return false;
    double *next = p->arena;
    for (int32_t i = 0; i < p->active_count; i++) {
        tensor *t = p->tensors + p->active[i];
        size_t length = (size_t)t->size * p->lanes;
        t->value = next;
        t->adjoint = next + length;
        next += t->wants_adjoint ? 2 * length : length;
    }
    return true;
}

// Multiplies a root into `product`, which is emptied into the log evidence before it can underflow.
static bool absorb_root(propagation *p, const double *root, bool is_leaf, double *product) {
    int lanes = p->lanes, small = 0;
    if (p->ring != SUM_PRODUCT) {
        for (int lane = 0; lane < lanes; lane++)
            p->log_evidence[lane] += root[lane];
        return true;
    }
    for (int lane = 0; lane < lanes; lane++)
        small |= product[lane] * root[lane] < SMALLEST_SAFE_ROOT;
    for (int lane = 0; small && lane < lanes; lane++) {
        if (root[lane] < SMALLEST_SAFE_ROOT && !(is_leaf && root[lane] == 0))
            return false;
        p->log_evidence[lane] += log(product[lane]) + log(root[lane]);
        product[lane] = 1;
    }
    for (int lane = 0; !small && lane < lanes; lane++)
        product[lane] *= root[lane];
    return true;
}

static bool pass_upward(propagation *p, semiring ring) {
    double product[ROW_LANES];
    p->ring = ring;
    for (int lane = 0; lane < p->lanes; lane++) {
        p->unit[lane] = ring == SUM_PRODUCT;
        p->log_evidence[lane] = 0;
        product[lane] = 1;
    }
    for (int32_t i = 0; i < p->active_count && !fi_stopped(p->control); i++) {
        int32_t id = p->active[i];
        const tensor *t = p->tensors + id;
        if (t->left < 0)
            FI_TARGETED(load_leaf)(p, id);
        else
            FI_TARGETED(contract)(p, value_of(p, id), value_of(p, t->left), value_of(p, t->right));
        if (!t->axes && !absorb_root(p, t->value, t->left < 0, product))
            return false;
    }
    for (int lane = 0; lane < p->rows; lane++)
        p->log_evidence[lane] += log(product[lane]);
    return true;
}

static void seed_root(const propagation *p, const tensor *root) {
    for (int lane = 0; lane < p->lanes; lane++) {
        bool counts = lane < p->rows && p->log_evidence[lane] > -INFINITY;
        double weight = counts && p->query->weights ? p->query->weights[p->first_row + lane] : 1;
        if (p->ring == SUM_PRODUCT)
            root->adjoint[lane] = counts ? weight / root->value[lane] : 0;
        else
            root->adjoint[lane] = counts ? log(weight) - root->value[lane] : -INFINITY;
    }
}

static void pass_downward(propagation *p) {
    for (int32_t i = p->active_count - 1; i >= 0 && !fi_stopped(p->control); i--) {
        int32_t id = p->active[i];
        const tensor *t = p->tensors + id;
        if (!t->wants_adjoint)
            continue;
        if (!t->axes)
            seed_root(p, t);
        if (t->left < 0 && p->query->counts)
            FI_TARGETED(count_leaf)(p, id);
        for (int side = 0; side < 2; side++) {
            int32_t own = side ? t->right : t->left, other = side ? t->left : t->right;
            if (own >= 0 && p->tensors[own].wants_adjoint)
                FI_TARGETED(contract)(p, adjoint_of(p, own), adjoint_of(p, id), value_of(p, other));
        }
    }
}

static void normalize(semiring ring, const double *from, size_t stride, size_t count, double *to) {
    double total = 0, largest = -INFINITY;
    for (size_t i = 0; ring != SUM_PRODUCT && i < count; i++)
        largest = from[i * stride] > largest ? from[i * stride] : largest;
    for (size_t i = 0; i < count; i++)
        total += to[i] = ring == SUM_PRODUCT ? from[i * stride] : exp(from[i * stride] - largest);
    for (size_t i = 0; i < count; i++)
        to[i] /= total;
}

static void write_marginal(propagation *p, int32_t v, double *marginal, size_t row_stride) {
    int32_t size = p->network->sizes[v], source = p->smallest[v];
    if (p->is_axis[v])
        FI_TARGETED(contract)(p, (view){p->per_state, &v, 1}, value_of(p, source),
                              adjoint_of(p, source));
    for (int lane = 0; lane < p->rows; lane++, marginal += row_stride) {
        bool possible = p->log_evidence[lane] > -INFINITY;
        if (possible && p->is_axis[v])
            normalize(p->ring, p->per_state + lane, p->lanes, size, marginal);
        else
            for (int32_t state = 0; state < size; state++)
                marginal[state] = possible ? state == p->states[(size_t)v * p->lanes + lane] : NAN;
    }
}

static void write_answers(propagation *p) {
    const fi_query *q = p->query;
    size_t width = 0, column = 0;
    memcpy(q->log_evidence + p->first_row, p->log_evidence, p->rows * sizeof(double));
    for (int32_t i = 0; i < q->target_count; i++)
        width += p->network->sizes[q->targets[i]];
    for (int32_t i = 0; i < q->target_count; column += p->network->sizes[q->targets[i++]])
        write_marginal(p, q->targets[i], q->marginals + p->first_row * width + column, width);
    if (q->joint) {
        const tensor *kept = p->tensors + p->tensors[p->active[p->active_count - 1]].left;
        normalize(p->ring, kept->value, 1, (size_t)kept->size, q->joint);
    }
    if (q->completions)
        FI_TARGETED(complete_rows)(p);
}

static bool answer_described_rows(propagation *p) {
    if (!place_tensors(p))
        return false;
    if (!pass_upward(p, p->query->maximize ? MAX_SUM : SUM_PRODUCT))
        pass_upward(p, LOG_SUM);
    pass_downward(p);
    if (!fi_stopped(p->control))
        write_answers(p);
    return true;
}

// Lanes share the bookkeeping, but must carry every axis that any one of their rows leaves empty.
static bool answer_in_lanes(propagation *p, size_t first, int rows) {
    const double lane_product_ns = 0.15, row_product_ns = 0.5, row_tensor_ns = 25;
    if (rows < 4 || !FI_TARGETED(describe_rows)(p, first, rows))
        return false;
    if (bytes_needed(p) > MAX_LANE_BYTES)
        return false;
    double lane_ns = p->products * lane_product_ns * ROW_LANES / rows;
    double row_ns = p->active_count * row_tensor_ns;
    if (lane_ns > row_ns) {
        bool described = FI_TARGETED(describe_rows)(p, first, 1);
        if (!described || lane_ns > row_ns + p->products * row_product_ns ||
            !FI_TARGETED(describe_rows)(p, first, rows))
            return false;
    }
    return answer_described_rows(p);
}

static double answer_all_rows(propagation *p) {
    size_t total = p->query->rows;
    for (size_t first = 0; first < total && !fi_stopped(p->control); first += ROW_LANES) {
        int rows = total - first < ROW_LANES ? (int)(total - first) : ROW_LANES;
        if (!answer_in_lanes(p, first, rows))
            for (size_t row = first; row < first + rows; row++) {
                if (!FI_TARGETED(describe_rows)(p, row, 1))
                    return INFINITY;
                if (!answer_described_rows(p))
                    return bytes_needed(p);
            }
        fi_advance(p->control, rows);
    }
    return 0;
}

static bool open_propagation(propagation *p) {
    const fi_network *network = p->network;
    size_t count = (size_t)network->count + 1, tensors = count + p->tree->step_count;
    size_t lanes = p->query->rows > 1 ? ROW_LANES : 1, entries = 1, states = 1;
    for (int32_t v = 0; v < network->count; v++) {
        size_t table = network->table_start[v + 1] - network->table_start[v];
        entries = table > entries ? table : entries;
        states = (size_t)network->sizes[v] > states ? (size_t)network->sizes[v] : states;
    }
    p->states = malloc(count * lanes * sizeof *p->states);
    p->is_axis = malloc(count);
    p->observed = malloc(count);
    p->relevant = malloc(count);
    p->smallest = malloc(count * sizeof *p->smallest);
    p->tensors = malloc(tensors * sizeof *p->tensors);
    p->active = malloc(tensors * sizeof *p->active);
    p->offsets = malloc(entries * sizeof *p->offsets);
    p->per_state = malloc(states * lanes * sizeof *p->per_state);
    return p->states && p->is_axis && p->observed && p->relevant && p->smallest && p->tensors &&
           p->active && p->offsets && p->per_state;
}

static void close_propagation(propagation *p) {
    void *blocks[] = {p->states, p->is_axis, p->observed,  p->relevant, p->smallest, p->tensors,
                      p->active, p->offsets, p->per_state, p->scopes,   p->arena};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        free(blocks[i]);
}

double FI_TARGETED(fi_propagate)(const fi_network *network, const fi_tree *tree,
                                 const fi_query *query, fi_control *control) {
    propagation p = {.network = network, .tree = tree, .query = query, .control = control};
    double refused = open_propagation(&p) ? answer_all_rows(&p) : INFINITY;
    close_propagation(&p);
    return refused;
}

fi_workload FI_TARGETED(fi_measure)(const fi_network *network, const fi_tree *tree,
                                    const fi_query *query) {
    propagation p = {.network = network, .tree = tree, .query = query};
    fi_workload load = {INFINITY, INFINITY};
    if (open_propagation(&p) && FI_TARGETED(describe_rows)(&p, 0, 1))
        load = (fi_workload){p.products, bytes_needed(&p)};
    close_propagation(&p);
    return load;
}
