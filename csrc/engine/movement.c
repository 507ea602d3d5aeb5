// Instructions that copy, gather and scatter.
#include <math.h>

#include "engine/handlers.h"

FI_INLINE void copy_line(double *to, ptrdiff_t to_stride, const double *from, ptrdiff_t from_stride,
                         ptrdiff_t count, bool add) {
    ptrdiff_t i = 0;
    if (to_stride == 1 && from_stride == 1) {
        for (; i + LANES64 <= count; i += LANES64)
            vstore(to + i, add ? vload(to + i) + vload(from + i) : vload(from + i));
    } else if (to_stride == 1 && from_stride == 0) {
        const vf64 value = vsplat(*from);
        for (; i + LANES64 <= count; i += LANES64)
            vstore(to + i, add ? vload(to + i) + value : value);
    }
    for (; i < count; i++)
        to[i * to_stride] = add ? to[i * to_stride] + from[i * from_stride] : from[i * from_stride];
}

// Each axis is (length, stride of the result, stride of the source).
FI_INLINE void copy_plane(double *to, const double *from, ptrdiff_t length, const ptrdiff_t *axes,
                          bool add) {
    const ptrdiff_t to_step = axes[1], from_step = axes[2];
    const ptrdiff_t count = axes[3], to_stride = axes[4], from_stride = axes[5];
    for (ptrdiff_t i = 0; i < length; i++)
        copy_line(to + i * to_step, to_stride, from + i * from_step, from_stride, count, add);
}

static void copy_axes(double *to, const double *from, ptrdiff_t length, const ptrdiff_t *axes,
                      int axis_count, bool add) {
    if (axis_count > 2)
        for (ptrdiff_t i = 0; i < length; i++)
            copy_axes(to + i * axes[1], from + i * axes[2], axes[3], axes + 3, axis_count - 1, add);
    else if (add)
        copy_plane(to, from, length, axes, true);
    else
        copy_plane(to, from, length, axes, false);
}

HANDLER(copy_one) {
    (void)rows;
    *OPERAND(0) = *OPERAND(1);
    return step + 1;
}

HANDLER(copy_vector) {
    const ptrdiff_t *sizes = step->sizes;
    copy_line(OPERAND(0), sizes[2], OPERAND(1), sizes[3], sizes[1] * rows, sizes[0]);
    return step + 1;
}

HANDLER(copy_array) {
    const ptrdiff_t *sizes = step->sizes;
    copy_axes(OPERAND(0), OPERAND(1), sizes[1] * rows, sizes + 1, step->size_count / 3, sizes[0]);
    return step + 1;
}

// Sizes: whether to add to the result, and then each axis.
static fi_handler choose_copy(const fi_step *step) {
    if (step->size_count != 4)
        return step->size_count > 4 ? copy_array : NULL;
    return step->sizes[0] || step->sizes[1] > 1 || step->in_blocks ? copy_vector : copy_one;
}

// Sizes: (rows, width). Multiplies each row of the first argument by an element of the second.
HANDLER(scale_rows) {
    double *out = OPERAND(0);
    const double *in = OPERAND(1), *scales = OPERAND(2);
    const ptrdiff_t count = step->sizes[0] * rows, width = step->sizes[1];
    for (ptrdiff_t row = 0; row < count; row++, out += width, in += width) {
        const double scale = scales[row];
        ptrdiff_t i = 0;
        for (; i + LANES64 <= width; i += LANES64)
            vstore(out + i, scale * vload(in + i));
        for (; i < width; i++)
            out[i] = scale * in[i];
    }
    return step + 1;
}

FI_INLINE bool is_inside(double index, double length) { return index >= 0 && index < length; }

// Sizes: (rows to take, rows of the source, width).
HANDLER(take) {
    static const double missing = NAN;
    double *out = OPERAND(0);
    const double *source = OPERAND(1), *index = OPERAND(2), length = step->sizes[1];
    const ptrdiff_t count = step->sizes[0] * rows, width = step->sizes[2];
    if (width == 1) {
        for (ptrdiff_t i = 0; i < count; i++)
            out[i] = is_inside(index[i], length) ? source[(ptrdiff_t)index[i]] : missing;
        return step + 1;
    }
    for (ptrdiff_t i = 0; i < count; i++) {
        if (is_inside(index[i], length))
            copy_line(out + i * width, 1, source + (ptrdiff_t)index[i] * width, 1, width, false);
        else
            copy_line(out + i * width, 1, &missing, 0, width, false);
    }
    return step + 1;
}

// Adding to one sum again and again waits on memory, so runs are worth summing in a register.
static bool has_long_runs(const double *index, ptrdiff_t count) {
    int repeats = 0;
    for (ptrdiff_t i = 1; i < count && i <= 16; i++)
        repeats += index[i] == index[i - 1];
    return repeats >= 12;
}

// Sizes: (rows to add, rows of the result, width). Adds to the result.
HANDLER(segment_sum) {
    double *sums = OPERAND(0);
    const double *values = OPERAND(1), *index = OPERAND(2), length = step->sizes[1];
    const ptrdiff_t count = step->sizes[0] * rows, width = step->sizes[2];
    if (width > 1) {
        for (ptrdiff_t i = 0; i < count; i++)
            if (is_inside(index[i], length))
                copy_line(sums + (ptrdiff_t)index[i] * width, 1, values + i * width, 1, width,
                          true);
    } else if (width == 1 && has_long_runs(index, count)) {
        for (ptrdiff_t i = 0; i < count;) {
            const double group = index[i];
            double run = values[i++];
            while (i < count && index[i] == group)
                run += values[i++];
            if (is_inside(group, length))
                sums[(ptrdiff_t)group] += run;
        }
    } else if (width == 1) {
        for (ptrdiff_t i = 0; i < count; i++)
            if (is_inside(index[i], length))
                sums[(ptrdiff_t)index[i]] += values[i];
    }
    return step + 1;
}

// Sizes: (entries, rows of the result, its columns, runs, 2, 3). Each entry has two values, and a
// run with a row and a column of the result; every pair of entries in a run adds one product.
HANDLER(sparse_contract) {
    (void)rows;
    const ptrdiff_t count = step->sizes[0], height = step->sizes[1], width = step->sizes[2];
    double *out = OPERAND(0);
    const double *left = OPERAND(1), *right = left + count;
    const double *run = OPERAND(2), *row = run + count, *column = row + count;
    memset(out, 0, height * width * sizeof *out);
    for (ptrdiff_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && run[end] == run[first];)
            end++;
        for (ptrdiff_t i = first; i < end; i++) {
            if (!is_inside(row[i], height))
                continue;
            double *sums = out + (ptrdiff_t)row[i] * width;
            for (ptrdiff_t j = first; j < end; j++)
                if (is_inside(column[j], width))
                    sums[(ptrdiff_t)column[j]] += left[i] * right[j];
        }
    }
    return step + 1;
}

static fi_handler choose_sparse_contract(const fi_step *step) {
    return step->sizes[4] == 2 && step->sizes[5] == 3 ? sparse_contract : NULL;
}

// Size: the order of a matrix, whose lower triangle is copied over its upper one.
HANDLER(mirror) {
    (void)rows;
    double *matrix = OPERAND(0);
    const ptrdiff_t order = step->sizes[0];
    for (ptrdiff_t i = 0; i < order; i++)
        for (ptrdiff_t j = 0; j < i; j++)
            matrix[j * order + i] = matrix[i * order + j];
    return step + 1;
}

ALWAYS(scale_rows)
ALWAYS(take)
ALWAYS(segment_sum)
ALWAYS(mirror)

const fi_opcode FI_TARGETED(fi_movement_opcodes)[] = {
    {"copy", 0, {"c", "c"}, choose_copy},
    {"scale_rows", 2, {"r01", "r01", "r0"}, choose_scale_rows},
    {"take", 3, {"r02", "12", "r0"}, choose_take},
    {"segment_sum", 3, {"12", "r02", "r0"}, choose_segment_sum},
    {"sparse_contract", 6, {"12", "40", "50"}, choose_sparse_contract},
    {"mirror", 1, {"00"}, choose_mirror},
    {0},
};
