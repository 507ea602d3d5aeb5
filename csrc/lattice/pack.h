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

typedef real quad __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real))));

// Copies the transpose of a 4 x 4 block.
FI_INLINE void transpose(real *to, int64_t to_stride, const real *from, int64_t from_stride) {
    quad rows[4], pairs[4];
    FI_UNROLL for (int k = 0; k < 4; k++) rows[k] = *(const quad *)(from + k * from_stride);
    FI_UNROLL for (int k = 0; k < 4; k++) {
        quad a = rows[k & 2], b = rows[k | 1];
        pairs[k] = k % 2 ? (quad){a[2], b[2], a[3], b[3]} : (quad){a[0], b[0], a[1], b[1]};
    }
    FI_UNROLL for (int k = 0; k < 4; k++) {
        quad a = pairs[k / 2], b = pairs[k / 2 + 2];
        *(quad *)(to + k * to_stride) =
            k % 2 ? (quad){a[2], a[3], b[2], b[3]} : (quad){a[0], a[1], b[0], b[1]};
    }
}

// Moves 1 or 4 labels of `count` sites.
FI_INLINE void move_block(bool packing, int labels, int64_t count, real *sites, int64_t site_stride,
                          real *cells, int64_t plane) {
    int64_t i = 0;
    for (; labels == 4 && i + 4 <= count; i += 4)
        if (packing)
            transpose(cells + i, plane, sites + i * site_stride, site_stride);
        else
            transpose(sites + i * site_stride, site_stride, cells + i, plane);
    for (; i < count; i++)
        FI_UNROLL for (int k = 0; k < labels; k++)
            copy(packing, sites + i * site_stride + k, cells + k * plane + i);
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
            int64_t label = 0, plane = colours * rows->length;
            real *site = sites + column * labels;
            for (; label + 4 <= labels; label += 4)
                move_block(packing, 4, count, site + label, colours * labels, cells + label * plane,
                           plane);
            for (; label < labels; label++)
                move_block(packing, 1, count, site + label, colours * labels, cells + label * plane,
                           plane);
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
