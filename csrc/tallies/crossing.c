#include "crossing.h"

enum { SPAN = 4 * FI_VECTOR_BYTES, MOST_IN_A_BYTE = 255 };

void FI_TARGETED(fi_fill_indicators)(const int16_t *codes, int32_t count, size_t rows,
                                     const int32_t *slot_start, size_t width, uint8_t *indicators) {
    enum { CACHED_ROWS = 128 };
    for (size_t first = 0; first < rows; first += CACHED_ROWS)
        for (int32_t v = 0; v < count; v++) {
            const int16_t *column = codes + v * rows;
            size_t end = first + CACHED_ROWS < rows ? first + CACHED_ROWS : rows;
            for (size_t row = first, start = slot_start[v]; slot_start[v] >= 0 && row < end; row++)
                if (column[row] >= 0)
                    indicators[row * width + start + column[row]] = 1;
        }
}

FI_INLINE void add_indicators(int vectors, const uint8_t *indicators, size_t width,
                              const int32_t *rows, int32_t count, int32_t *counts) {
    vu8 sums[SPAN / FI_VECTOR_BYTES] = {0};
    uint8_t bytes[SPAN];
    for (int32_t i = 0; i < count; i++) {
        const uint8_t *row = indicators + rows[i] * width;
        FI_UNROLL for (int v = 0; v < vectors; v++) sums[v] += vload_u8(row + v * FI_VECTOR_BYTES);
    }
    FI_UNROLL for (int v = 0; v < vectors; v++) vstore_u8(bytes + v * FI_VECTOR_BYTES, sums[v]);
    for (int slot = 0; slot < vectors * FI_VECTOR_BYTES; slot++)
        counts[slot] += bytes[slot];
}

static void add_rows(const fi_dataset *data, const int32_t *rows, int32_t count, int32_t *counts) {
    for (int32_t first = 0; first < count; first += MOST_IN_A_BYTE) {
        int32_t batch = count - first < MOST_IN_A_BYTE ? count - first : MOST_IN_A_BYTE, slot = 0;
        for (; slot + SPAN <= data->width; slot += SPAN)
            add_indicators(SPAN / FI_VECTOR_BYTES, data->indicators + slot, data->width,
                           rows + first, batch, counts + slot);
        for (; slot < data->width; slot += FI_INDICATOR_PADDING)
            add_indicators(FI_INDICATOR_PADDING / FI_VECTOR_BYTES, data->indicators + slot,
                           data->width, rows + first, batch, counts + slot);
    }
    for (int32_t v = 0; data->slots > data->width && v < data->count; v++) {
        const int16_t *codes = data->codes + v * data->rows;
        for (int32_t i = 0; data->slot_start[v] >= data->width && i < count; i++)
            if (codes[rows[i]] >= 0)
                counts[data->slot_start[v] + codes[rows[i]]]++;
    }
}

static void count_cell(crossing *c, int32_t cell, int32_t *counts) {
    int32_t size = c->cell_sizes[cell + 1], slots = c->data->slots;
    memset(counts, 0, slots * sizeof *counts);
    if (cell == c->fullest || !size)
        return;
    add_rows(c->data, c->order + c->cell_end[cell + 1] - size, size, counts);
    for (int32_t slot = 0; slot < slots; slot++)
        c->left_over[slot] -= counts[slot];
}

static void sort_rows(crossing *c) {
    const int32_t *restrict cell_of_row = c->cell_of_row;
    int32_t *restrict others = c->others, *restrict ends = c->cell_end + 1;
    int32_t fullest = c->fullest, count = 0;
    for (int32_t cell = -1; cell < c->cells; cell++) {
        ends[cell] = count;
        count += cell == fullest ? 0 : c->cell_sizes[cell + 1];
    }
    size_t kept = 0;
    _Pragma("GCC unroll 4") for (size_t row = 0, rows = c->data->rows; row < rows; row++) {
        others[kept] = (int32_t)row;
        kept += cell_of_row[row] != fullest;
    }
    for (size_t i = 0; i < kept; i++)
        c->order[ends[cell_of_row[others[i]]]++] = others[i];
}

static bool size_cells(crossing *c, const fi_column *columns, int count) {
    size_t rows = c->data->rows;
    histogram h = new_histogram(c->cells, rows);
    if (!h.counts)
        return false;
    for (size_t first = 0; first < rows; first += BLOCK_ROWS) {
        size_t block = rows - first < BLOCK_ROWS ? rows - first : BLOCK_ROWS;
        find_cells(columns, count, first, block, c->cell_of_row + first);
        add_cells(h, c->cell_of_row + first, block);
    }
    for (int32_t cell = -1; cell < c->cells; cell++) {
        c->cell_sizes[cell + 1] = cell_total(h, cell);
        if (cell > 0 && c->cell_sizes[cell + 1] > c->cell_sizes[c->fullest + 1])
            c->fullest = cell;
    }
    free(h.counts);
    return true;
}

bool FI_TARGETED(open_crossing)(crossing *c, const fi_dataset *data, const int32_t *family,
                                int count) {
    fi_column columns[FI_MAX_COLUMNS];
    for (int i = 0; i < count; i++)
        columns[i] =
            (fi_column){data->codes + family[i] * data->rows, data->sizes[family[i]], true};
    *c = (crossing){.data = data,
                    .cells = cell_count(columns, count),
                    .child_size = data->sizes[family[count - 1]]};
    size_t cells = (size_t)c->cells + 1, slots = data->slots, rows = data->rows + 1;
    c->cell_sizes = malloc((2 * cells + 3 * rows + slots * (c->child_size + 1)) * sizeof(int32_t));
    if (!c->cell_sizes)
        return false;
    c->cell_end = c->cell_sizes + cells;
    c->cell_of_row = c->cell_end + cells;
    c->others = c->cell_of_row + rows;
    c->order = c->others + rows;
    c->left_over = c->order + rows;
    c->counts = c->left_over + slots;
    if (!size_cells(c, columns, count))
        return false;
    sort_rows(c);
    memcpy(c->left_over, data->totals, slots * sizeof(int32_t));
    count_cell(c, -1, c->counts);
    return true;
}

static bool occurs(const crossing *c, int32_t first) {
    for (int32_t state = 0; state < c->child_size; state++)
        if (c->cell_sizes[first + state + 1])
            return true;
    return false;
}

// The combination that holds the fullest cell comes last.
bool FI_TARGETED(next_combination)(crossing *c) {
    int32_t size = c->child_size, last = c->fullest - c->fullest % size;
    size_t slots = c->data->slots;
    while (c->next_cell < c->cells && (c->next_cell == last || !occurs(c, c->next_cell)))
        c->next_cell += size;
    if (c->next_cell > c->cells)
        return false;
    int32_t first = c->next_cell < c->cells ? c->next_cell : last;
    c->next_cell += size;
    for (int32_t state = 0; state < size; state++)
        count_cell(c, first + state, c->counts + state * slots);
    if (first == last)
        memcpy(c->counts + (c->fullest - last) * slots, c->left_over, slots * sizeof(int32_t));
    return true;
}

void FI_TARGETED(close_crossing)(crossing *c) { free(c->cell_sizes); }
