// The operations of simd.pxd on 16-byte registers, in portable code: SSE2 on x86-64, NEON on Arm.
#include <cmath>

enum { LANES = 2, TARGETS_AT_ONCE = 1, GRAM_ROWS = 4, DOTS_ACROSS = 2 };
typedef std::ptrdiff_t Mask;
#define OP static ALWAYS_INLINE

#if defined(__GNUC__) || defined(__clang__)
typedef double Vec __attribute__((vector_size(16)));
typedef float Floats __attribute__((vector_size(16)));
#else
template <class T, int N> struct Array {
    T v[N];
    T operator[](int i) const { return v[i]; }
    Array operator+(Array b) const { for (int i = 0; i < N; i++) b.v[i] = v[i] + b.v[i]; return b; }
    Array operator-(Array b) const { for (int i = 0; i < N; i++) b.v[i] = v[i] - b.v[i]; return b; }
    Array operator*(Array b) const { for (int i = 0; i < N; i++) b.v[i] = v[i] * b.v[i]; return b; }
};
typedef Array<double, 2> Vec;
typedef Array<float, 4> Floats;
#endif

template <class To> OP To read_as(const void* p) { To value; std::memcpy(&value, p, sizeof value); return value; }

#if defined(__aarch64__) || defined(_M_ARM64) || defined(__FP_FAST_FMA)
OP Vec mul_add(Vec a, Vec b, Vec c) { return Vec{std::fma(a[0], b[0], c[0]), std::fma(a[1], b[1], c[1])}; }
OP Vec product_error(Vec a, Vec b, Vec rounded) { return mul_add(a, b, Vec{-rounded[0], -rounded[1]}); }
#else
OP Vec mul_add(Vec a, Vec b, Vec c) { return a * b + c; }
// With no fused multiply-add, each factor is split in two, so that the parts multiply with little
// or no rounding (Dekker, 1971, "A Floating-Point Technique for Extending the Available
// Precision"). Splitting by a bit mask, unlike by a multiplication, cannot overflow.
OP double leading_bits(double x) {
    std::uint64_t bits = read_as<std::uint64_t>(&x) >> 27 << 27;
    return read_as<double>(&bits);
}
OP Vec product_error(Vec a, Vec b, Vec rounded) {
    Vec a1 = {leading_bits(a[0]), leading_bits(a[1])}, a2 = a - a1;
    Vec b1 = {leading_bits(b[0]), leading_bits(b[1])}, b2 = b - b1;
    return (((a1 * b1 - rounded) + a1 * b2) + a2 * b1) + a2 * b2;
}
#endif

OP Vec splat(double x) { return Vec{x, x}; }
OP Mask first_lanes(std::ptrdiff_t n) { return n; }
template <class T> OP Vec load(const T* p) { return Vec{p[0], p[1]}; }
template <class T> OP Vec load_some(const T* p, Mask m) { return Vec{p[0], m > 1 ? p[1] : 0.0}; }
template <class T> OP void store(T* p, Vec a) { p[0] = T(a[0]); p[1] = T(a[1]); }
OP Vec unless_zero(Vec test, Vec a, Vec b) { return Vec{test[0] == 0 ? b[0] : a[0], test[1] == 0 ? b[1] : a[1]}; }
OP double total(Vec a) { return a[0] + a[1]; }
OP Vec totals(const Vec* a) { return Vec{a[0][0], a[1][0]} + Vec{a[0][1], a[1][1]}; }
OP void transpose(Vec* a) {
    Vec first = a[0], second = a[1];
    a[0] = Vec{first[0], second[0]};
    a[1] = Vec{first[1], second[1]};
}

OP Floats mul_add(Floats a, Floats b, Floats c) { return a * b + c; }
OP Floats splat_floats(float x) { return Floats{x, x, x, x}; }
OP Floats load_floats(const float* p) { return read_as<Floats>(p); }
OP void store(float* p, Floats a) { std::memcpy(p, &a, sizeof a); }
