// Greedy triangulation of the moral graph. Fill-in scores are updated edge by edge, so that a
// variable with thousands of neighbours costs no more than its edges.
#include <stdbool.h>
#include <stdlib.h>

#include "elimination.h"

// A clique this wide can never be stored, so the rest of the order no longer matters.
enum { HOPELESS_DEGREE = 64 };

typedef struct {
    int32_t neighbor, next;
} link;

typedef struct {
    int64_t fill;   // weight of the missing edges among the neighbours
    int64_t around; // weight of the neighbours
    double score;   // this and `tie` are as the heap last saw them
    int64_t tie;
    int32_t first_link, degree, heap_slot;
    bool eliminated, touched;
} vertex;

typedef struct {
    fi_heuristic heuristic;
    vertex *vertices;
    int32_t *heap, heap_size;
    int32_t *touched, touched_count;
    link *links; // two per edge; link 0 ends every list
    int32_t link_count;
    uint64_t *edges; // a hash set, at most a quarter full
    int edge_bits;
} graph;

static uint64_t edge_key(int32_t a, int32_t b) {
    return a < b ? (uint64_t)a << 32 | (uint32_t)b : (uint64_t)b << 32 | (uint32_t)a;
}

static uint64_t *edge_slot(const graph *g, uint64_t key) {
    size_t mask = ((size_t)1 << g->edge_bits) - 1;
    size_t slot = key * 0x9e3779b97f4a7c15u >> (64 - g->edge_bits);
    while (g->edges[slot] && g->edges[slot] != key)
        slot = (slot + 1) & mask;
    return g->edges + slot;
}

static bool grow_edges(graph *g, int bits) {
    uint64_t *old = g->edges;
    size_t old_size = old ? (size_t)1 << g->edge_bits : 0;
    link *links = bits < 31 ? realloc(g->links, sizeof(link) << (bits - 1)) : NULL;
    if (!links)
        return false;
    g->links = links;
    g->edges = calloc((size_t)1 << bits, sizeof *g->edges);
    g->edge_bits = bits;
    for (size_t slot = 0; g->edges && slot < old_size; slot++)
        if (old[slot])
            *edge_slot(g, old[slot]) = old[slot];
    free(old);
    return g->edges != NULL;
}

static void touch(graph *g, int32_t v) {
    if (!g->vertices[v].touched)
        g->touched[g->touched_count++] = v;
    g->vertices[v].touched = true;
}

// The link at `*place`, after unlinking any there that lead to eliminated vertices.
static link *live_link(graph *g, int32_t *place) {
    while (*place && g->vertices[g->links[*place].neighbor].eliminated)
        *place = g->links[*place].next;
    return *place ? g->links + *place : NULL;
}

static void attach(graph *g, int32_t v, int32_t neighbor, int64_t shared_weight) {
    vertex *self = g->vertices + v;
    self->fill += g->heuristic.weights[neighbor] * (self->around - shared_weight);
    self->around += g->heuristic.weights[neighbor];
    self->degree++;
    g->links[g->link_count] = (link){neighbor, self->first_link};
    self->first_link = g->link_count++;
    touch(g, v);
}

static bool connect_pair(graph *g, int32_t a, int32_t b) {
    if (*edge_slot(g, edge_key(a, b)))
        return true;
    if (g->link_count + 2 > 1 << (g->edge_bits - 1) && !grow_edges(g, g->edge_bits + 1))
        return false;
    const int32_t *weights = g->heuristic.weights;
    int32_t sparse = g->vertices[a].degree < g->vertices[b].degree ? a : b, dense = a + b - sparse;
    int64_t shared_weight = 0;
    for (link *l = live_link(g, &g->vertices[sparse].first_link); l; l = live_link(g, &l->next))
        if (*edge_slot(g, edge_key(l->neighbor, dense))) {
            shared_weight += weights[l->neighbor];
            g->vertices[l->neighbor].fill -= (int64_t)weights[a] * weights[b];
            touch(g, l->neighbor);
        }
    attach(g, a, b, shared_weight);
    attach(g, b, a, shared_weight);
    *edge_slot(g, edge_key(a, b)) = edge_key(a, b);
    return true;
}

static bool connect_all(graph *g, const int32_t *clique, int count) {
    for (int i = 0; i < count; i++)
        for (int j = 0; j < i; j++)
            if (!connect_pair(g, clique[i], clique[j]))
                return false;
    return true;
}

static bool precedes(const graph *g, int32_t a, int32_t b) {
    const vertex *first = g->vertices + a, *second = g->vertices + b;
    if (first->score != second->score)
        return first->score < second->score;
    return first->tie != second->tie ? first->tie < second->tie : a < b;
}

static void put_in_slot(graph *g, int32_t v, int32_t slot) {
    g->heap[slot] = v;
    g->vertices[v].heap_slot = slot;
}

static void sift(graph *g, int32_t v, int32_t slot) {
    for (; slot > 1 && precedes(g, v, g->heap[slot / 2]); slot /= 2)
        put_in_slot(g, g->heap[slot / 2], slot);
    for (int32_t child; (child = 2 * slot) <= g->heap_size; slot = child) {
        child += child < g->heap_size && precedes(g, g->heap[child + 1], g->heap[child]);
        if (!precedes(g, g->heap[child], v))
            break;
        put_in_slot(g, g->heap[child], slot);
    }
    put_in_slot(g, v, slot);
}

static void rescore_touched(graph *g, const int32_t *roles) {
    while (g->touched_count) {
        int32_t v = g->touched[--g->touched_count];
        vertex *self = g->vertices + v;
        self->touched = false;
        if (self->eliminated || roles[v] != FI_SUMMED)
            continue;
        self->score = (self->fill + g->heuristic.crowding * self->around) * g->heuristic.noise[v];
        self->tie = self->around;
        sift(g, v, self->heap_slot ? self->heap_slot : ++g->heap_size);
    }
}

static bool eliminate(graph *g, int32_t v) {
    const int32_t *weights = g->heuristic.weights;
    int32_t clique[HOPELESS_DEGREE];
    int count = 0;
    vertex *self = g->vertices + v;
    for (link *l = live_link(g, &self->first_link); l; l = live_link(g, &l->next))
        clique[count++] = l->neighbor;
    if (self->fill && !connect_all(g, clique, count))
        return false;
    self->eliminated = true;
    for (int i = 0; i < count; i++) {
        vertex *other = g->vertices + clique[i];
        other->around -= weights[v];
        other->degree--;
        other->fill -= weights[v] * (other->around - (self->around - weights[clique[i]]));
        touch(g, clique[i]);
    }
    return true;
}

static bool moralize(graph *g, const fi_network *network, const int32_t *roles) {
    for (int32_t v = 0; v < network->count; v++) {
        int32_t clique[FI_MAX_FAMILY];
        int count = 0;
        for (int i = 0; roles[v] != FI_LEFT_OUT && i < fi_family_size(network, v); i++)
            if (roles[fi_family(network, v)[i]] >= FI_SUMMED)
                clique[count++] = fi_family(network, v)[i];
        touch(g, v);
        if (!connect_all(g, clique, count))
            return false;
    }
    return true;
}

static bool rank_variables(graph *g, int32_t count, const int32_t *roles, int32_t *ranks) {
    int32_t rank = 0;
    bool hopeless = false;
    for (rescore_touched(g, roles); g->heap_size; rescore_touched(g, roles)) {
        int32_t v = g->heap[1], last = g->heap[g->heap_size--];
        if (g->heap_size)
            sift(g, last, 1);
        ranks[v] = rank++;
        hopeless |= g->vertices[v].degree > HOPELESS_DEGREE;
        if (!hopeless && !eliminate(g, v))
            return false;
    }
    for (int32_t v = 0; v < count; v++)
        if (roles[v] != FI_SUMMED)
            ranks[v] = roles[v] == FI_KEPT ? rank++ : -1;
    return true;
}

int FI_TARGETED(fi_elimination_ranks)(const fi_network *network, const int32_t *roles,
                                      fi_heuristic heuristic, int32_t *ranks) {
    size_t room = (size_t)network->count + 1;
    graph g = {.heuristic = heuristic,
               .vertices = calloc(room, sizeof(vertex)),
               .heap = malloc(room * sizeof(int32_t)),
               .touched = malloc(room * sizeof(int32_t)),
               .link_count = 1};
    int bits = 6;
    while ((size_t)1 << bits < 16 * room)
        bits++;
    bool done = g.vertices && g.heap && g.touched && grow_edges(&g, bits) &&
                moralize(&g, network, roles) && rank_variables(&g, network->count, roles, ranks);
    free(g.vertices);
    free(g.heap);
    free(g.touched);
    free(g.links);
    free(g.edges);
    return done ? 0 : -1;
}
