// Many chains at once, for one float type. Lanes run across the chains, which may differ in
// temperature and exchange it (parallel tempering).

#define PARTS (FI_REPLICAS / LANES)
#define REPLICA_BLOCK 64
#define REPLICA_ROWS (PARTS <= 2 ? 4 : 2)

// Turns bits into spins by table, where a vector's bits are few enough for one.
#if LANES <= 8
typedef struct {
    vreal of[1 << LANES];
} sign_table;

static void fill_signs(sign_table *signs) {
    for (int bits = 0; bits < 1 << LANES; bits++)
        for (int lane = 0; lane < LANES; lane++)
            signs->of[bits][lane] = 1 - 2 * (bits >> lane & 1);
}

FI_INLINE vreal signs_of(const sign_table *signs, uint32_t word, int part) {
    return signs->of[word >> part * LANES & ((1 << LANES) - 1)];
}
#else
typedef struct {
    vmask lane_bits;
} sign_table;

static void fill_signs(sign_table *signs) {
    for (int lane = 0; lane < LANES; lane++)
        signs->lane_bits[lane] = 1 << lane;
}

FI_INLINE vreal signs_of(const sign_table *signs, uint32_t word, int part) {
    return rselect((signs->lane_bits & (int32_t)(word >> part * LANES)) != 0, rsplat(-1),
                   rsplat(1));
}
#endif

// One word's chains during one sweep.
typedef struct {
    uint16_t *spins;
    uint32_t counted; // lanes
    real twice_betas[FI_REPLICAS];
    double *energies, *magnetisations;
} word_sweep;

FI_INLINE void gather_replica_rows(int rows, const fi_graph *graph, const sign_table *signs,
                                   const uint16_t *spins, int64_t site, vreal *restrict fields) {
    int64_t start = graph->starts[site], degree = graph->starts[site + 1] - start;
    const real *couplings = (const real *)graph->couplings + start, *field = graph->field;
    const int32_t *neighbours = graph->neighbours + start;
    vreal sums[REPLICA_ROWS * PARTS];
    FI_UNROLL for (int k = 0; k < rows * PARTS; k++) sums[k] = rsplat(field[site + k / PARTS]);
    for (const real *end = couplings + degree; couplings < end; couplings++, neighbours++)
        FI_UNROLL for (int k = 0; k < rows * PARTS; k++) {
            int64_t bond = k / PARTS * degree;
            vreal other = signs_of(signs, spins[neighbours[bond]], k % PARTS);
            sums[k] = rfma(rsplat(couplings[bond]), other, sums[k]);
        }
    FI_UNROLL for (int k = 0; k < rows * PARTS; k++) fields[k] = sums[k];
}

static void gather_replicas(const fi_graph *graph, const sign_table *signs, const uint16_t *spins,
                            block at, vreal *fields) {
    for (int64_t i = 0; i < at.count;) {
        int64_t site = at.first + i;
        if (i + REPLICA_ROWS <= at.count && rows_are_alike(graph->starts + site, REPLICA_ROWS)) {
            gather_replica_rows(REPLICA_ROWS, graph, signs, spins, site, fields + i * PARTS);
            i += REPLICA_ROWS;
        } else {
            gather_replica_rows(1, graph, signs, spins, site, fields + i * PARTS);
            i++;
        }
    }
}

// Short loops, which the processor overlaps better than one long one. `fields` is used up.
FI_INLINE void flip_replicas(bool gibbs, const sign_table *signs, const word_sweep *w, block at,
                             vreal *fields, const uint64_t *words, real *tally) {
    vreal spent[PARTS] = {0}, totals[PARTS] = {0};
    split_power odds[REPLICA_BLOCK * PARTS];
    uint16_t *spins = w->spins + at.first;
    for (int64_t i = 0; i < at.count; i++)
        FI_UNROLL for (int part = 0; part < PARTS; part++) {
            vreal gain = fields[i * PARTS + part] *= signs_of(signs, spins[i], part);
            odds[i * PARTS + part] = rflip_odds(gibbs, rload(w->twice_betas + part * LANES) * gain);
        }
    for (int64_t i = 0; i < at.count; i++) {
        uint32_t flips = 0;
        FI_UNROLL for (int part = 0; part < PARTS; part++) {
            int64_t k = i * PARTS + part;
            vmask flip = rflips_at(gibbs, odds[k], runiform(vload_u64(words + k * LANES64)));
            flips |= rmask_bits(flip) << part * LANES;
            spent[part] += rwhere(flip, fields[k]);
        }
        spins[i] ^= flips;
    }
    uint32_t counted = w->counted;
    for (int64_t i = 0, chains = __builtin_popcount(counted); i < at.count; i++) {
        FI_UNROLL for (int part = 0; part < PARTS; part++) totals[part] +=
            signs_of(signs, spins[i], part);
        tally[at.first + i] += (int)chains - 2 * __builtin_popcount(spins[i] & counted);
    }
    for (int lane = 0; lane < FI_REPLICAS; lane++) {
        w->energies[lane] += 2.0 * spent[lane / LANES][lane % LANES];
        w->magnetisations[lane] += totals[lane / LANES][lane % LANES];
    }
}

static void sweep_word(const fi_graph *graph, const fi_graph_sweeps *plan, const sign_table *signs,
                       const word_sweep *w) {
    vreal fields[REPLICA_BLOCK * PARTS];
    uint64_t words[REPLICA_BLOCK * PARTS * LANES64];
    block whole = {0};
    for (int64_t colour = 0; next_block(graph, &colour, &whole);)
        for (int64_t done = 0; done < whole.count; done += REPLICA_BLOCK) {
            int64_t left = whole.count - done;
            block at = {whole.first + done, left < REPLICA_BLOCK ? left : REPLICA_BLOCK};
            gather_replicas(graph, signs, w->spins, at, fields);
            fi_lanes_bits(&plan->stream->lanes, words, at.count * PARTS * LANES64);
            if (plan->gibbs)
                flip_replicas(true, signs, w, at, fields, words, plan->tally);
            else
                flip_replicas(false, signs, w, at, fields, words, plan->tally);
        }
}

// Sweeps only add changes to this, so each call measures afresh lest rounding errors pile up.
static void measure_word(const fi_graph *graph, const sign_table *signs, const uint16_t *spins,
                         double *energies) {
    const real *field = graph->field, *couplings = graph->couplings;
    for (int lane = 0; lane < FI_REPLICAS; lane++)
        energies[lane] = 0;
    for (int64_t site = 0; site < graph->sites; site++)
        FI_UNROLL for (int part = 0; part < PARTS; part++) {
            vreal pull = rsplat(isinf(field[site]) ? 0 : 2 * field[site]);
            for (int64_t k = graph->starts[site]; k < graph->starts[site + 1]; k++)
                pull = rfma(rsplat(couplings[k]),
                            signs_of(signs, spins[graph->neighbours[k]], part), pull);
            vreal gain = pull * signs_of(signs, spins[site], part);
            for (int lane = 0; lane < LANES; lane++)
                energies[part * LANES + lane] -= 0.5 * gain[lane];
        }
}

// Even and odd rungs take turns, which carries a replica along the ladder without diffusing.
static void offer_swaps(const fi_replicas *chains, const double *energies, double beta,
                        int64_t parity, fi_stream *stream) {
    int64_t *lanes = chains->lanes;
    for (int64_t rung = parity; rung + 1 < chains->words * FI_REPLICAS; rung += 2) {
        int64_t colder = lanes[rung], hotter = lanes[rung + 1];
        double gain = beta * (chains->ladder[rung] - chains->ladder[rung + 1]) *
                      (energies[colder] - energies[hotter]);
        double chance = gain < 0 ? exp(gain) : 1;
        chains->swaps[rung] += chance;
        if (fi_next_uniform(stream) < chance) {
            lanes[rung] = hotter;
            lanes[rung + 1] = colder;
        }
    }
}

void REAL_KERNEL(fi_graph_replicas)(const fi_graph *graph, const fi_graph_sweeps *plan,
                                    const fi_replicas *chains) {
    int64_t rungs = chains->words * FI_REPLICAS;
    double *magnetisations = chains->scratch, *rung_of = chains->scratch + rungs;
    double *energies = chains->scratch + 2 * rungs, *trace = chains->traces;
    sign_table signs;
    fill_signs(&signs);
    for (int64_t word = 0; word < chains->words; word++)
        measure_word(graph, &signs, chains->spins + word * graph->sites,
                     energies + word * FI_REPLICAS);
    for (int64_t sweep = 0; sweep < plan->sweeps; sweep++) {
        for (int64_t rung = 0; rung < rungs; rung++) {
            rung_of[chains->lanes[rung]] = rung;
            magnetisations[rung] = 0;
        }
        for (int64_t first = 0; first < rungs; first += FI_REPLICAS) {
            word_sweep w = {.spins = chains->spins + first / FI_REPLICAS * graph->sites,
                            .energies = energies + first,
                            .magnetisations = magnetisations + first};
            for (int lane = 0; lane < FI_REPLICAS; lane++) {
                int64_t rung = rung_of[first + lane];
                w.twice_betas[lane] = 2 * plan->betas[sweep] * chains->ladder[rung];
                w.counted |= (rung < chains->counted) << lane;
            }
            sweep_word(graph, plan, &signs, &w);
        }
        for (int64_t rung = 0; rung < chains->counted; rung++) {
            *trace++ = energies[chains->lanes[rung]];
            *trace++ = magnetisations[chains->lanes[rung]];
        }
        if (chains->swaps)
            offer_swaps(chains, energies, plan->betas[sweep], (chains->parity + sweep) % 2,
                        plan->stream);
    }
}
