// Cluster updates for any couplings and fields: Swendsen and Wang's (1987) and Wolff's (1989).
//
// A bond's grip is 2^31 (1 - exp(-2 beta |J|)) with the sign of J, so the bond joins its sites
// when the product of their spins and its grip exceeds 31 random bits.
#ifndef FI_CLUSTERS_H
#define FI_CLUSTERS_H

#include "core/control.h"
#include "simd/dispatch.h"
#include "simd/stream.h"

// Arrays of bonds, and the scratch, are padded with zeros to a multiple of this.
#define FI_BOND_BLOCK 64

typedef struct {
    int64_t sites, bonds;
    int64_t chained; // The first bonds join a site to the next, in rising order.
    const int32_t *first, *second;
    const double *couplings;
    const double *field; // NULL for none
    double beta;
    // Each site's bonds, for Wolff's search and for a sweep of single flips after each of clusters.
    bool interleaved;
    const int64_t *starts;
    const int32_t *neighbours;
    const double *row_couplings;
} fi_cluster_model;

typedef struct {
    int64_t sweeps;
    int8_t *spins;
    fi_stream *stream;
    float *tally;   // (sites), added to: each spin after each sweep
    double *traces; // (sweeps, 2): energy and magnetisation
    const fi_control *control;
    // Scratch.
    int8_t *agreements; // (bonds)
    int32_t *links;     // (sites + 1)
    int8_t *marks;      // (sites + 1)
    double *pulls;      // (sites), where there is a field
} fi_cluster_chain;

FI_KERNEL(void, fi_swendsen_wang,
          (const fi_cluster_model *, const int32_t *grips, const fi_cluster_chain *));

typedef struct {
    const int32_t *grips;   // These follow the model's `neighbours`.
    const uint8_t *typical; // (sites): whether a site's row is the example's, shifted
    int64_t example;
} fi_wolff_bonds;

// A sweep grows `clusters` clusters. Returns the number of sites that joined one.
FI_KERNEL(int64_t, fi_wolff,
          (const fi_cluster_model *, const fi_wolff_bonds *, int64_t clusters,
           const fi_cluster_chain *));

#endif
