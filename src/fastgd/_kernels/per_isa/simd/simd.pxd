# The vector operations that the kernels are written in. A `Vec` is one register of LANES float64
# values, and arithmetic on it goes lane by lane. Each simd_<isa>.hpp implements all of them for one
# instruction set, and simd.hpp adds those that are the same everywhere.

cdef extern from "per_isa/simd/simd.hpp" nogil:
    enum:
        LANES            # float64 values in a Vec
        TARGETS_AT_ONCE  # targets whose sums over eight lines fit in the registers
        GRAM_ROWS        # rows of the Gram matrix whose sums over three Vecs fit in them
        DOTS_ACROSS      # columns whose dot products with four others fit in them

    cppclass Vec:
        Vec operator+(Vec)
        Vec operator-(Vec)
        Vec operator*(Vec)

    ctypedef struct Mask:
        pass

    Vec splat(double x)
    Vec mul_add(Vec a, Vec b, Vec c)              # a·b + c, fused where the processor can
    Vec product_error(Vec a, Vec b, Vec rounded)  # a·b − rounded, without rounding
    Vec unless_zero(Vec test, Vec a, Vec b)       # a, but b in lanes where test is zero
    double total(Vec a)
    Vec totals(const Vec* a)                      # lane i is total(a[i])
    void transpose(Vec* a)                        # LANES × LANES, in place
    void prefetch(const void* base, Py_ssize_t bytes)       # into the second-level cache
    void prefetch_near(const void* base, Py_ssize_t bytes)  # into the first
    Py_ssize_t opaque(Py_ssize_t index)           # index itself, hidden from the optimiser

    # float32 is widened on the way in and rounded on the way out. Any alignment will do.
    Vec load(const double* p)
    Vec load(const float* p)
    void store(double* p, Vec a)
    void store(float* p, Vec a)
    Mask first_lanes(Py_ssize_t count)            # 1 ≤ count ≤ LANES
    Vec load_some(const double* p, Mask mask)     # other lanes are zero, and are not read
    Vec load_some(const float* p, Mask mask)

    # A register of T, not widened: 2·LANES values of float32.
    cppclass Packed[T]:
        void clear()                        # self = 0
        void read(const T* p)               # self = p[:]
        void add_product(Packed[T] a, T b)  # self += a·b
        void add_to(double* p)              # p[:] += self
