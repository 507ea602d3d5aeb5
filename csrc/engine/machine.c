// Checks a program, links it to memory and runs it.
#include <math.h>

#include "engine/handlers.h"

// Loops have the sizes (total rows, rows per block, instructions in the body).
typedef struct {
    double total, block;
} loop_shape;

static const int64_t LARGEST = (int64_t)1 << 40; // Keeps the checks' arithmetic from wrapping.

HANDLER(run_loop) {
    (void)start, (void)rows;
    const ptrdiff_t total = step->sizes[0], block = step->sizes[1];
    const fi_step *end = step + 1 + step->sizes[2];
    const fi_control *control = step->machine->control;
    for (ptrdiff_t first = 0; first < total && !(control && fi_stopped(control)); first += block) {
        const ptrdiff_t count = total - first < block ? total - first : block;
        for (const fi_step *next = step + 1; next != end;)
            next = next->run(next, first, count);
    }
    return end;
}

// Which factor of a loop's only instruction is that instruction's previous result, or 0.
static int recurring_factor(const fi_step *body) {
    for (int factor = 1; factor <= 2; factor++)
        if (body->advance[factor] == body->advance[0] && body->advance[0] &&
            body->at[factor] + body->advance[0] == body->at[0])
            return factor;
    return 0;
}

// x' = a x + b, the usual recursion and the adjoint of every scalar one, with x in a register.
HANDLER(run_linear_recurrence) {
    (void)start, (void)rows;
    const fi_step *body = step + 1;
    const int own = recurring_factor(body), other = 3 - own;
    vf64 x = vsplat(*body->at[own]);
    for (ptrdiff_t t = 0; t < step->sizes[0]; t++) {
        x = vfma(x, vsplat(body->at[other][t * body->advance[other]]),
                 vsplat(body->at[3][t * body->advance[3]]));
        body->at[0][t * body->advance[0]] = x[0];
    }
    return step + 2;
}

static const fi_opcode *opcode_named(const char *name) {
    const fi_opcode *lists[] = {FI_TARGETED(fi_elementwise_opcodes),
                                FI_TARGETED(fi_movement_opcodes), FI_TARGETED(fi_reduction_opcodes),
                                FI_TARGETED(fi_product_opcodes),
                                FI_TARGETED(fi_factorization_opcodes)};
    for (size_t list = 0; list < sizeof lists / sizeof *lists; list++)
        for (const fi_opcode *opcode = lists[list]; opcode->name; opcode++)
            if (opcode->name[0] == name[0] && !strcmp(opcode->name, name))
                return opcode;
    return NULL;
}

// The elements that an operand touches, from `*low` up to `*high`, relative to its address.
// Besides products there are: "e", elementwise, whose second size marks the scalar arguments;
// "c", a copy, with the sizes (add, then length and both strides per axis); and "a", the result
// of a reduction, which either accumulates or has rows of its own. A leading "w" marks scratch.
static void reach(const fi_instruction *instruction, const char *extent, int operand, double rows,
                  double *low, double *high) {
    const int64_t *sizes = instruction->sizes;
    *low = 0, *high = 1;
    if (*extent == 'c') {
        for (int axis = 1; axis < instruction->size_count; axis += 3) {
            const double length = sizes[axis] * (axis == 1 ? rows : 1);
            const double span = (length - 1) * sizes[axis + 1 + operand];
            *(span < 0 ? low : high) += span;
            if (length < 1)
                *low = -INFINITY;
        }
    } else if (*extent == 'e') {
        *high = operand && sizes[1] >> (operand - 1) & 1 ? 1 : sizes[0] * rows;
    } else {
        for (; *extent; extent++)
            *high *= *extent == 'r'   ? rows
                     : *extent == 'a' ? (sizes[3] ? 1 : rows)
                                      : sizes[*extent - '0'];
    }
}

static bool stays_inside(const fi_instruction *instruction, const char *extent, int position,
                         loop_shape loop, double buffer_size) {
    const fi_operand *operand = &instruction->operands[position];
    const double last = (ceil(loop.total / loop.block) - 1) * loop.block;
    const double starts[] = {0, fmax(last - loop.block, 0), last};
    for (int which = 0; which < 3; which++) {
        double low, high;
        reach(instruction, extent, position, fmin(loop.block, loop.total - starts[which]), &low,
              &high);
        const double address = operand->offset + starts[which] * operand->advance;
        if (address + low < 0 || address + high > buffer_size)
            return false;
    }
    return true;
}

typedef struct {
    fi_machine *machine;
    const fi_instruction *program;
    double *const *buffers;
    const int64_t *buffer_sizes;
    size_t buffer_count;
} linker;

static bool link_operation(const linker *link, const fi_instruction *instruction, fi_step *step,
                           loop_shape loop) {
    const fi_opcode *opcode = opcode_named(instruction->name);
    if (!opcode)
        return false;
    const bool is_copy = *opcode->extents[0] == 'c';
    if (is_copy ? instruction->size_count % 3 != 1 : instruction->size_count != opcode->size_count)
        return false;
    for (int which = 0; which < instruction->size_count; which++)
        if (step->sizes[which] < (is_copy ? -LARGEST : 0) || step->sizes[which] > LARGEST)
            return false;
    for (int position = 0; position < FI_MOST_OPERANDS; position++) {
        const char *extent = opcode->extents[position];
        const fi_operand *operand = &instruction->operands[position];
        if ((extent != NULL) != (position < instruction->operand_count))
            return false;
        if (!extent)
            continue;
        const bool is_written = position == 0 || *extent == 'w';
        if ((uint64_t)operand->buffer >= (is_written ? 1 : link->buffer_count) ||
            !stays_inside(instruction, extent + (*extent == 'w'), position, loop,
                          link->buffer_sizes[operand->buffer]))
            return false;
        step->at[position] = link->buffers[operand->buffer] + operand->offset;
        step->advance[position] = operand->advance;
    }
    return (step->run = opcode->choose(step)) != NULL;
}

static ptrdiff_t link_range(const linker *link, ptrdiff_t begin, ptrdiff_t end, loop_shape loop) {
    for (ptrdiff_t position = begin; position < end; position++) {
        const fi_instruction *instruction = &link->program[position];
        fi_step *step = &link->machine->steps[position];
        *step = (fi_step){.machine = link->machine,
                          .operand_count = instruction->operand_count,
                          .size_count = instruction->size_count,
                          .in_blocks = loop.block > 1};
        for (int which = 0; which < instruction->size_count; which++)
            step->sizes[which] = instruction->sizes[which];
        if (strcmp(instruction->name, "loop")) {
            if (!link_operation(link, instruction, step, loop))
                return position;
            continue;
        }
        const ptrdiff_t total = step->sizes[0], block = step->sizes[1], length = step->sizes[2];
        if (total < 1 || total > LARGEST || block < 1 || block > LARGEST || length < 0 ||
            length >= end - position)
            return position;
        const ptrdiff_t fault =
            link_range(link, position + 1, position + 1 + length, (loop_shape){total, block});
        if (fault >= 0)
            return fault;
        const bool is_linear = length == 1 && block == 1 && step[1].sizes[0] == 1 &&
                               !strcmp(instruction[1].name, "multiply_add") &&
                               recurring_factor(step + 1);
        step->run = is_linear ? run_linear_recurrence : run_loop;
        position += length;
    }
    return -1;
}

ptrdiff_t FI_TARGETED(fi_link)(fi_machine *machine, const fi_instruction *program,
                               double *const *buffers, const int64_t *buffer_sizes,
                               size_t buffer_count) {
    const linker link = {machine, program, buffers, buffer_sizes, buffer_count};
    return link_range(&link, 0, machine->step_count, (loop_shape){1, 1});
}

FI_INLINE void run(const fi_machine *machine) {
    const fi_step *end = machine->steps + machine->step_count;
    for (const fi_step *next = machine->steps; next != end;)
        next = next->run(next, 0, 1);
}

void FI_TARGETED(fi_run)(const fi_machine *machine) { run(machine); }

FI_INLINE void copy_strided(double *to, size_t to_stride, const double *from, size_t from_stride,
                            size_t count) {
    size_t i = 0;
    if (to_stride == 1 && from_stride == 1)
        for (; i + LANES64 <= count; i += LANES64)
            vstore(to + i, vload(from + i));
    for (; i < count; i++)
        to[i * to_stride] = from[i * from_stride];
}

// The program takes (dim, lanes) to (width, lanes). Spare lanes repeat the last point.
void FI_TARGETED(fi_run_points)(const fi_machine *machine, fi_points points, size_t count,
                                fi_points values) {
    const size_t dim = machine->dim, width = machine->width, lanes = machine->lanes;
    double *inputs = machine->workspace, *outputs = inputs + dim * lanes;
    for (size_t first = 0; first < count; first += lanes) {
        const size_t used = count - first < lanes ? count - first : lanes;
        const double *from = points.values + first * points.point_stride;
        double *to = values.values + first * values.point_stride;
        if (lanes == 1) {
            copy_strided(inputs, 1, from, points.element_stride, dim);
            run(machine);
            copy_strided(to, values.element_stride, outputs, 1, width);
            continue;
        }
        for (size_t k = 0; k < dim; k++) {
            double *row = inputs + k * lanes;
            copy_strided(row, 1, from + k * points.element_stride, points.point_stride, used);
            for (size_t lane = used; lane < lanes; lane++)
                row[lane] = row[used - 1];
        }
        run(machine);
        for (size_t k = 0; k < width; k++)
            copy_strided(to + k * values.element_stride, values.point_stride, outputs + k * lanes,
                         1, used);
    }
}

int FI_TARGETED(fi_call_point)(const double *x, double *logp, double *grad, void *state) {
    const fi_machine *machine = state;
    const size_t dim = machine->dim;
    double *inputs = machine->workspace;
    copy_strided(inputs, 1, x, 1, dim);
    run(machine);
    *logp = inputs[dim] == inputs[dim] ? inputs[dim] : -INFINITY;
    copy_strided(grad, 1, inputs + dim + 1, 1, dim);
    return 0;
}

int FI_TARGETED(fi_call_batch)(const double *points, size_t count, double *values, void *state) {
    FI_TARGETED(fi_run_points)(state, (fi_points){(double *)points, 1, count}, count,
                               (fi_points){values, 1, count});
    return 0;
}
