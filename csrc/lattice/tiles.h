// The tiles that a mean-field sweep has to update, for one float type.

#define BATCH_TILES 256
#define TILE_VECTORS (FI_TILE / LANES)
#define FOR_TILE_VECTORS FI_UNROLL for (int k = 0; k < TILE_VECTORS; k++)
#define EACH_BYTE 0x0101010101010101u

// The tiles of one visit that are to be updated.
typedef struct {
    int64_t count;
    int64_t tiles[BATCH_TILES + 2];
    double beta;
    real tolerance;
    uint8_t *moved;
    const uint8_t *kinds;
} batch;

FI_INLINE uint64_t eight_flags(const uint8_t *flags) {
    uint64_t word;
    memcpy(&word, flags, sizeof word);
    return word;
}

// Lists the tiles in [first, last) with a neighbour that moved at its last update.
static void list_unsettled(const fi_lattice *lattice, int64_t colour, const uint8_t *moved,
                           int64_t first, int64_t last, batch *work) {
    const int64_t *offsets = lattice->offsets + colour * lattice->degree;
    const uint8_t *beside[16];
    int64_t besides = 0, count = 0;
    for (int64_t k = 0; k < lattice->degree; k++) {
        beside[besides++] = moved + offsets[k] / FI_TILE;
        if (offsets[k] % FI_TILE)
            beside[besides++] = moved + offsets[k] / FI_TILE + 1;
    }
    for (int64_t tile = first; tile < last; tile += 8) {
        uint64_t flags = eight_flags(work->kinds + tile) & FI_RESTLESS * EACH_BYTE;
        for (int64_t k = 0; k < besides; k++)
            flags |= eight_flags(beside[k] + tile);
        if (!flags)
            continue;
        uint8_t unsettled[8];
        memcpy(unsettled, &flags, sizeof flags);
        FI_UNROLL for (int k = 0; k < 8; k++) {
            work->tiles[count] = tile + k;
            count += unsettled[k];
        }
    }
    work->count = count;
}

static void list_all(int64_t first, int64_t last, batch *work) {
    for (int64_t i = 0; i < last - first; i += 8)
        FI_UNROLL for (int k = 0; k < 8; k++) work->tiles[i + k] = first + i + k;
    work->count = last - first;
}
