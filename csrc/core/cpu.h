// Which instruction sets this CPU and its operating system can run.
#ifndef FI_CPU_H
#define FI_CPU_H

#if defined(__x86_64__)
#include <cpuid.h>

// The number of usable targets among baseline, AVX2 and AVX-512; each needs those before it.
static inline int fi_usable_targets(void) {
    const unsigned avx_features = bit_OSXSAVE | bit_AVX | bit_FMA | bit_POPCNT;
    const unsigned avx2_features = bit_AVX2 | bit_BMI | bit_BMI2;
    const unsigned avx512_features = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
    const unsigned ymm_state = 0x06, zmm_state = 0xe6;
    unsigned eax, ebx, ecx, edx, saved_state;

    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & avx_features) != avx_features)
        return 1;
    __asm__("xgetbv" : "=a"(saved_state), "=d"(edx) : "c"(0));
    if ((saved_state & ymm_state) != ymm_state ||
        !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || (ebx & avx2_features) != avx2_features)
        return 1;
#ifdef FI_EMULATED_AVX512
    ebx |= avx512_features;
    saved_state |= zmm_state;
#endif
    return (saved_state & zmm_state) == zmm_state && (ebx & avx512_features) == avx512_features ? 3
                                                                                                : 2;
}
#else
static inline int fi_usable_targets(void) { return 1; }
#endif

#endif
