// The operations of simd.pxd on 32-byte registers, with AVX2 and fused multiply-add.
#include <immintrin.h>

enum { LANES = 4, TARGETS_AT_ONCE = 1, GRAM_ROWS = 4, DOTS_ACROSS = 2 };
struct Vec { __m256d v; };
struct Mask { __m256i wide; __m128i narrow; };
#define OP static ALWAYS_INLINE

OP Vec operator+(Vec a, Vec b) { return {_mm256_add_pd(a.v, b.v)}; }
OP Vec operator-(Vec a, Vec b) { return {_mm256_sub_pd(a.v, b.v)}; }
OP Vec operator*(Vec a, Vec b) { return {_mm256_mul_pd(a.v, b.v)}; }
OP Vec mul_add(Vec a, Vec b, Vec c) { return {_mm256_fmadd_pd(a.v, b.v, c.v)}; }
OP Vec product_error(Vec a, Vec b, Vec rounded) { return {_mm256_fmsub_pd(a.v, b.v, rounded.v)}; }
OP Vec splat(double x) { return {_mm256_set1_pd(x)}; }
OP Mask first_lanes(std::ptrdiff_t n) {
    __m128i narrow = _mm_cmpgt_epi32(_mm_set1_epi32(int(n)), _mm_setr_epi32(0, 1, 2, 3));
    return {_mm256_cvtepi32_epi64(narrow), narrow};
}
OP Vec load(const double* p) { return {_mm256_loadu_pd(p)}; }
OP Vec load(const float* p) { return {_mm256_cvtps_pd(_mm_loadu_ps(p))}; }
OP Vec load_some(const double* p, Mask m) { return {_mm256_maskload_pd(p, m.wide)}; }
OP Vec load_some(const float* p, Mask m) { return {_mm256_cvtps_pd(_mm_maskload_ps(p, m.narrow))}; }
OP void store(double* p, Vec a) { _mm256_storeu_pd(p, a.v); }
OP void store(float* p, Vec a) { _mm_storeu_ps(p, _mm256_cvtpd_ps(a.v)); }
OP Vec unless_zero(Vec test, Vec a, Vec b) {
    return {_mm256_blendv_pd(a.v, b.v, _mm256_cmp_pd(test.v, _mm256_setzero_pd(), _CMP_EQ_OQ))};
}
OP double total(Vec a) {
    __m128d half = _mm_add_pd(_mm256_castpd256_pd128(a.v), _mm256_extractf128_pd(a.v, 1));
    return _mm_cvtsd_f64(_mm_hadd_pd(half, half));
}

OP __m256d low_halves(__m256d a, __m256d b) { return _mm256_permute2f128_pd(a, b, 0x20); }
OP __m256d high_halves(__m256d a, __m256d b) { return _mm256_permute2f128_pd(a, b, 0x31); }

OP Vec totals(const Vec* a) {
    __m256d first = _mm256_hadd_pd(a[0].v, a[1].v), second = _mm256_hadd_pd(a[2].v, a[3].v);
    return {_mm256_add_pd(low_halves(first, second), high_halves(first, second))};
}

OP void transpose(Vec* a) {
    __m256d b[4] = {_mm256_unpacklo_pd(a[0].v, a[1].v), _mm256_unpackhi_pd(a[0].v, a[1].v),
                    _mm256_unpacklo_pd(a[2].v, a[3].v), _mm256_unpackhi_pd(a[2].v, a[3].v)};
    for (int j = 0; j < 2; j++) {
        a[j].v = low_halves(b[j], b[j + 2]);
        a[j + 2].v = high_halves(b[j], b[j + 2]);
    }
}

struct Floats { __m256 v; };
OP Floats mul_add(Floats a, Floats b, Floats c) { return {_mm256_fmadd_ps(a.v, b.v, c.v)}; }
OP Floats splat_floats(float x) { return {_mm256_set1_ps(x)}; }
OP Floats load_floats(const float* p) { return {_mm256_loadu_ps(p)}; }
OP void store(float* p, Floats a) { _mm256_storeu_ps(p, a.v); }
