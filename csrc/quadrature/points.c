// Rules whose nodes are listed: boxes of adaptive cubature, scattered points, importance draws.
#include "quadrature/batch.h"

// Turns one row of rule nodes into z, and adds the log of dz/dnode to the log weights.
static void stretch_axis(batch *b, size_t axis, double middle, double half) {
    double *row = b->z + axis * b->count;
    for (size_t i = 0; i < b->count; i += LANES64) {
        size_t lanes = b->count - i < LANES64 ? b->count - i : LANES64;
        vf64 inner = vexp((middle + half * vload_first(row + i, lanes)) * (1.0 / 3));
        vf64 inner_inverse = 1 / inner;
        vf64 outer = vexp(1.5 * (inner - inner_inverse)), outer_inverse = 1 / outer;
        vstore_first(row + i, lanes, 0.5 * (outer - outer_inverse));
        vf64 slope = 0.25 * half * (inner + inner_inverse) * (outer + outer_inverse);
        vstore(b->log_weights + i, vload(b->log_weights + i) + vlog(slope));
    }
}

static int add_box(batch *b, const fi_integrand *f, const fi_boxes *boxes, size_t box, double *sums,
                   double *witnesses, const fi_control *control) {
    double rule[ROW_ROOM] = {0};
    for (size_t start = 0; start < boxes->size; start += b->count) {
        size_t count = b->count = next_count(f, boxes->size - start);
        copy_rows(b->z, count, boxes->nodes + start, boxes->size, f->rank, count);
        memcpy(rule, boxes->weights + start, count * sizeof *rule);
        memset(b->log_weights, 0, (count + LANES64) * sizeof *b->log_weights);
        for (size_t axis = 0, at = box * f->rank; axis < f->rank; axis++, at++)
            stretch_axis(b, axis, boxes->middles[at], boxes->halves[at]);
        place_points(b, f);
        int status = add_batch(b, f, rule, sums, control);
        if (status)
            return status;
        memcpy(witnesses + start, b->witnesses, count * sizeof *witnesses);
    }
    return 0;
}

int FI_TARGETED(fi_box_sums)(const fi_integrand *f, const fi_boxes *boxes, double *sums,
                             double *witnesses, const fi_control *control) {
    batch b;
    int status = open_batch(&b, f) ? 0 : FI_NO_MEMORY;
    for (size_t box = 0; box < boxes->count && !status; box++)
        status = add_box(&b, f, boxes, box, sums + box * FI_SUM_ROWS * f->function.width,
                         witnesses + box * boxes->size, control);
    close_batch(&b);
    return status;
}

static void load_points(batch *b, const fi_integrand *f, const double *z, size_t start,
                        size_t count) {
    b->count = next_count(f, count - start);
    copy_rows(b->z, b->count, z + start, count, f->rank, b->count);
    place_points(b, f);
}

int FI_TARGETED(fi_point_sums)(const fi_integrand *f, const double *z, const double *log_weights,
                               size_t count, double *sums, double *weights,
                               const fi_control *control) {
    batch b;
    int status = open_batch(&b, f) ? 0 : FI_NO_MEMORY;
    for (size_t start = 0; start < count && !status; start += b.count) {
        load_points(&b, f, z, start, count);
        memcpy(b.log_weights, log_weights + start, b.count * sizeof *log_weights);
        status = add_batch(&b, f, NULL, sums, control);
        memcpy(weights + start, b.weights, b.count * sizeof *weights);
    }
    close_batch(&b);
    return status;
}

int FI_TARGETED(fi_weigh_draws)(const fi_integrand *f, const double *z, size_t count,
                                double *points, double *log_ratios, const fi_control *control) {
    batch b;
    int status = open_batch(&b, f) ? 0 : FI_NO_MEMORY;
    for (size_t start = 0; start < count && !status; start += b.count) {
        load_points(&b, f, z, start, count);
        status = evaluate(&b, f, control);
        evaluate_mixture(&b, f);
        copy_rows(points + start, count, b.points, b.count, f->function.dim, b.count);
        for (size_t i = 0; i < b.count; i++) {
            double ratio = b.values[i] - b.log_total[i];
            log_ratios[start + i] = ratio < INFINITY ? ratio : -INFINITY;
        }
    }
    close_batch(&b);
    return status;
}
