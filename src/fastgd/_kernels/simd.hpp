// The vector vocabulary of the kernels. The build names one simd_<isa>.hpp in SIMD_HEADER;
// simd.pxd says what each operation means.
#pragma once
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__GNUC__) || defined(__clang__)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#elif defined(_M_X64)
#include <xmmintrin.h>
#define ALWAYS_INLINE __forceinline
#define PREFETCH(address) _mm_prefetch(address, _MM_HINT_T1)
#else
#define ALWAYS_INLINE __forceinline
#define PREFETCH(address)
#endif

// The kernels pass tile sizes as constant arguments, which unroll only once inlined.
#undef CYTHON_INLINE
#define CYTHON_INLINE ALWAYS_INLINE

// In integers, because the address may lie past the end of the array.
static ALWAYS_INLINE void prefetch(const void* base, std::ptrdiff_t bytes) {
    PREFETCH(reinterpret_cast<const char*>(reinterpret_cast<std::uintptr_t>(base) + bytes));
}

#include SIMD_HEADER

template <class T> struct Packed;
template <> struct Packed<double> {
    Vec v;
    ALWAYS_INLINE void clear() { v = splat(0); }
    ALWAYS_INLINE void read(const double* p) { v = load(p); }
    ALWAYS_INLINE void add_product(Packed a, double b) { v = mul_add(a.v, splat(b), v); }
    ALWAYS_INLINE void add_to(double* p) const { store(p, load(p) + v); }
};
template <> struct Packed<float> {
    Floats v;
    ALWAYS_INLINE void clear() { v = splat_floats(0); }
    ALWAYS_INLINE void read(const float* p) { v = load_floats(p); }
    ALWAYS_INLINE void add_product(Packed a, float b) { v = mul_add(a.v, splat_floats(b), v); }
    ALWAYS_INLINE void add_to(double* p) const {
        float lanes[2 * LANES];
        store(lanes, v);
        for (int i = 0; i < 2 * LANES; i += LANES) store(p + i, load(p + i) + load(lanes + i));
    }
};
