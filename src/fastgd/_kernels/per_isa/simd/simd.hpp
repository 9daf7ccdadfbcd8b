// The vector vocabulary of the kernels. The build names one simd_<isa>.hpp in SIMD_HEADER;
// simd.pxd says what each operation means.
#pragma once
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__GNUC__) || defined(__clang__)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define PREFETCH(address, level) __builtin_prefetch(address, 0, 4 - level)
#define HIDE(value) __asm__("" : "+r"(value))
#elif defined(_M_X64)
#include <xmmintrin.h>
#define ALWAYS_INLINE __forceinline
#define PREFETCH(address, level) _mm_prefetch(address, level == 1 ? _MM_HINT_T0 : _MM_HINT_T1)
#define HIDE(value)
#else
#define ALWAYS_INLINE __forceinline
#define PREFETCH(address, level)
#define HIDE(value)
#endif

// The kernels pass tile sizes as constant arguments, which unroll only once inlined.
#undef CYTHON_INLINE
#define CYTHON_INLINE ALWAYS_INLINE

// In integers, because the address may lie past the end of the array.
static ALWAYS_INLINE const char* past(const void* base, std::ptrdiff_t bytes) {
    return reinterpret_cast<const char*>(reinterpret_cast<std::uintptr_t>(base) + bytes);
}
static ALWAYS_INLINE void prefetch(const void* p, std::ptrdiff_t bytes) { PREFETCH(past(p, bytes), 2); }
static ALWAYS_INLINE void prefetch_near(const void* p, std::ptrdiff_t bytes) { PREFETCH(past(p, bytes), 1); }

// Lines that share an index fit in the registers. If the compiler can see how the index moves, it
// gives each line pointers of its own, and spills them.
static ALWAYS_INLINE std::ptrdiff_t opaque(std::ptrdiff_t index) {
    HIDE(index);
    return index;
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
