// Expected energy and entropy of independent sites, for one float type.

enum { ENERGY, ENTROPY, UNDECIDED };

#define UNDECIDED_BELOW 0.01
#define SUM_CELLS 128 // Partial sums this short lose nothing that matters in float32.

FI_INLINE void measure_visit(int degree, bool weighted, const fi_lattice *lattice,
                             const fi_spins *spins, visit at, int64_t label, double *totals) {
    stencil s = stencil_of(degree, weighted, lattice, spins, at.colour, label);
    bool ising = spins->labels == 1;
    real even = ising ? 0 : 1.0 / spins->labels, level = UNDECIDED_BELOW / spins->labels;
    for (int64_t start = at.begin; start < at.end; start += SUM_CELLS) {
        vreal gain = {0}, loss = {0}, undecided = {0};
        for (int64_t cell = start; cell < start + SUM_CELLS; cell += LANES) {
            vreal field = rload(s.field + cell), q = rload(s.own + cell);
            vmask live = holds_site(field);
            vreal bonds = add_neighbours(degree, weighted, &s, cell, rsplat(0));
            vreal finite = rwhere(rabs(field) < (real)__builtin_inf(), field);
            gain += rwhere(live, q * rfma(bonds, rsplat(0.5), finite));
            vreal lean = rabs(q - even);
            if (!rmask_bits(lean < level))
                continue;
            FI_UNROLL for (int k = 0; k < degree; k++) {
                vreal other = rload(s.neighbours[k] + cell);
                lean += rwhere(other != 0, rabs(other - even));
            }
            undecided += rwhere(live & (lean < level), rsplat(1));
        }
        // A loop of its own, where the long logarithms overlap.
        for (int64_t k = 0; k < SUM_CELLS; k += LANES) {
            vreal q = rload(s.own + start + k);
            loss += rwhere(holds_site(rload(s.field + start + k)),
                           ising ? rspin_negentropy(q) : rxlogx(q));
        }
        totals[ENERGY] -= rsum(gain);
        totals[ENTROPY] -= rsum(loss);
        totals[UNDECIDED] += rsum(undecided);
    }
}

void REAL_KERNEL(fi_lattice_measure)(const fi_lattice *lattice, const fi_spins *spins,
                                     double *totals) {
    totals[ENERGY] = totals[ENTROPY] = totals[UNDECIDED] = 0;
    for (int64_t slab = 0; slab < lattice->slabs; slab++)
        for (int64_t colour = 0; colour < lattice->colours; colour++) {
            visit at = visit_of(lattice, 0, colour, slab);
            fetch_label_ghosts(lattice, at, spins);
            for (int64_t label = 0; label < spins->labels; label++)
                WITH_STENCIL(lattice, spins, measure_visit, lattice, spins, at, label, totals);
        }
}
