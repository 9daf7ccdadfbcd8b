// The passes over X on a GPU. `sweep` reads each row of X once, forms its residual r, and adds
// w·r·x to the gradient while the row is still in registers. Groups of threads write their partial
// sums to separate *slots*, which `add_slots` then totals. `centre` prepares rows for cuBLAS.
//
// X has n rows and d columns, w holds the rows' weights, and each row of theta is one vector of
// coefficients, called a *set*. Steps between entries are counted in entries, not in bytes.
//
// launch.py compiles this file at run time, with --fmad=false and these macros from tiling.py:
//
//   X_T, Y_T, W_T  the element types of X, y and w
//   BLOCK          threads in a block
//   RESIDENT       blocks that must fit in a multiprocessor; this limits their registers
//   GROUP          threads that share a row; each holds CHUNKS · VECTOR of its entries in registers
//   VECTOR         adjacent entries that are loaded at once
//   UNROLL         rows that a thread has in flight
//   AHEAD          whether it prefetches its next rows into the second-level cache
//   ROW_MAJOR      whether neighbouring threads take neighbouring columns, or neighbouring rows
//   EXACT          whether the arithmetic is compensated (double-double)
//   SETS           rows of theta that share one reading of X
//   STAGE          FUSED; or, for rows too wide for the registers, PREDICT and then GRADIENT;
//                  or MOMENTS
//
// There are no atomics. Every sum has a fixed order, so a pass repeats itself bit for bit.

#define FUSED 0
#define PREDICT 1
#define GRADIENT 2
#define MOMENTS 3

// A loop that is unrolled, so that the arrays it indexes stay in registers.
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

typedef long long Size;

// A float64 sum. When EXACT, its low part collects the rounding errors: those of additions by
// Knuth's TwoSum, and those of products by a fused multiply-add. See Ogita, Rump and Oishi (2005),
// "Accurate sum and dot product".
struct Sum {
    double high, low;

    __device__ void add(Sum term) {
        double rounded = high + term.high;
        if (EXACT) {
            double taken = rounded - high;
            low += ((high - (rounded - taken)) + (term.high - taken)) + term.low;
        }
        high = rounded;
    }
    __device__ void add_product(double x, Sum factor) {
        if (EXACT) {
            double product = x * factor.high;
            add({product, fma(x, factor.low, fma(x, factor.high, -product))});
        } else {
            high = fma(x, factor.high, high);
        }
    }
    // Add up the threads of a warp whose indices differ only in these bits.
    __device__ void add_across(int bits) {
#pragma unroll
        for (int bit = 1; bit < 32; bit *= 2)
            if (bits & bit)
                add({__shfl_xor_sync(~0u, high, bit), EXACT ? __shfl_xor_sync(~0u, low, bit) : 0});
    }
};

// An array of sums has shape (slots, PARTS, width). The parts are the high and any low one.
constexpr int PARTS = EXACT ? 2 : 1;

__device__ Sum get(const double* sums, Size slot, Size width, Size i) {
    return {sums[slot * PARTS * width + i], EXACT ? sums[(slot * PARTS + 1) * width + i] : 0};
}
__device__ void put(double* sums, Size slot, Size width, Size i, Sum value) {
    sums[slot * PARTS * width + i] = value.high;
    if (EXACT) sums[(slot * PARTS + 1) * width + i] = value.low;
}

// Adjacent entries of a row, aligned so that one instruction loads them all.
struct alignas(sizeof(X_T) * VECTOR) Entries {
    X_T at[VECTOR];
};

// The rows that a block takes side by side, one for each group.
constexpr int ROWS = BLOCK / GROUP;
// The bits of a thread's index in which the members of a group differ.
constexpr int GROUP_BITS = ROW_MAJOR ? GROUP - 1 : (GROUP - 1) * ROWS;
// How groups and warps overlap. A group that spans several warps adds up through shared memory.
constexpr int MEMBERS_IN_WARP = ROW_MAJOR ? (GROUP < 32 ? GROUP : 32) : (ROWS < 32 ? 32 / ROWS : 1);
constexpr int WARPS_IN_GROUP = GROUP / MEMBERS_IN_WARP;
constexpr int ROWS_IN_WARP = 32 / MEMBERS_IN_WARP;

// Writes each slot's [Σ w r x, Σ w r, Σ w r²] for each set t to `sums`. Here
// r = X @ theta[t] + offsets[t] + offsets[SETS + t] − y[t]; sets from n_targets on have no y.
// offsets and w may be null.
//
// That is the FUSED stage. The others differ from it as follows.
//   PREDICT   only writes X @ theta, with one slot for each range of columns (blockIdx.y).
//   GRADIENT  reads X @ theta from `predictions`, and does not compute it.
//   MOMENTS   leaves X @ theta out of r, and uses x − theta[0] in place of x. In the last set it
//             uses the square of that.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) sweep(
    const X_T* __restrict__ X, Size n, Size d, Size row_step, Size column_step,
    const double* __restrict__ theta, const double* __restrict__ offsets,
    const Y_T* __restrict__ y, Size n_targets, Size y_step, Size y_column_step,
    const W_T* __restrict__ w, Size w_step,
    const double* __restrict__ predictions, double* __restrict__ sums)
{
    __shared__ Sum shares[2][UNROLL][SETS][WARPS_IN_GROUP][WARPS_IN_GROUP > 1 ? ROWS : 1];
    // `member` is the thread's place in its group, and `lane` is the group's place in the block.
    const int member = ROW_MAJOR ? threadIdx.x % GROUP : threadIdx.x / ROWS;
    const int lane = ROW_MAJOR ? threadIdx.x / GROUP : threadIdx.x % ROWS;
    const Size first_column = (Size(blockIdx.y) * CHUNKS * GROUP + member) * VECTOR;
    const Size stride = Size(gridDim.x) * ROWS * UNROLL;
    const int columns_left = int(min(d - first_column, Size(1) << 30));
    X += first_column * column_step;
    theta += first_column;

    Sum gradient[SETS][CHUNKS][VECTOR] = {}, residual_sum[SETS] = {}, squares[SETS] = {};
    Sum offset[SETS] = {};
    if (offsets) EACH(t, SETS) offset[t] = {offsets[t], EXACT ? offsets[SETS + t] : 0};
    int turn = 0;
    for (Size base = Size(blockIdx.x) * ROWS * UNROLL; base < n; base += stride, turn ^= 1) {
        // Load this thread's share of UNROLL rows. Entries beyond X's edges are zero.
        Entries x[UNROLL][CHUNKS];
        double target[UNROLL][SETS], weight[UNROLL];
        // Hiding a value from the compiler stops it keeping all that follows from it in registers.
        Size chunk_step = GROUP * (VECTOR > 1 ? VECTOR : column_step);
        const double* coef = theta;
        if (VECTOR == 1) asm volatile("" : "+l"(chunk_step));
        if (CHUNKS * VECTOR > 8) asm volatile("" : "+l"(coef));
        EACH(u, UNROLL) {
            const Size row = base + u * ROWS + lane;
            const X_T* entries = X + row * row_step;
            EACH(c, CHUNKS) {
                x[u][c] = Entries{};
                if (row < n && c * GROUP * VECTOR < columns_left)
                    x[u][c] = *reinterpret_cast<const Entries*>(entries);
                entries += chunk_step;
            }
            EACH(t, SETS) target[u][t] =
                row < n && t < n_targets ? y[row * y_step + t * y_column_step] : 0;
            weight[u] = row >= n ? 0 : w ? w[row * w_step] : 1;
        }
        if (AHEAD) EACH(u, UNROLL) {
            const Size row = base + stride + u * ROWS + lane;
            const X_T* entries = X + row * row_step;
            EACH(c, CHUNKS) {
                if (row < n && c * GROUP * VECTOR < columns_left)
                    asm volatile("prefetch.global.L2 [%0];" : : "l"(entries));
                entries += chunk_step;
            }
        }
        auto coefficient = [&](int t, int c, int v) {
            const int column = c * GROUP * VECTOR;
            return column < columns_left ? __ldg(coef + t * d + column + v) : 0;
        };

        // Form h = x · theta for each row and set, summed over the threads of the group.
        Sum h[UNROLL][SETS] = {};
        if (STAGE == FUSED || STAGE == PREDICT) {
            EACH(t, SETS) EACH(c, CHUNKS) EACH(v, VECTOR) {
                const Sum factor = {coefficient(t, c, v), 0};
                EACH(u, UNROLL) h[u][t].add_product(x[u][c].at[v], factor);
            }
            EACH(u, UNROLL) EACH(t, SETS) h[u][t].add_across(GROUP_BITS);
            if (WARPS_IN_GROUP > 1) {
                // Two buffers are used in turn, so that one barrier is enough.
                if (member % MEMBERS_IN_WARP == 0) EACH(u, UNROLL) EACH(t, SETS)
                    shares[turn][u][t][member / MEMBERS_IN_WARP][lane] = h[u][t];
                __syncthreads();
                EACH(u, UNROLL) EACH(t, SETS) {
                    h[u][t] = shares[turn][u][t][0][lane];
                    EACH(i, WARPS_IN_GROUP - 1) h[u][t].add(shares[turn][u][t][i + 1][lane]);
                }
            }
        }

        // Converting an entry again costs less than holding it in two more registers.
        if constexpr (sizeof(X_T) == 4 && STAGE == FUSED)
            EACH(u, UNROLL) EACH(c, CHUNKS) EACH(v, VECTOR)
                asm volatile("" : "+r"(reinterpret_cast<int&>(x[u][c].at[v])));
        // Form each residual, and add its terms to this thread's sums.
        EACH(u, UNROLL) EACH(t, SETS) {
            const Size row = base + u * ROWS + lane;
            if (STAGE == PREDICT) {
                if (row < n && member == 0) put(sums, blockIdx.y, SETS * n, t * n + row, h[u][t]);
                continue;
            }
            if (STAGE == GRADIENT && row < n) h[u][t] = get(predictions, 0, SETS * n, t * n + row);
            Sum loose = offset[t];
            loose.add({-target[u][t], 0});
            loose.add(h[u][t]);
            Sum residual = {loose.high, 0}, weighed = {};
            if (EXACT) residual.add({loose.low, 0});
            // A row of weight 0 may hold values whose residual overflows. Only NaN in y survives.
            if (weight[u] == 0) residual = {0 * target[u][t], 0};
            weighed.add_product(weight[u], residual);
            residual_sum[t].add(weighed);
            squares[t].add_product(residual.high, weighed);
            EACH(c, CHUNKS) EACH(v, VECTOR) {
                double entry = x[u][c].at[v];
                if (STAGE == MOMENTS) entry -= coefficient(0, c, v);
                if (STAGE == MOMENTS && t == SETS - 1) entry *= entry;
                gradient[t][c][v].add_product(entry, weighed);
            }
        }
    }
    if (STAGE == PREDICT) return;

    // Add the sums of the rows that share a warp, and write them to that warp's slot.
    const Size slot = Size(blockIdx.x) * (ROWS / ROWS_IN_WARP) + lane / ROWS_IN_WARP;
    auto write = [&](Sum sum, int t, Size i, bool wanted) {
        sum.add_across(~GROUP_BITS);
        if (wanted && lane % ROWS_IN_WARP == 0)
            put(sums, slot, SETS * (d + 2), t * (d + 2) + i, sum);
    };
    EACH(t, SETS) {
        EACH(c, CHUNKS) EACH(v, VECTOR) {
            const int column = c * GROUP * VECTOR;
            write(gradient[t][c][v], t, first_column + column + v, column < columns_left);
        }
        write(residual_sum[t], t, d, first_column == 0);
        write(squares[t], t, d + 1, first_column == 0);
    }
}

// Adds `sums`, of shape (n_slots, PARTS, width), over its slots into `total`. A block takes
// blockDim.x entries. For each, blockDim.y threads share the slots and then add up in a tree.
extern "C" __global__ void add_slots(const double* sums, Size n_slots, Size width, double* total) {
    __shared__ Sum shares[1024];
    const Size i = Size(blockIdx.x) * blockDim.x + threadIdx.x;
    const int place = threadIdx.y * blockDim.x + threadIdx.x;
    Sum sum = {};
    if (i < width)
#pragma unroll 8
        for (Size slot = threadIdx.y; slot < n_slots; slot += blockDim.y)
            sum.add(get(sums, slot, width, i));
    for (int half = blockDim.y / 2; half; half /= 2) {
        shares[place] = sum;
        __syncthreads();
        if (threadIdx.y < half) sum.add(shares[place + half * blockDim.x]);
        __syncthreads();
    }
    if (i < width && threadIdx.y == 0) put(total, 0, width, i, sum);
}

// Writes Z = √w · [[X, y] − shift, 1], of shape (height, d + k + 1), for cuBLAS. Z is in float64
// and in X's order, and its rows from n on are zero. Each thread writes four entries.
extern "C" __global__ void centre(
    const X_T* __restrict__ X, Size n, Size d, Size row_step, Size column_step,
    const Y_T* __restrict__ y, Size k, Size y_step, Size y_column_step,
    const W_T* __restrict__ w, Size w_step,
    const double* __restrict__ shift, double* __restrict__ Z, unsigned height)
{
    const unsigned width = d + k + 1, first = 4 * blockIdx.x * blockDim.x + threadIdx.x;
    unsigned row[4], column[4];
    X_T x[4] = {};
    EACH(u, 4) {
        const unsigned i = first + u * blockDim.x;
        row[u] = ROW_MAJOR ? i / width : i % height;
        column[u] = ROW_MAJOR ? i % width : i / height;
        if (row[u] < n && column[u] < d) x[u] = X[row[u] * row_step + column[u] * column_step];
    }
    EACH(u, 4) {
        double value = row[u] < n;
        if (row[u] < n && column[u] < d + k) {
            value = x[u];
            if (column[u] >= d) value = y[row[u] * y_step + (column[u] - d) * y_column_step];
            value -= shift[column[u]];
        }
        if (row[u] < n && w) value *= sqrt(double(w[row[u] * w_step]));
        if (row[u] < height && column[u] < width) Z[first + u * blockDim.x] = value;
    }
}
