// One kernel source serves every instruction set: this header gives each build its own symbol.
//
// A kernel is declared once, in its family's header,
//     FI_KERNEL(void, fi_scale, (double *values, size_t count));
// defined and called in C as FI_TARGETED(fi_scale), and called from Cython as FI_CHOSEN(fi_scale).
#ifndef FI_DISPATCH_H
#define FI_DISPATCH_H

#ifdef FI_TARGET

#define FI_JOIN_TOKENS(name, target) name##_##target
#define FI_JOIN(name, target) FI_JOIN_TOKENS(name, target)
#define FI_TARGETED(name) FI_JOIN(name, FI_TARGET)
#define FI_KERNEL(result, name, parameters) result FI_TARGETED(name) parameters

#else

// A position in the tables below; each binding sets its own copy when it is imported.
static int fi_target __attribute__((unused));

#if defined(__x86_64__)
#define FI_KERNEL(result, name, parameters)                                                        \
    result name##_baseline parameters, name##_avx2 parameters, name##_avx512 parameters;           \
    static __typeof__(name##_baseline) *const name##_by_target[]                                   \
        __attribute__((unused)) = {name##_baseline, name##_avx2, name##_avx512}
#else
#define FI_KERNEL(result, name, parameters)                                                        \
    result name##_baseline parameters;                                                             \
    static __typeof__(name##_baseline) *const name##_by_target[]                                   \
        __attribute__((unused)) = {name##_baseline}
#endif
#define FI_CHOSEN(name) (name##_by_target[fi_target])

#endif
#endif
