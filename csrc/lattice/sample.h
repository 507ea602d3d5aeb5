// Metropolis and Gibbs sweeps for any fields and couplings, for one float type.

typedef struct {
    const fi_spins *spins;
    const fi_chain *chain;
} sample_job;

FI_INLINE void sample_cells(int degree, bool weighted, const fi_lattice *lattice,
                            const sample_job *job, visit at) {
    const fi_chain *chain = job->chain;
    stencil s = stencil_of(degree, weighted, lattice, job->spins, at.colour, 0);
    real *tally = (real *)chain->tally + at.colour * lattice->length;
    double *changes = chain->changes + 2 * (at.sweep * lattice->slabs + at.slab);
    vreal twice_beta = rsplat(2 * chain->betas[at.sweep]);
    bool gibbs = chain->gibbs;
    for (int64_t start = at.begin; start < at.end; start += SUM_CELLS) {
        uint64_t words[SUM_CELLS * sizeof(real) / sizeof(uint64_t)];
        fi_lanes_bits(&chain->streams[at.slab].lanes, words, sizeof words / sizeof *words);
        vreal spent = {0}, flipped = {0};
        for (int64_t k = 0; k < SUM_CELLS / LANES; k++) {
            int64_t cell = start + k * LANES;
            vreal field = local_field(degree, weighted, &s, cell);
            vmask live = holds_site(field);
            vreal spin = rwhere(live, rload(s.own + cell)), gain = spin * field;
            vreal uniform = runiform(vload_u64(words + k * LANES64));
            vmask flip = live & rflips(gibbs, twice_beta * gain, uniform);
            vreal lost = rwhere(flip, spin);
            spin -= lost + lost;
            spent += rwhere(flip, gain);
            flipped += lost;
            rstore(s.own + cell, spin);
            rstore(tally + cell, rload(tally + cell) + spin);
        }
        changes[0] += 2.0 * rsum(spent);
        changes[1] -= 2.0 * rsum(flipped);
    }
}

static void sample_visit(const fi_lattice *lattice, visit at, const void *argument) {
    const sample_job *job = argument;
    fetch_label_ghosts(lattice, at, job->spins);
    WITH_STENCIL(lattice, job->spins, sample_cells, lattice, job, at);
}

void REAL_KERNEL(fi_lattice_sample)(const fi_lattice *lattice, const fi_band *band,
                                    const fi_spins *spins, const fi_chain *chain) {
    walk(lattice, band, sample_visit, &(sample_job){spins, chain});
}

void REAL_KERNEL(fi_lattice_fold)(void *tally, int64_t count, double draws, double *restrict total,
                                  double *restrict squares) {
    real *restrict sums = tally;
    double share = 1 / draws;
    for (int64_t i = 0; i < count; i++) {
        total[i] += sums[i];
        squares[i] += share * sums[i] * sums[i];
        sums[i] = 0;
    }
}
