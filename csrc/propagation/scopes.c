// Fits the tree to the evidence at hand. Observed variables stop being axes, variables that are
// no ancestor of anything asked or observed drop out, and a tensor left without axes is a root.
#include <stdlib.h>

#include "state.h"

static bool reserve(propagation *p, size_t count) {
    if (p->scopes_used + count < p->scopes_room)
        return true;
    p->scopes_room = 2 * (p->scopes_used + count) + 1024;
    int32_t *scopes = realloc(p->scopes, p->scopes_room * sizeof *scopes);
    if (scopes)
        p->scopes = scopes;
    return scopes != NULL;
}

FI_INLINE void read_evidence(propagation *p, int lanes) {
    const fi_network *network = p->network;
    const int16_t *rows[ROW_LANES];
    for (int lane = 0; lane < lanes; lane++)
        rows[lane] = p->query->codes +
                     (p->first_row + (lane < p->rows ? lane : p->rows - 1)) * network->count;
    memcpy(p->relevant, p->query->required, network->count);
    for (int32_t v = network->count - 1; v >= 0; v--) {
        int16_t *states = p->states + (size_t)v * lanes;
        int empty = 0;
        for (int lane = 0; lane < lanes; lane++)
            empty += (states[lane] = rows[lane][v]) < 0;
        p->observed[v] = empty < lanes;
        p->relevant[v] |= p->observed[v];
        p->is_axis[v] = empty && p->relevant[v] && network->sizes[v] > 1;
        p->smallest[v] = -1;
        if (network->sizes[v] == 1)
            memset(states, 0, lanes * sizeof *states);
        for (int i = 0; p->relevant[v] && i < fi_family_size(network, v); i++)
            p->relevant[fi_family(network, v)[i]] = true;
    }
}

static void activate(propagation *p, int32_t id) {
    tensor *t = p->tensors + id;
    t->passes_on = t->axes ? id : -1;
    p->scopes_used += t->axes;
    p->entries += t->size;
    p->active[p->active_count++] = id;
    for (int i = 0; p->query->target_count && i < t->axes; i++) {
        int32_t *smallest = p->smallest + scope_of(p, t)[i];
        if (*smallest < 0 || t->size <= p->tensors[*smallest].size)
            *smallest = id;
    }
}

static void describe_leaf(propagation *p, int32_t v) {
    const int32_t *ranks = p->tree->ranks, *family = fi_family(p->network, v);
    int32_t *scope = p->scopes + p->scopes_used;
    tensor leaf = {.scope_start = p->scopes_used, .size = 1, .left = -1, .right = -1};
    for (int i = 0; i < fi_family_size(p->network, v); i++) {
        if (!p->is_axis[family[i]])
            continue;
        int place = leaf.axes++;
        for (; place && ranks[scope[place - 1]] > ranks[family[i]]; place--)
            scope[place] = scope[place - 1];
        scope[place] = family[i];
        leaf.size *= p->network->sizes[family[i]];
    }
    leaf.wants_adjoint = p->query->counts != NULL;
    p->tensors[v] = leaf;
    p->products += leaf.size;
    activate(p, v);
}

static bool describe_step(propagation *p, int32_t step) {
    const int32_t *ranks = p->tree->ranks, *operands = p->tree->steps + 2 * step;
    int32_t id = p->network->count + step, first = p->tensors[operands[0]].passes_on;
    int32_t second = operands[1] < 0 ? -1 : p->tensors[operands[1]].passes_on;
    tensor result = {.scope_start = p->scopes_used,
                     .size = 1,
                     .left = first < 0 ? second : first,
                     .right = first < 0 ? -1 : second};
    p->tensors[id].passes_on = result.left;
    if (result.left < 0)
        return true;
    if (!reserve(p, (size_t)value_of(p, result.left).axes + value_of(p, result.right).axes))
        return false;
    view a = value_of(p, result.left), b = value_of(p, result.right);
    double terms = 1;
    for (int i = 0, j = 0; i < a.axes || j < b.axes;) {
        int32_t x = i < a.axes ? ranks[a.scope[i]] : INT32_MAX;
        int32_t y = j < b.axes ? ranks[b.scope[j]] : INT32_MAX;
        int32_t variable = x <= y ? a.scope[i] : b.scope[j];
        i += x <= y;
        j += y <= x;
        if (p->tree->summed_at[variable] == step) {
            terms *= p->network->sizes[variable];
        } else {
            p->scopes[result.scope_start + result.axes++] = variable;
            result.size *= p->network->sizes[variable];
        }
    }
    if (result.right >= 0 || terms > 1) {
        p->tensors[id] = result;
        p->products += result.size * terms;
        activate(p, id);
    }
    return true;
}

// The downward pass visits only the way to the tensors that an answer is read from.
static void choose_adjoints(propagation *p) {
    for (int32_t i = 0; i < p->query->target_count; i++)
        if (p->is_axis[p->query->targets[i]])
            p->tensors[p->smallest[p->query->targets[i]]].wants_adjoint = true;
    for (int32_t i = 0; i < p->active_count; i++) {
        tensor *t = p->tensors + p->active[i];
        t->wants_adjoint |= (t->left >= 0 && p->tensors[t->left].wants_adjoint) ||
                            (t->right >= 0 && p->tensors[t->right].wants_adjoint);
        if (t->wants_adjoint)
            p->entries += t->size;
    }
}

bool FI_TARGETED(describe_rows)(propagation *p, size_t first_row, int rows) {
    p->first_row = first_row;
    p->rows = rows;
    p->lanes = rows > 1 ? ROW_LANES : 1;
    p->scopes_used = p->active_count = 0;
    p->products = p->entries = 0;
    rows > 1 ? read_evidence(p, ROW_LANES) : read_evidence(p, 1);
    if (!reserve(p, p->network->family_start[p->network->count]))
        return false;
    for (int32_t v = 0; v < p->network->count; v++) {
        p->tensors[v].passes_on = -1;
        if (p->relevant[v])
            describe_leaf(p, v);
    }
    for (int32_t step = 0; step < p->tree->step_count; step++)
        if (!describe_step(p, step))
            return false;
    choose_adjoints(p);
    return true;
}
