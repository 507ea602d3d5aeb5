// What follows each sweep of clusters: perhaps one of single flips, then the measurements.
#define FI_REAL_BITS 64
#include "clusters/clusters.h"
#include "core/real.h"

// The sign bit of each of a vector's worth of bytes, in place for a double.
FI_INLINE vbits sign_bits(const int8_t *signs) {
    uint64_t bytes = 0;
    vbits shifts;
    memcpy(&bytes, signs, LANES);
    FI_UNROLL for (int lane = 0; lane < LANES; lane++) shifts[lane] = 56 - 8 * lane;
    return vsplat_u64(bytes) << shifts & (uint64_t)1 << 63;
}

// The sum of value times sign. An infinite value is a clamp, which adds nothing to the energy.
static double signed_sum(const double *values, const int8_t *signs, int64_t count) {
    vreal sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        FI_UNROLL for (int k = 0; k < 4; k++) {
            vbits sign = sign_bits(signs + i + k * LANES);
            sums[k] += (vreal)((vbits)rload(values + i + k * LANES) ^ sign);
        }
    double total = rsum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; i < count; i++)
        total += values[i] * signs[i];
    if (isfinite(total))
        return total;
    for (i = 0, total = 0; i < count; i++)
        total += isfinite(values[i]) ? values[i] * signs[i] : 0;
    return total;
}

static void find_agreements(const fi_cluster_model *model, const fi_cluster_chain *chain) {
    const int8_t *restrict spins = chain->spins;
    const int32_t *first = model->first, *second = model->second;
    int8_t *restrict agreements = chain->agreements;
    for (int64_t start = 0, bonds = model->bonds; start < bonds; start += FI_BOND_BLOCK) {
        int32_t one = first[start], other = second[start], irregular = 0;
        for (int k = 0; k < FI_BOND_BLOCK; k++)
            irregular |= ((first[start + k] - k) ^ one) | ((second[start + k] - k) ^ other);
        // On a grid most blocks join two runs of sites, which vectorises.
        if (irregular)
            for (int k = 0; k < FI_BOND_BLOCK; k++)
                agreements[start + k] = (spins[first[start + k]] ^ spins[second[start + k]]) | 1;
        else
            for (int k = 0; k < FI_BOND_BLOCK; k++)
                agreements[start + k] = (spins[one + k] ^ spins[other + k]) | 1;
    }
}

// Gibbs updates in order: a spin is +1 where twice its field exceeds a logistic draw.
static void flip_singly(const fi_cluster_model *model, const fi_cluster_chain *chain) {
    int8_t *restrict spins = chain->spins;
    double draws[FI_BOND_BLOCK];
    for (int64_t site = 0; site < model->sites; site++) {
        if (site % FI_BOND_BLOCK == 0) {
            fi_lanes_uniform(&chain->stream->lanes, draws, FI_BOND_BLOCK);
            for (int k = 0; k < FI_BOND_BLOCK; k += LANES)
                rstore(draws + k, rlog(rload(draws + k) / (1 - rload(draws + k))));
        }
        double field = model->field ? model->field[site] : 0;
        for (int64_t k = model->starts[site]; k < model->starts[site + 1]; k++)
            field += model->row_couplings[k] * spins[model->neighbours[k]];
        spins[site] = 2 * (2 * model->beta * field > draws[site % FI_BOND_BLOCK]) - 1;
    }
}

static void finish_sweep(const fi_cluster_model *model, const fi_cluster_chain *chain,
                         int64_t sweep) {
    if (model->interleaved)
        flip_singly(model, chain);
    const int8_t *spins = chain->spins;
    float *restrict tally = chain->tally;
    int32_t magnetisation = 0;
    for (int64_t site = 0, sites = model->sites; site < sites; site++) {
        tally[site] += spins[site];
        magnetisation += spins[site];
    }
    find_agreements(model, chain);
    double gain = signed_sum(model->couplings, chain->agreements, model->bonds);
    if (model->field)
        gain += signed_sum(model->field, spins, model->sites);
    chain->traces[2 * sweep] = -gain;
    chain->traces[2 * sweep + 1] = magnetisation;
}
