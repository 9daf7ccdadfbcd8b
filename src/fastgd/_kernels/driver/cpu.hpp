// Asks the processor which instruction sets it has, and whether the operating system saves their
// registers. The driver does this before it loads any kernels. Other processors than x86-64 use the
// baseline kernels.
#pragma once

#if defined(_M_X64) && defined(_MSC_VER)
#include <intrin.h>
#ifdef __clang__
__attribute__((target("xsave")))
#endif
static bool has_features(unsigned saved_registers, unsigned extended_features) {
    const unsigned fma_osxsave_avx = 1u << 12 | 1u << 27 | 1u << 28;
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    return (basic[2] & fma_osxsave_avx) == fma_osxsave_avx &&
           (_xgetbv(0) & saved_registers) == saved_registers &&
           (extended[1] & extended_features) == extended_features;
}
static bool has_avx2() { return has_features(0x06, 1u << 5); }
// F, DQ, CD, BW and VL: all that /arch:AVX512 may use.
static bool has_avx512() { return has_features(0xe6, 1u << 16 | 1u << 17 | 1u << 28 | 3u << 30); }
static bool is_amd() {
    int vendor[4];
    __cpuid(vendor, 0);
    return vendor[1] == 0x68747541;  // "Auth"enticAMD
}
#elif defined(__x86_64__)
static bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
static bool has_avx512() {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
}
static bool is_amd() { return __builtin_cpu_is("amd"); }
#else
static bool has_avx2() { return false; }
static bool has_avx512() { return false; }
static bool is_amd() { return false; }
#endif
