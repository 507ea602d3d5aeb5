// A batch function seen through a change of variables in which axis 0 drives the others.
#include "quadrature/batch.h"

// Bends the rows of z in place, and leaves the log Jacobian in the log weights.
static void bend_rows(batch *b, const fi_warp *warp) {
    size_t rank = warp->inner.rank, count = b->count;
    const double *slopes = warp->coefficients, *bows = slopes + rank, *growths = bows + rank;
    double growth = 0;
    for (size_t axis = 1; axis < rank; axis++) {
        growth += growths[axis];
        for (size_t i = 0; i < count; i += LANES64) {
            size_t lanes = count - i < LANES64 ? count - i : LANES64;
            double *at = b->z + axis * count + i;
            vf64 t = vload(b->z + i), centre = (slopes[axis] + bows[axis] * t) * t;
            vstore_first(at, lanes, vfma(vexp(growths[axis] * t), vload(at), centre));
        }
    }
    for (size_t i = 0; i < count; i += LANES64)
        vstore(b->log_weights + i, growth * vload(b->z + i) - warp->inner.shift);
}

int FI_TARGETED(fi_warped_call)(const double *z, size_t count, double *values, void *state) {
    fi_warp *warp = state;
    const fi_integrand *f = &warp->inner;
    batch b;
    if (!warp->memory && !(warp->memory = batch_memory(f)))
        return FI_NO_MEMORY;
    lay_out_batch(&b, f, warp->memory);
    for (size_t start = 0; start < count; start += b.count) {
        b.count = next_count(f, count - start);
        copy_rows(b.z, b.count, z + start, count, f->rank, b.count);
        bend_rows(&b, warp);
        place_points(&b, f);
        int status = f->function.call(b.points, b.count, b.values, f->function.state);
        if (status)
            return status;
        for (size_t i = 0; i < b.count; i++)
            b.values[i] += b.log_weights[i];
        copy_rows(values + start, count, b.values, b.count, f->function.width, b.count);
    }
    return 0;
}
