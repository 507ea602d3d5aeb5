// Spin models on any graph, stored by rows. Sites are numbered colour by colour, so that the sites
// of one colour, which share no bond, can be updated together.
#ifndef FI_SPIN_GRAPH_H
#define FI_SPIN_GRAPH_H

#include "core/control.h"
#include "simd/dispatch.h"
#include "simd/stream.h"

// The chains that share a word of spins, a bit to each.
#define FI_REPLICAS 16

typedef struct {
    int64_t sites, colours;
    const int64_t *colour_starts; // (colours + 1)
    const int64_t *starts;        // (sites + 1), positions in the next two
    const int32_t *neighbours;    // In a complete graph, every row is in rising order.
    const void *couplings;
    const void *field;
    const fi_control *control;
} fi_graph;

typedef struct {
    int64_t sweeps;
    const double *betas; // (sweeps)
    bool gibbs;
    fi_stream *stream;
    void *tally; // (sites), added to: the spins of the counted chains after each sweep
} fi_graph_sweeps;

// Chains side by side. Lane `lanes[rung]` runs at `ladder[rung]` times the sweep's beta.
typedef struct {
    int64_t words;   // of FI_REPLICAS lanes each
    int64_t counted; // the first rungs, which are tallied and traced
    uint16_t *spins; // (words, sites); a set bit is -1
    const double *ladder;
    int64_t *lanes;
    double *traces;  // (sweeps, counted, 2): energy and magnetisation
    double *swaps;   // (rungs - 1), added to: chances of a swap with the next rung; NULL for none
    int64_t parity;  // of the rungs that offer a swap after the first sweep
    double *scratch; // (3, rungs)
} fi_replicas;

// Lists each site's bonds, in their given order. Bond b is 2 b from its first site, 2 b + 1 back.
FI_KERNEL(void, fi_graph_link,
          (int64_t sites, int64_t bonds, const int32_t *first, const int32_t *second,
           int64_t *starts, int32_t *neighbours, int64_t *halves));

// Gives each site in turn the least colour that no earlier neighbour has.
FI_KERNEL(void, fi_graph_colour, (const fi_graph *graph, int32_t *colours, int32_t *scratch));

// Satisfies the bonds of a breadth-first forest of nonzero couplings, and numbers its trees.
FI_KERNEL(void, fi_graph_orient,
          (const fi_graph *graph, int8_t *spins, int32_t *trees, int32_t *scratch));

// One sweep of belief propagation in float64; returns the largest change of a message.
FI_KERNEL(double, fi_graph_propagate,
          (const fi_graph *graph, const int64_t *reverse, double damping, double *messages,
           double *scratch));

#define FI_GRAPH_KERNELS(type)                                                                     \
    FI_KERNEL(int64_t, fi_graph_relax_##type,                                                      \
              (const fi_graph *, const double *betas, int64_t sweeps, double tolerance, void *));  \
    FI_KERNEL(void, fi_graph_sample_##type,                                                        \
              (const fi_graph *, const fi_graph_sweeps *, void *spins, double *changes));          \
    FI_KERNEL(void, fi_graph_replicas_##type,                                                      \
              (const fi_graph *, const fi_graph_sweeps *, const fi_replicas *))

FI_GRAPH_KERNELS(f32);
FI_GRAPH_KERNELS(f64);

#endif
