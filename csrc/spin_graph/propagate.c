// Loopy belief propagation. A message is the field that a neighbour exerts on its row's site, and
// fields and couplings are in units of the temperature.
#include "simd/math.h"
#include "spin_graph/spin_graph.h"

#define BLOCK_SITES 256

// atanh(tanh(coupling) tanh(cavity)), in a form that neither saturates nor minds an infinite field.
FI_INLINE vf64 message_from(vf64 cavity, vf64 coupling) {
    vf64 h = vabs(cavity), j = vabs(coupling);
    vf64 ratio = (1 + vexp(-2 * (h + j))) / (1 + vexp(-2 * vabs(h - j)));
    return vcopysign(vmin(h, j) + 0.5 * vlog_ordinary(ratio), cavity * coupling);
}

static void cavity_fields(const fi_graph *graph, int64_t first, int64_t last,
                          const double *messages, double *cavities) {
    for (int64_t site = first; site < last; site++) {
        double total = ((const double *)graph->field)[site];
        for (int64_t k = graph->starts[site]; k < graph->starts[site + 1]; k++)
            total += messages[k];
        for (int64_t k = graph->starts[site]; k < graph->starts[site + 1]; k++)
            *cavities++ = total - messages[k];
    }
}

static void to_messages(double *cavities, const double *couplings, int64_t count) {
    int64_t k = 0;
    for (; k + LANES64 <= count; k += LANES64)
        vstore(cavities + k, message_from(vload(cavities + k), vload(couplings + k)));
    size_t left = count - k;
    vstore_first(cavities + k, left,
                 message_from(vload_first(cavities + k, left), vload_first(couplings + k, left)));
}

double FI_TARGETED(fi_graph_propagate)(const fi_graph *graph, const int64_t *reverse,
                                       double damping, double *messages, double *scratch) {
    double largest = 0;
    for (int64_t colour = 0; colour < graph->colours; colour++)
        for (int64_t first = graph->colour_starts[colour], end = graph->colour_starts[colour + 1];
             first < end && !fi_stopped(graph->control); first += BLOCK_SITES) {
            int64_t last = first + BLOCK_SITES < end ? first + BLOCK_SITES : end;
            int64_t start = graph->starts[first], count = graph->starts[last] - start;
            cavity_fields(graph, first, last, messages, scratch);
            to_messages(scratch, (const double *)graph->couplings + start, count);
            for (int64_t k = 0; k < count; k++) {
                double *message = messages + reverse[start + k], step = scratch[k] - *message;
                *message += (1 - damping) * step;
                largest = fabs(step) > largest ? fabs(step) : largest;
            }
        }
    return largest;
}
