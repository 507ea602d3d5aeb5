// What the parts of a propagation share.
//
// The upward pass multiplies tensors in pairs. The downward pass is its derivative: a tensor's
// adjoint is the product of everything else, so value * adjoint is a posterior. That is
// Shafer-Shenoy propagation, with no division and no stored cliques.
#ifndef FI_PROPAGATION_STATE_H
#define FI_PROPAGATION_STATE_H

#include <math.h>

#include "propagation.h"
#include "simd/vector.h"

// Rows go through the tree this many at a time, as the innermost axis of every tensor.
enum { ROW_LANES = 32 };
// Axes have at least two states, so no tensor that fits in memory has more of them.
enum { MAX_AXES = 48 };

typedef enum { SUM_PRODUCT, LOG_SUM, MAX_SUM } semiring;

// Dense and row-major, over variables in order of rank.
typedef struct {
    double *data;
    const int32_t *scope;
    int axes;
} view;

typedef struct {
    size_t scope_start;
    int axes;
    double size;
    int32_t left, right; // operands; -1 stands for the constant 1
    int32_t passes_on;   // what the next step receives: this tensor, its only operand, or -1
    bool wants_adjoint;
    double *value, *adjoint;
} tensor;

typedef struct {
    const fi_network *network;
    const fi_tree *tree;
    const fi_query *query;
    fi_control *control;

    size_t first_row;
    int rows, lanes; // lanes past `rows` repeat the last row
    semiring ring;
    int16_t *states;   // (variables, lanes)
    uint8_t *is_axis;  // relevant, and unobserved in some lane
    uint8_t *observed; // in some lane
    uint8_t *relevant;
    int32_t *smallest; // per variable, the smallest tensor that has it as an axis

    tensor *tensors;
    int32_t *active, active_count; // the tensors to compute, in order
    int32_t *scopes;
    size_t scopes_used, scopes_room;
    double products, entries;

    double *arena;
    size_t arena_room;
    int32_t *offsets;  // room for the largest table
    double *per_state; // room for the most states, in every lane
    double unit[ROW_LANES], log_evidence[ROW_LANES];
} propagation;

static inline const int32_t *scope_of(const propagation *p, const tensor *t) {
    return p->scopes + t->scope_start;
}

static inline view value_of(propagation *p, int32_t id) {
    if (id < 0)
        return (view){p->unit, p->scopes, 0};
    return (view){p->tensors[id].value, scope_of(p, p->tensors + id), p->tensors[id].axes};
}

static inline view adjoint_of(const propagation *p, int32_t id) {
    return (view){p->tensors[id].adjoint, scope_of(p, p->tensors + id), p->tensors[id].axes};
}

// An axis of a step, with its stride in the result and in the two operands, or 0 where absent.
enum { OUT, LEFT, RIGHT };
typedef struct {
    int32_t variable;
    int64_t size, stride[3];
} axis;

// Lists the variables of three views, innermost first, and returns how many there are.
static inline int merge_axes(const propagation *p, const view views[3], axis *axes) {
    const int32_t *ranks = p->tree->ranks;
    int left[3] = {views[0].axes, views[1].axes, views[2].axes}, count = 0;
    int64_t stride[3] = {p->lanes, p->lanes, p->lanes};
    for (; left[0] | left[1] | left[2]; count++) {
        int32_t next[3], variable = -1, rank = -1;
        FI_UNROLL for (int k = 0; k < 3; k++) {
            next[k] = left[k] ? views[k].scope[left[k] - 1] : -1;
            if (left[k] && ranks[next[k]] > rank)
                variable = next[k], rank = ranks[variable];
        }
        int64_t size = p->network->sizes[variable];
        axes[count].variable = variable;
        axes[count].size = size;
        FI_UNROLL for (int k = 0; k < 3; k++) {
            bool present = next[k] == variable;
            axes[count].stride[k] = present ? stride[k] : 0;
            stride[k] *= present ? size : 1;
            left[k] -= present;
        }
    }
    return count;
}

// Moves `at` to the next combination of the axes. After the last, it is back at the first.
static inline bool advance(const axis *axes, int count, int32_t *digits, int64_t at[3]) {
    for (int i = 0; i < count; i++) {
        bool wraps = ++digits[i] == axes[i].size;
        FI_UNROLL for (int k = 0; k < 3; k++) at[k] +=
            axes[i].stride[k] * (wraps ? 1 - axes[i].size : 1);
        if (!wraps)
            return true;
        digits[i] = 0;
    }
    return false;
}

// Extends a list of `count` offsets by an outer axis.
#define EXTEND_OFFSETS(offsets, count, size, stride)                                               \
    for (int64_t entry = (count), end = (count) * (size); entry < end; entry++)                    \
    (offsets)[entry] = (offsets)[entry - (count)] + (stride)

// scopes.c: finds what the rows from `first_row` need. False without memory.
bool FI_TARGETED(describe_rows)(propagation *p, size_t first_row, int rows);

// contract.c: out = the sum, over the variables that it lacks, of left * right.
void FI_TARGETED(contract)(const propagation *p, view out, view left, view right);

// leaves.c: a table under the evidence, and its share of the expected counts.
void FI_TARGETED(load_leaf)(propagation *p, int32_t variable);
void FI_TARGETED(count_leaf)(propagation *p, int32_t variable);

// completion.c: fills in the unobserved variables after the upward pass.
void FI_TARGETED(complete_rows)(propagation *p);

#endif
