// Between natural order and cells by colour, for one float type.

FI_INLINE void copy(bool packing, real *site, real *cell) {
    if (packing)
        *cell = *site;
    else
        *site = *cell;
}

FI_INLINE real *cell_at(const fi_rows *rows, real *packed, int64_t position) {
    return packed + position % rows->colours * rows->length + position / rows->colours;
}

// The usual case, two colours and one label, in a form that vectorises.
FI_INLINE void move_pairs(bool packing, int64_t width, real *restrict sites, real *restrict even,
                          real *restrict odd) {
    for (int64_t i = 0; i < width / 2; i++) {
        copy(packing, sites + 2 * i, even + i);
        copy(packing, sites + 2 * i + 1, odd + i);
    }
    if (width % 2)
        copy(packing, sites + width - 1, even + width / 2);
}

// A stretch of sites at a time, so that all its labels are read from the nearest cache.
FI_INLINE void move_labels(bool packing, const fi_rows *rows, int64_t start, real *sites,
                           real *packed) {
    int64_t colours = rows->colours, labels = rows->labels, stretch = 64 * colours;
    for (int64_t first = 0; first < rows->width; first += stretch)
        for (int64_t column = first; column < first + colours; column++) {
            int64_t end = first + stretch < rows->width ? first + stretch : rows->width;
            int64_t count = (end - column + colours - 1) / colours;
            real *cells = cell_at(rows, packed, start + column);
            for (int64_t label = 0; label < labels; label++, cells += colours * rows->length)
                for (int64_t i = 0; i < count; i++)
                    copy(packing, sites + (column + i * colours) * labels + label, cells + i);
        }
}

// Row by row and forwards, so an unpacked array may overlap the cells that have been read.
FI_INLINE void move(bool packing, const fi_rows *rows, real *natural, real *packed) {
    for (int64_t row = 0; row < rows->rows; row++, natural += rows->width * rows->labels) {
        int64_t start = rows->row_starts[row];
        if (rows->colours == 2 && rows->labels == 1)
            move_pairs(packing, rows->width, natural, cell_at(rows, packed, start),
                       cell_at(rows, packed, start + 1));
        else
            move_labels(packing, rows, start, natural, packed);
    }
}

void REAL_KERNEL(fi_lattice_pack)(const fi_rows *rows, const void *natural, void *packed) {
    move(true, rows, (real *)natural, packed);
}

void REAL_KERNEL(fi_lattice_unpack)(const fi_rows *rows, const void *packed, void *natural) {
    move(false, rows, natural, (real *)packed);
}
