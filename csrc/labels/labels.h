// Numbers the distinct cells of a column of labels, in the order in which they first appear.
#ifndef FI_LABELS_H
#define FI_LABELS_H

#include <stddef.h>
#include <stdint.h>

#include "simd/dispatch.h"

enum { FI_MOST_LABELS = 255 };

// Both write each row's code and each code's first row, and return the number of codes, or -1 if
// there would be more than FI_MOST_LABELS.
FI_KERNEL(int, fi_number_words,
          (const uint64_t *words, size_t rows, uint8_t *codes, int64_t *first_rows));

// Row i is text[offsets[i]:offsets[i + 1]], as in Arrow. It also returns -1 for offsets that
// leave the `size` bytes of the text.
FI_KERNEL(int, fi_number_texts,
          (const uint8_t *text, size_t size, const int64_t *offsets, size_t rows, uint8_t *codes,
           int64_t *first_rows));

#endif
