// From a list of bonds to rows, colours and an ordered state.
#include <string.h>

#include "spin_graph/spin_graph.h"

void FI_TARGETED(fi_graph_link)(int64_t sites, int64_t bonds, const int32_t *first,
                                const int32_t *second, int64_t *starts, int32_t *neighbours,
                                int64_t *halves) {
    memset(starts, 0, (sites + 1) * sizeof *starts);
    for (int64_t bond = 0; bond < bonds; bond++) {
        starts[first[bond]]++;
        starts[second[bond]]++;
    }
    for (int64_t site = 0; site < sites; site++)
        starts[site + 1] += starts[site];
    // Each row fills from its end, which leaves `starts` at its beginning.
    for (int64_t bond = bonds - 1; bond >= 0; bond--) {
        int64_t forward = --starts[first[bond]], back = --starts[second[bond]];
        neighbours[forward] = second[bond];
        halves[forward] = 2 * bond;
        neighbours[back] = first[bond];
        halves[back] = 2 * bond + 1;
    }
}

void FI_TARGETED(fi_graph_colour)(const fi_graph *graph, int32_t *colours, int32_t *scratch) {
    int32_t *barred_for = scratch, none = graph->sites;
    for (int64_t site = 0; site < graph->sites; site++) {
        colours[site] = none;
        barred_for[site] = -1;
    }
    for (int32_t site = 0; site < graph->sites; site++) {
        for (int64_t k = graph->starts[site]; k < graph->starts[site + 1]; k++)
            barred_for[colours[graph->neighbours[k]]] = site;
        int32_t colour = 0;
        while (barred_for[colour] == site)
            colour++;
        colours[site] = colour;
    }
}

void FI_TARGETED(fi_graph_orient)(const fi_graph *graph, int8_t *spins, int32_t *trees,
                                  int32_t *scratch) {
    const double *couplings = graph->couplings;
    int32_t *queue = scratch, count = 0;
    memset(spins, 0, graph->sites);
    for (int32_t root = 0; root < graph->sites; root++) {
        if (spins[root])
            continue;
        spins[root] = 1;
        queue[0] = root;
        for (int64_t head = 0, tail = 1; head < tail; head++) {
            int32_t site = queue[head];
            trees[site] = count;
            for (int64_t k = graph->starts[site]; k < graph->starts[site + 1]; k++) {
                int32_t other = graph->neighbours[k];
                if (!spins[other] && couplings[k] != 0) {
                    spins[other] = couplings[k] > 0 ? spins[site] : -spins[site];
                    queue[tail++] = other;
                }
            }
        }
        count++;
    }
}
