// Bucket elimination, done on scopes alone, as a binary join tree (Shenoy, 1997).
#include <stdbool.h>
#include <stdlib.h>

#include "elimination.h"

// The cheapest pair to join is sought among this many of a bucket's smallest tensors.
enum { WINDOW = 6 };

// A scope is a rising list of ranks.
typedef struct {
    int32_t id, rank_count, next_in_bucket;
    size_t scope;
    double size;
} tensor;

typedef struct {
    int32_t variable, size, holders, bucket;
    bool kept;
} ranked;

typedef struct {
    int32_t leaf_count, step_count, first_kept;
    int32_t *steps, *summed_at;
    ranked *by_rank;
    tensor *tensors, *bucket;
    int32_t *scopes;
    size_t scopes_used, scopes_room;
    double work;
} tree;

static const tensor NOTHING = {.id = -1, .size = 1};

static bool reserve(tree *t, size_t count) {
    if (t->scopes_used + count < t->scopes_room)
        return true;
    t->scopes_room = 2 * (t->scopes_used + count) + 256;
    int32_t *scopes = realloc(t->scopes, t->scopes_room * sizeof *scopes);
    if (scopes)
        t->scopes = scopes;
    return scopes != NULL;
}

static double union_size(const tree *t, const tensor *a, const tensor *b) {
    const int32_t *left = t->scopes + a->scope, *right = t->scopes + b->scope;
    double size = a->size;
    for (int32_t i = 0, j = 0; j < b->rank_count; j++) {
        while (i < a->rank_count && left[i] < right[j])
            i++;
        if (i == a->rank_count || left[i] != right[j])
            size *= t->by_rank[right[j]].size;
    }
    return size;
}

// Records a step. It sums out whatever no other tensor holds; a kept variable only if `last`.
static bool join(tree *t, tensor a, tensor b, bool last, tensor *result) {
    if (!reserve(t, (size_t)a.rank_count + b.rank_count))
        return false;
    const int32_t *left = t->scopes + a.scope, *right = t->scopes + b.scope;
    int32_t step = t->step_count++;
    *result = (tensor){.id = t->leaf_count + step, .scope = t->scopes_used, .size = 1};
    t->steps[2 * step] = a.id;
    t->steps[2 * step + 1] = b.id;
    t->work += union_size(t, &a, &b);
    for (int32_t i = 0, j = 0; i < a.rank_count || j < b.rank_count;) {
        int32_t x = i < a.rank_count ? left[i] : INT32_MAX;
        int32_t y = j < b.rank_count ? right[j] : INT32_MAX;
        ranked *axis = t->by_rank + (x < y ? x : y);
        i += x <= y;
        j += y <= x;
        axis->holders -= x == y;
        if (axis->holders == 1 && (last || !axis->kept)) {
            t->summed_at[axis->variable] = step;
            continue;
        }
        t->scopes[t->scopes_used++] = x < y ? x : y;
        result->rank_count++;
        result->size *= axis->size;
    }
    return true;
}

// Tensors over kept variables alone share one last bucket.
static void put_in_bucket(tree *t, tensor item) {
    if (!item.rank_count)
        return;
    int32_t rank = t->scopes[item.scope];
    ranked *owner = t->by_rank + (rank < t->first_kept ? rank : t->first_kept);
    item.next_in_bucket = owner->bucket;
    owner->bucket = item.id;
    t->tensors[item.id] = item;
}

static bool add_leaf(tree *t, const fi_network *network, const int32_t *ranks, int32_t v) {
    if (!reserve(t, FI_MAX_FAMILY))
        return false;
    tensor leaf = {.id = v, .scope = t->scopes_used, .size = 1};
    int32_t *scope = t->scopes + leaf.scope;
    bool has_own_axis = false;
    for (int i = 0; i < fi_family_size(network, v); i++) {
        int32_t rank = ranks[fi_family(network, v)[i]], place = leaf.rank_count;
        if (rank < 0)
            continue;
        for (; place && scope[place - 1] > rank; place--)
            scope[place] = scope[place - 1];
        scope[place] = rank;
        leaf.rank_count++;
        leaf.size *= t->by_rank[rank].size;
        has_own_axis |= t->by_rank[rank].holders == 1 && !t->by_rank[rank].kept;
    }
    t->scopes_used += leaf.rank_count;
    if (has_own_axis && !join(t, leaf, NOTHING, false, &leaf))
        return false;
    put_in_bucket(t, leaf);
    return true;
}

static int compare_sizes(const void *first, const void *second) {
    const tensor *a = first, *b = second;
    return a->size != b->size ? (a->size < b->size ? -1 : 1) : a->id - b->id;
}

// Joins the window's cheapest pair, which frees the window's first place.
static bool join_cheapest(tree *t, tensor *window, int count) {
    int first = 0, second = 1;
    double least = union_size(t, window, window + 1);
    for (int j = 2; j < count; j++)
        for (int i = 0; i < j; i++) {
            double size = union_size(t, window + i, window + j);
            if (size < least)
                least = size, first = i, second = j;
        }
    if (!join(t, window[first], window[second], false, window + second))
        return false;
    for (; first; first--)
        window[first] = window[first - 1];
    return true;
}

static bool empty_bucket(tree *t, int32_t rank) {
    int32_t count = 0;
    for (int32_t id = t->by_rank[rank].bucket; id >= 0; id = t->tensors[id].next_in_bucket)
        t->bucket[count++] = t->tensors[id];
    if (!count)
        return true;
    qsort(t->bucket, count, sizeof(tensor), compare_sizes);
    for (int32_t start = 0; start < count - 1; start++)
        if (!join_cheapest(t, t->bucket + start, count - start < WINDOW ? count - start : WINDOW))
            return false;
    tensor *result = t->bucket + count - 1;
    if (rank == t->first_kept)
        return join(t, *result, NOTHING, true, result);
    put_in_bucket(t, *result);
    return true;
}

static bool build(tree *t, const fi_network *network, const int32_t *roles, const int32_t *ranks) {
    for (int32_t v = 0; v <= network->count; v++)
        t->by_rank[v].bucket = -1;
    for (int32_t v = 0; v < network->count; v++) {
        t->summed_at[v] = -1;
        t->first_kept += roles[v] == FI_SUMMED;
        if (ranks[v] >= 0)
            t->by_rank[ranks[v]] = (ranked){v, network->sizes[v], 0, -1, roles[v] == FI_KEPT};
        for (int i = 0; roles[v] != FI_LEFT_OUT && i < fi_family_size(network, v); i++)
            if (ranks[fi_family(network, v)[i]] >= 0)
                t->by_rank[ranks[fi_family(network, v)[i]]].holders++;
    }
    for (int32_t v = 0; v < network->count; v++)
        if (roles[v] != FI_LEFT_OUT && !add_leaf(t, network, ranks, v))
            return false;
    for (int32_t rank = 0; rank <= t->first_kept; rank++)
        if (!empty_bucket(t, rank))
            return false;
    return true;
}

int32_t FI_TARGETED(fi_junction_tree)(const fi_network *network, const int32_t *roles,
                                      const int32_t *ranks, int32_t *steps, int32_t *summed_at,
                                      double *work) {
    size_t room = (size_t)network->count + 1;
    tree t = {.leaf_count = network->count,
              .steps = steps,
              .summed_at = summed_at,
              .by_rank = malloc(room * sizeof(ranked)),
              .tensors = malloc(3 * room * sizeof(tensor)),
              .bucket = malloc(room * sizeof(tensor))};
    bool done = t.by_rank && t.tensors && t.bucket && build(&t, network, roles, ranks);
    free(t.by_rank);
    free(t.tensors);
    free(t.bucket);
    free(t.scopes);
    *work = t.work;
    return done ? t.step_count : -1;
}
