// Between the network's tables and the tree's leaves, which hold what the evidence leaves of them.
#include "simd/math.h"
#include "state.h"

// Entry e of a leaf is, in each lane, entry `p->offsets[e] + base[lane]` of the table.
typedef struct {
    int32_t base[ROW_LANES];
    bool is_sliced;
    int64_t size, own_stride;
} slice;

FI_INLINE void locate(propagation *p, int32_t v, int lanes, slice *s) {
    const int32_t *family = fi_family(p->network, v), *sizes = p->network->sizes;
    int32_t strides[FI_MAX_FAMILY], stride = 1;
    s->is_sliced = false;
    memset(s->base, 0, lanes * sizeof *s->base);
    for (int i = fi_family_size(p->network, v) - 1; i >= 0; stride *= sizes[family[i--]]) {
        strides[i] = stride;
        if (p->is_axis[family[i]])
            continue;
        s->is_sliced = true;
        for (int lane = 0; lane < lanes; lane++)
            s->base[lane] += stride * p->states[(size_t)family[i] * lanes + lane];
    }
    view leaf = value_of(p, v);
    int32_t *offsets = p->offsets;
    int64_t size = 1;
    offsets[0] = 0;
    s->own_stride = 1;
    for (int i = leaf.axes - 1; i >= 0; size *= sizes[leaf.scope[i--]]) {
        int member = 0;
        while (family[member] != leaf.scope[i])
            member++;
        if (leaf.scope[i] == v)
            s->own_stride = size;
        EXTEND_OFFSETS(offsets, size, sizes[leaf.scope[i]], strides[member]);
    }
    s->size = size;
}

// Each state's weight in each lane: its soft evidence, or 0 where another state was observed.
FI_INLINE void weigh_states(propagation *p, int32_t v, int lanes) {
    const double *soft = p->query->likelihoods;
    double states[ROW_LANES];
    for (int lane = 0; lane < lanes; lane++)
        states[lane] = p->states[(size_t)v * lanes + lane];
    for (int32_t state = 0; state < p->network->sizes[v]; state++) {
        double weight = soft ? soft[p->network->state_start[v] + state] : 1;
        double *weights = p->per_state + (size_t)state * lanes;
        for (int lane = 0; lane < lanes; lane++)
            weights[lane] = ((states[lane] < 0) | (states[lane] == state)) ? weight : 0;
    }
}

static void take_logs(double *values, int64_t count) {
    int64_t i = 0;
    for (; i + LANES64 <= count; i += LANES64)
        vstore(values + i, vlog(vload(values + i)));
    if (i < count)
        vstore_first(values + i, count - i, vlog(vload_first(values + i, count - i)));
}

FI_INLINE void apply_weights(const propagation *p, int32_t v, int lanes, const slice *s) {
    double *restrict entry = p->tensors[v].value;
    for (const double *end = entry + s->size * lanes; entry < end;)
        for (int32_t state = 0; state < p->network->sizes[v]; state++) {
            const double *restrict weights = p->per_state + (size_t)state * lanes;
            for (int64_t i = 0; i < s->own_stride; i++, entry += lanes)
                if (p->ring == SUM_PRODUCT)
                    for (int lane = 0; lane < lanes; lane++)
                        entry[lane] *= weights[lane];
                else
                    for (int lane = 0; lane < lanes; lane++)
                        entry[lane] += weights[lane];
        }
}

FI_INLINE void load(propagation *p, int32_t v, int lanes) {
    slice s;
    locate(p, v, lanes, &s);
    const double *restrict table = p->network->tables + p->network->table_start[v];
    double *restrict value = p->tensors[v].value;
    for (int64_t e = 0; e < s.size; e++) {
        const double *source = table + p->offsets[e];
        if (lanes == 1 || s.is_sliced)
            for (int lane = 0; lane < lanes; lane++)
                value[e * lanes + lane] = source[s.base[lane]];
        else
            for (int lane = 0; lane < lanes; lane += LANES64)
                vstore(value + e * lanes + lane, vsplat(*source));
    }
    if (p->ring != SUM_PRODUCT)
        take_logs(value, s.size * lanes);
    if (p->is_axis[v] && (p->observed[v] || p->query->likelihoods)) {
        weigh_states(p, v, lanes);
        if (p->ring != SUM_PRODUCT)
            take_logs(p->per_state, (int64_t)p->network->sizes[v] * lanes);
        apply_weights(p, v, lanes, &s);
    }
}

FI_INLINE void count(propagation *p, int32_t v, int lanes) {
    slice s;
    locate(p, v, lanes, &s);
    double *counts = p->query->counts + p->network->table_start[v];
    const double *value = p->tensors[v].value, *adjoint = p->tensors[v].adjoint;
    for (int64_t e = 0; e < s.size; e++, value += lanes, adjoint += lanes) {
        double *cell = counts + p->offsets[e];
        if (p->ring != SUM_PRODUCT) {
            for (int lane = 0; lane < lanes; lane++)
                cell[s.base[lane]] += exp(value[lane] + adjoint[lane]);
        } else if (lanes == 1 || s.is_sliced) {
            for (int lane = 0; lane < lanes; lane++)
                cell[s.base[lane]] += value[lane] * adjoint[lane];
        } else {
            vf64 sum = {0};
            for (int lane = 0; lane < lanes; lane += LANES64)
                sum = vfma(vload(value + lane), vload(adjoint + lane), sum);
            *cell += vsum(sum);
        }
    }
}

void FI_TARGETED(load_leaf)(propagation *p, int32_t variable) {
    p->lanes == 1 ? load(p, variable, 1) : load(p, variable, ROW_LANES);
}

void FI_TARGETED(count_leaf)(propagation *p, int32_t variable) {
    p->lanes == 1 ? count(p, variable, 1) : count(p, variable, ROW_LANES);
}
