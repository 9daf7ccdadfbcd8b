// The operations of simd.pxd on 64-byte registers, with AVX-512.
#include <immintrin.h>

enum { LANES = 8, TARGETS_AT_ONCE = 2, GRAM_ROWS = 8, DOTS_ACROSS = 4 };
struct Vec { __m512d v; };
typedef __mmask8 Mask;
#define OP static ALWAYS_INLINE

OP Vec operator+(Vec a, Vec b) { return {_mm512_add_pd(a.v, b.v)}; }
OP Vec operator-(Vec a, Vec b) { return {_mm512_sub_pd(a.v, b.v)}; }
OP Vec operator*(Vec a, Vec b) { return {_mm512_mul_pd(a.v, b.v)}; }
OP Vec mul_add(Vec a, Vec b, Vec c) { return {_mm512_fmadd_pd(a.v, b.v, c.v)}; }
OP Vec product_error(Vec a, Vec b, Vec rounded) { return {_mm512_fmsub_pd(a.v, b.v, rounded.v)}; }
OP Vec splat(double x) { return {_mm512_set1_pd(x)}; }
OP Mask first_lanes(std::ptrdiff_t n) { return Mask((1u << n) - 1); }
OP Vec load(const double* p) { return {_mm512_loadu_pd(p)}; }
OP Vec load(const float* p) { return {_mm512_cvtps_pd(_mm256_loadu_ps(p))}; }
OP Vec load_some(const double* p, Mask m) { return {_mm512_maskz_loadu_pd(m, p)}; }
OP Vec load_some(const float* p, Mask m) { return {_mm512_cvtps_pd(_mm256_maskz_loadu_ps(m, p))}; }
OP void store(double* p, Vec a) { _mm512_storeu_pd(p, a.v); }
OP void store(float* p, Vec a) { _mm256_storeu_ps(p, _mm512_cvtpd_ps(a.v)); }
OP Vec unless_zero(Vec test, Vec a, Vec b) {
    return {_mm512_mask_blend_pd(_mm512_cmp_pd_mask(test.v, _mm512_setzero_pd(), _CMP_EQ_OQ), a.v, b.v)};
}
OP double total(Vec a) { return _mm512_reduce_add_pd(a.v); }

OP __m512d add_neighbours(__m512d a, __m512d b) {
    return _mm512_add_pd(_mm512_unpacklo_pd(a, b), _mm512_unpackhi_pd(a, b));
}
OP __m512d even_pairs(__m512d a, __m512d b) { return _mm512_shuffle_f64x2(a, b, 0x88); }
OP __m512d odd_pairs(__m512d a, __m512d b) { return _mm512_shuffle_f64x2(a, b, 0xdd); }
OP __m512d add_pairs(__m512d a, __m512d b) { return _mm512_add_pd(even_pairs(a, b), odd_pairs(a, b)); }

OP Vec totals(const Vec* a) {
    return {add_pairs(add_pairs(add_neighbours(a[0].v, a[1].v), add_neighbours(a[2].v, a[3].v)),
                      add_pairs(add_neighbours(a[4].v, a[5].v), add_neighbours(a[6].v, a[7].v)))};
}

OP void transpose(Vec* a) {
    __m512d b[8], c[8];
    for (int i = 0; i < 8; i += 2) {
        b[i] = _mm512_unpacklo_pd(a[i].v, a[i + 1].v);
        b[i + 1] = _mm512_unpackhi_pd(a[i].v, a[i + 1].v);
    }
    for (int i = 0; i < 8; i += 4)
        for (int j = i; j < i + 2; j++) {
            c[j] = even_pairs(b[j], b[j + 2]);
            c[j + 2] = odd_pairs(b[j], b[j + 2]);
        }
    for (int j = 0; j < 4; j++) {
        a[j].v = even_pairs(c[j], c[j + 4]);
        a[j + 4].v = odd_pairs(c[j], c[j + 4]);
    }
}

struct Floats { __m512 v; };
OP Floats mul_add(Floats a, Floats b, Floats c) { return {_mm512_fmadd_ps(a.v, b.v, c.v)}; }
OP Floats splat_floats(float x) { return {_mm512_set1_ps(x)}; }
OP Floats load_floats(const float* p) { return {_mm512_loadu_ps(p)}; }
OP void store(float* p, Floats a) { _mm512_storeu_ps(p, a.v); }
