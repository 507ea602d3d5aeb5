// A flat program over buffers of doubles, and the machine that runs it.
//
// Buffer 0 is the workspace, which starts with the inputs and then the outputs; the others hold
// data and are only read. A loop runs its body on `rows` rows at a time: each operand then moves on
// by `advance` per row, and one of an instruction's sizes counts per row. Outside loops, rows is 1.
#ifndef FI_ENGINE_PROGRAM_H
#define FI_ENGINE_PROGRAM_H

#include <stddef.h>
#include <stdint.h>

#include "core/control.h"
#include "simd/dispatch.h"

#define FI_MOST_OPERANDS 4
#define FI_MOST_SIZES 13

typedef struct {
    int64_t buffer, offset, advance;
} fi_operand;

// Operand 0 is the result.
typedef struct {
    char name[24];
    int operand_count, size_count;
    fi_operand operands[FI_MOST_OPERANDS];
    int64_t sizes[FI_MOST_SIZES];
} fi_instruction;

// scipy's Fortran routines, for a program that has large matrices or an LU factorisation.
typedef struct {
    void (*dgemm)(const char *, const char *, int *, int *, int *, double *, const double *, int *,
                  const double *, int *, double *, double *, int *);
    void (*dtrsm)(const char *, const char *, const char *, const char *, int *, int *, double *,
                  const double *, int *, double *, int *);
    void (*dpotrf)(const char *, int *, double *, int *, int *);
    void (*dgetrf)(int *, int *, double *, int *, int *, int *);
    void (*dgetrs)(const char *, int *, int *, double *, int *, int *, double *, int *, int *);
} fi_lapack;

typedef struct fi_step fi_step;

typedef struct {
    fi_step *steps;
    size_t step_count;
    double *workspace;
    const fi_lapack *lapack;   // May be null.
    const fi_control *control; // May be null; loops end early once it is stopped.
    size_t dim, width, lanes;  // Of the point and batch calls.
} fi_machine;

// Does one instruction and returns the next.
typedef const fi_step *(*fi_handler)(const fi_step *step, ptrdiff_t start, ptrdiff_t rows);

// An instruction, linked to one machine's memory.
struct fi_step {
    fi_handler run;
    double *at[FI_MOST_OPERANDS];
    ptrdiff_t advance[FI_MOST_OPERANDS];
    ptrdiff_t sizes[FI_MOST_SIZES];
    const fi_machine *machine;
    int operand_count, size_count;
    bool in_blocks; // Whether `rows` can exceed 1.
};

// A matrix of doubles with any strides, counted in elements.
typedef struct {
    double *values;
    size_t point_stride, element_stride;
} fi_points;

// Fills the machine's steps. Returns -1, or the position of the first instruction that is unknown
// or could reach outside its buffers; a linked program is safe on any values.
FI_KERNEL(ptrdiff_t, fi_link,
          (fi_machine * machine, const fi_instruction *program, double *const *buffers,
           const int64_t *buffer_sizes, size_t buffer_count));
FI_KERNEL(void, fi_run, (const fi_machine *machine));
FI_KERNEL(void, fi_run_points,
          (const fi_machine *machine, fi_points points, size_t count, fi_points values));
FI_KERNEL(int, fi_call_point, (const double *x, double *logp, double *grad, void *machine));
FI_KERNEL(int, fi_call_batch, (const double *points, size_t count, double *values, void *machine));

#endif
