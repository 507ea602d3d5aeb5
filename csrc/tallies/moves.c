// The best single change to a directed acyclic graph.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tallies.h"

// Per node, as bit sets: its ancestors, and those that reach it by two edges or more.
typedef struct {
    size_t count, words;
    const uint8_t *edges;
    uint64_t *ancestors, *remote;
    int32_t *stack, *resume;
} closure;

static bool has(const closure *c, const uint64_t *sets, size_t node, size_t member) {
    return sets[node * c->words + member / 64] >> member % 64 & 1;
}

static void inherit(closure *c, size_t child, size_t parent) {
    for (size_t word = 0; word < c->words; word++) {
        c->remote[child * c->words + word] |= c->ancestors[parent * c->words + word];
        c->ancestors[child * c->words + word] |= c->ancestors[parent * c->words + word];
    }
    c->ancestors[child * c->words + parent / 64] |= (uint64_t)1 << parent % 64;
}

// Depth first, without recursion. resume[node] is 0 before a visit, then 1 + the next parent to
// try.
static void close_above(closure *c, int32_t start) {
    int32_t depth = 0;
    c->stack[0] = start;
    c->resume[start] = 1;
    while (depth >= 0) {
        size_t node = c->stack[depth], from = c->resume[node] - 1;
        const uint8_t *row = c->edges + node * c->count;
        const uint8_t *edge = memchr(row + from, 1, c->count - from);
        int32_t parent = edge ? (int32_t)(edge - row) : -1;
        if (parent < 0) {
            depth--;
        } else if (!c->resume[parent]) {
            c->stack[++depth] = parent;
            c->resume[parent] = 1;
        } else {
            inherit(c, node, parent);
            c->resume[node] = parent + 2;
        }
    }
}

static fi_move search(const closure *c, const double *gains, const uint8_t *barred,
                      double tolerance) {
    fi_move best = {-INFINITY, -1, -1, false};
    for (size_t child = 0; child < c->count; child++)
        for (size_t parent = 0; parent < c->count; parent++) {
            size_t at = child * c->count + parent, opposite = parent * c->count + child;
            bool present = c->edges[at];
            if (gains[at] > best.gain + tolerance && !barred[at] && child != parent &&
                (present || !has(c, c->ancestors, parent, child)))
                best = (fi_move){gains[at], (int32_t)child, (int32_t)parent, false};
            if (present && gains[at] + gains[opposite] > best.gain + tolerance && !barred[at] &&
                !barred[opposite] && !has(c, c->remote, child, parent))
                best =
                    (fi_move){gains[at] + gains[opposite], (int32_t)child, (int32_t)parent, true};
        }
    return best;
}

fi_move FI_TARGETED(fi_best_move)(int32_t count, const uint8_t *edges, const double *gains,
                                  const uint8_t *barred, double tolerance) {
    closure c = {.count = count, .words = count / 64 + 1, .edges = edges};
    fi_move best = {NAN, -1, -1, false};
    c.ancestors = calloc(2 * c.count * c.words + 1, sizeof(uint64_t));
    c.stack = calloc(2 * c.count + 1, sizeof(int32_t));
    if (c.ancestors && c.stack) {
        c.remote = c.ancestors + c.count * c.words;
        c.resume = c.stack + c.count;
        for (int32_t node = 0; node < count; node++)
            if (!c.resume[node])
                close_above(&c, node);
        best = search(&c, gains, barred, tolerance);
    }
    free(c.ancestors);
    free(c.stack);
    return best;
}
