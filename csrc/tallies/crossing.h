// Crosses one family with every other variable, in a single pass over the rows.
//
// The rows are sorted by the family's cell, and each cell's indicator rows are added up. The
// fullest cell is never read: it is what the others leave of the totals.
#ifndef FI_TALLIES_CROSSING_H
#define FI_TALLIES_CROSSING_H

#include "cells.h"

typedef struct {
    const fi_dataset *data;
    int32_t cells, child_size, fullest;
    int32_t *cell_sizes, *cell_end; // both from cell -1 on
    int32_t *cell_of_row, *others, *order;
    int32_t *left_over; // per slot
    int32_t *counts;    // (child's states, slots), for the current combination of parents
    int32_t next_cell;
} crossing;

// False without memory. Close it either way.
bool FI_TARGETED(open_crossing)(crossing *c, const fi_dataset *data, const int32_t *family,
                                int count);

// Fills `counts` for the next combination of parents that occurs; false after the last.
bool FI_TARGETED(next_combination)(crossing *c);

void FI_TARGETED(close_crossing)(crossing *c);

#endif
