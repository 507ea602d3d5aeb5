// Every cluster at once, by union-find. A site's link never exceeds it, so a root is the least
// site of its cluster.
#include "clusters/finish.h"

FI_INLINE uint64_t joining_bonds(const int8_t *agreements, const int32_t *grips, fi_lanes *lanes) {
    uint64_t words[FI_BOND_BLOCK / 2], joins = 0;
    uint32_t draws[FI_BOND_BLOCK];
    uint8_t flags[FI_BOND_BLOCK];
    fi_lanes_bits(lanes, words, FI_BOND_BLOCK / 2);
    memcpy(draws, words, sizeof draws);
    for (int k = 0; k < FI_BOND_BLOCK; k++)
        flags[k] = agreements[k] * grips[k] > (int32_t)(draws[k] >> 1);
    FI_UNROLL for (int k = 0; k < FI_BOND_BLOCK; k += 8) {
        uint64_t eight;
        memcpy(&eight, flags + k, sizeof eight);
        joins |= eight * 0x0102040810204080u >> 56 << k;
    }
    return joins;
}

// Most paths are short: fixed hops first keep the loop's branch predictable.
FI_INLINE int32_t root_above(const int32_t *links, int32_t site) {
    site = links[links[site]];
    while (__builtin_expect(links[site] != site, 0))
        site = links[links[site]];
    return site;
}

FI_INLINE void unite(int32_t *links, int32_t one, int32_t other) {
    int32_t above_one = links[one], above_other = links[other];
    int32_t a = root_above(links, above_one), b = root_above(links, above_other);
    int32_t root = a < b ? a : b;
    links[a ^ b ^ root] = links[above_one] = links[above_other] = root;
}

static void find_clusters(const fi_cluster_model *model, const int32_t *grips,
                          const fi_cluster_chain *chain) {
    int32_t *restrict links = chain->links;
    for (int32_t site = 0, sites = model->sites; site < sites; site++)
        links[site] = site;
    for (int64_t start = 0; start < model->bonds && !fi_stopped(chain->control);
         start += FI_BOND_BLOCK) {
        const int32_t *first = model->first + start, *second = model->second + start;
        uint64_t joins =
            joining_bonds(chain->agreements + start, grips + start, &chain->stream->lanes);
        if (start + FI_BOND_BLOCK <= model->chained)
            for (; joins; joins &= joins - 1) {
                int32_t site = first[__builtin_ctzll(joins)];
                links[site + 1] = links[site];
            }
        else
            for (; joins; joins &= joins - 1)
                unite(links, first[__builtin_ctzll(joins)], second[__builtin_ctzll(joins)]);
    }
}

// Marks every site with a fair coin; a cluster follows its root's.
static void toss_coins(const fi_cluster_model *model, const fi_cluster_chain *chain) {
    for (int64_t start = 0; start < model->sites; start += FI_BOND_BLOCK) {
        uint64_t words[FI_STREAM_LANES];
        fi_lanes_bits(&chain->stream->lanes, words, FI_STREAM_LANES);
        memcpy(chain->marks + start, words, sizeof words);
    }
}

// Marks every root by the heat-bath rule for the field on its cluster.
static void toss_weighted_coins(const fi_cluster_model *model, const fi_cluster_chain *chain) {
    int32_t *links = chain->links;
    double *pulls = chain->pulls;
    for (int64_t site = 0; site < model->sites; site++) {
        pulls[site] = 0;
        links[site] = links[links[site]];
        pulls[links[site]] += model->field[site] * chain->spins[site];
    }
    for (int64_t start = 0; start < model->sites; start += FI_STREAM_LANES) {
        vu64 words[FI_LANE_VECTORS];
        fi_lanes_next(&chain->stream->lanes, words);
        FI_UNROLL for (int part = 0; part < FI_LANE_VECTORS; part++) {
            int64_t site = start + part * LANES;
            vmask flip = rflips(true, 2 * model->beta * rload(pulls + site), runiform(words[part]));
            FI_UNROLL for (int lane = 0; lane < LANES; lane++) chain->marks[site + lane] =
                flip[lane];
        }
    }
}

static void flip_marked(const fi_cluster_model *model, const fi_cluster_chain *chain) {
    int8_t *restrict marks = chain->marks, *restrict spins = chain->spins;
    const int32_t *links = chain->links;
    int64_t sites = model->sites;
    for (int64_t site = 0; site < sites; site++)
        marks[site] = marks[links[site]];
    for (int64_t site = 0; site < sites; site++)
        spins[site] = marks[site] < 0 ? -spins[site] : spins[site];
}

void FI_TARGETED(fi_swendsen_wang)(const fi_cluster_model *model, const int32_t *grips,
                                   const fi_cluster_chain *chain) {
    find_agreements(model, chain);
    for (int64_t sweep = 0; sweep < chain->sweeps && !fi_stopped(chain->control); sweep++) {
        find_clusters(model, grips, chain);
        if (model->field)
            toss_weighted_coins(model, chain);
        else
            toss_coins(model, chain);
        flip_marked(model, chain);
        finish_sweep(model, chain, sweep);
    }
}
