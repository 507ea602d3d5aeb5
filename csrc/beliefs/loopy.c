// Sum-product on the factor graph, sweeping down and up the topological order in turn.
#include "factor.h"

// Messages stay above this, so that one can be divided out of a belief again.
static const double SMALLEST_MESSAGE = 1e-300;

typedef struct {
    const fi_network *network;
    fi_iteration *run;
    int64_t *message_start; // per table; its members' messages follow one another
    double *messages, *log_messages;
    double *log_beliefs;
    double *incoming, *outgoing, *scratch;
} graph;

// Fills `incoming` and `outgoing` for v's table, and returns its average under the incoming.
static double exchange(graph *g, int32_t v) {
    const fi_network *network = g->network;
    const double *inputs[FI_MAX_FAMILY];
    double *outputs[FI_MAX_FAMILY];
    const double *sent = g->log_messages + g->message_start[v];
    for (int i = 0, at = 0; i < fi_family_size(network, v); i++) {
        int32_t member = fi_family(network, v)[i], size = network->sizes[member];
        int16_t observed = g->run->evidence[member];
        const double *log_belief = g->log_beliefs + network->state_start[member];
        double *input = g->incoming + at;
        for (int32_t state = 0; state < size; state++)
            input[state] = observed < 0 ? log_belief[state] - sent[at + state] : state == observed;
        if (observed < 0)
            normalize_logs(input, size);
        inputs[i] = input;
        outputs[i] = observed < 0 ? g->outgoing + at : NULL;
        at += size;
    }
    return average_table(network, v, inputs, outputs, g->scratch);
}

static void send(graph *g, int32_t member, const double *fresh, int64_t at, double damping) {
    int32_t size = g->network->sizes[member];
    double total = 0, *log_belief = g->log_beliefs + g->network->state_start[member];
    for (int32_t state = 0; state < size; state++)
        total += fresh[state];
    for (int32_t state = 0; total > 0 && state < size; state++, at++) {
        double next = damping * g->messages[at] + (1 - damping) * (fresh[state] / total);
        double log_next = log(next > SMALLEST_MESSAGE ? next : SMALLEST_MESSAGE);
        g->run->change = fmax(g->run->change, fabs(next - g->messages[at]));
        log_belief[state] += log_next - g->log_messages[at];
        g->messages[at] = next;
        g->log_messages[at] = log_next;
    }
}

static void update(graph *g, int32_t v) {
    exchange(g, v);
    for (int i = 0, at = 0; i < fi_family_size(g->network, v); i++) {
        int32_t member = fi_family(g->network, v)[i];
        if (g->run->evidence[member] < 0)
            send(g, member, g->outgoing + at, g->message_start[v] + at,
                 g->run->sweeps > 1 ? g->run->damping : 0);
        at += g->network->sizes[member];
    }
}

// The Bethe estimate: each table's and each variable's normaliser, over each edge's.
static double finish(graph *g) {
    const fi_network *network = g->network;
    double estimate = 0;
    for (int32_t v = 0; v < network->count; v++) {
        estimate += log(exchange(g, v));
        for (int i = 0, at = 0; i < fi_family_size(network, v); i++) {
            int32_t member = fi_family(network, v)[i];
            double overlap = 0;
            for (int32_t state = 0; state < network->sizes[member]; state++, at++)
                overlap += g->incoming[at] * exp(g->log_messages[g->message_start[v] + at]);
            estimate -= g->run->evidence[member] < 0 ? log(overlap) : 0;
        }
    }
    for (int32_t v = 0; v < network->count; v++) {
        int16_t observed = g->run->evidence[v];
        double *belief = g->run->beliefs + network->state_start[v];
        for (int32_t state = 0; state < network->sizes[v]; state++)
            belief[state] =
                observed < 0 ? g->log_beliefs[network->state_start[v] + state] : state == observed;
        estimate += observed < 0 ? normalize_logs(belief, network->sizes[v]) : 0;
    }
    return estimate;
}

static bool open_graph(graph *g) {
    const fi_network *network = g->network;
    size_t states = network->state_start[network->count], total = 0;
    g->message_start = malloc(network->count * sizeof *g->message_start);
    for (int32_t v = 0; g->message_start && v < network->count; v++) {
        g->message_start[v] = total;
        for (int i = 0; i < fi_family_size(network, v); i++)
            total += network->sizes[fi_family(network, v)[i]];
    }
    g->scratch = new_factor_scratch(network);
    g->messages = calloc(2 * total + 3 * states, sizeof(double));
    if (!g->message_start || !g->scratch || !g->messages)
        return false;
    g->log_messages = g->messages + total;
    g->log_beliefs = g->log_messages + total;
    g->incoming = g->log_beliefs + states;
    g->outgoing = g->incoming + states;
    return true;
}

int FI_TARGETED(fi_loopy)(const fi_network *network, fi_iteration *run, fi_control *control) {
    graph g = {.network = network, .run = run};
    bool ready = open_graph(&g);
    for (run->sweeps = 0, run->change = INFINITY; ready && should_go_on(run, control);) {
        run->sweeps++;
        run->change = 0;
        for (int32_t i = 0; i < network->count; i++)
            update(&g, run->sweeps % 2 ? i : network->count - 1 - i);
    }
    if (ready)
        run->log_evidence = finish(&g);
    free(g.message_start);
    free(g.scratch);
    free(g.messages);
    return ready ? 0 : -1;
}
