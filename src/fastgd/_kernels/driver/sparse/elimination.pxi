# One stage of Gaussian elimination on a sparse symmetric matrix M, such as the Gram matrix of fixed
# effects, and the questions about its graph that guide the stages.
#
# Two rows are *neighbours* if the entry between them is stored. A set E of rows with no neighbours
# among themselves has a diagonal block D, so all of it can be eliminated at once. What is left on
# the kept rows K is the Schur complement, M[K, K] − M[K, E]·D⁻¹·M[E, K].


cdef enum:
    # These are heuristics.
    TERMS_FOR_AN_ENTRY = 16  # a guess, which only shares the rows among threads
    MOST_FULL_ROWS = 64      # At most so many rows are reduced together, as full rows.
    FULL_SHARES = 4          # At most so many threads do that, each with sums of its own.


cdef struct Adjacency:
    Py_ssize_t size
    const double* values
    const int32_t* columns
    const int32_t* starts


cdef struct Complement:
    Adjacency matrix
    const double* inverse_pivots  # D⁻¹ in the rows that are eliminated, and zero in the others
    const double* shift           # what is added to the diagonal
    const int64_t* kept           # (n_kept,), the rows K
    const int32_t* places         # each row's place in `kept`; or n_kept, whose sums are dropped
    Py_ssize_t n_kept
    # A *full* row is a kept one with many neighbours. Those are reduced together, in one reading of
    # the eliminated rows.
    const int32_t* slots  # each row's place among the full rows, or n_full if it is not one
    Py_ssize_t n_full, n_shares
    double* full_sums  # (n_shares, n_kept + 1, n_full)


cdef int reduce_full_rows(
    void* context, int member, Py_ssize_t share, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Sum −M[K, E]·D⁻¹·M[E, full] over this share of the eliminated rows."""
    cdef Complement complement = (<Complement*>context)[0]
    cdef Adjacency matrix = complement.matrix
    cdef Py_ssize_t n_full = complement.n_full, size = matrix.size, i, entry, slot
    cdef double factors[MOST_FULL_ROWS + 1]
    cdef double* sums = complement.full_sums + share * (complement.n_kept + 1) * n_full
    cdef double* out
    cdef double value
    for i in range(size * share // complement.n_shares, size * (share + 1) // complement.n_shares):
        if not complement.inverse_pivots[i]:
            continue
        clear(factors, n_full + 1)
        for entry in range(matrix.starts[i], matrix.starts[i + 1]):
            factors[complement.slots[matrix.columns[entry]]] -= matrix.values[entry]
        for entry in range(matrix.starts[i], matrix.starts[i + 1]):
            out = sums + complement.places[matrix.columns[entry]] * n_full
            value = matrix.values[entry] * complement.inverse_pivots[i]
            for slot in range(n_full):
                out[slot] += value * factors[slot]
    return 0


cdef void reduce_row(const void* source, Py_ssize_t i, Row* out) noexcept nogil:
    """Sum row i of the Schur complement. This is the RowMaker for sparse_rows.pxi.

    There is one row more than are kept, so that the dropped column has a place. It is empty.
    """
    cdef const Complement* complement = <const Complement*>source
    if i == complement.n_kept:
        return
    cdef Adjacency matrix = complement.matrix
    cdef const int32_t* places = complement.places
    cdef Row row = out[0]
    cdef Py_ssize_t whole = complement.kept[i], slot = complement.slots[whole], entry, other, j
    cdef bint is_full = slot < complement.n_full
    cdef double factor
    add_term(&row, i, complement.shift[whole])
    if is_full:
        for j in range(complement.n_kept):
            for other in range(complement.n_shares):
                entry = (other * (complement.n_kept + 1) + j) * complement.n_full + slot
                add_term(&row, j, complement.full_sums[entry])
    for entry in range(matrix.starts[whole], matrix.starts[whole + 1]):
        j = matrix.columns[entry]
        if not complement.inverse_pivots[j]:
            add_term(&row, places[j], matrix.values[entry])
        elif not is_full:
            factor = -matrix.values[entry] * complement.inverse_pivots[j]
            for other in range(matrix.starts[j], matrix.starts[j + 1]):
                add_term(&row, places[matrix.columns[other]], factor * matrix.values[other])
    row.sums[complement.n_kept] = 0
    out.count = row.count


cdef inline Py_ssize_t root_of(int32_t* parents, Py_ssize_t node) noexcept nogil:
    """Return the representative of a node's set in a union-find forest, and halve its path."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@cython.final
cdef class Graph:
    """A symmetric CSR matrix of float64 with int32 indices, which are checked once, here."""

    cdef Adjacency matrix
    cdef list views
    cdef object lengths

    def __cinit__(self, matrix):
        cdef View values = view(matrix.data)
        cdef View columns = view(matrix.indices), starts = view(matrix.indptr)
        cdef Job job
        cdef Py_ssize_t size = matrix.shape[0], i
        cdef bint is_readable = describe_csr(&job, values, columns, starts, size)
        if not is_readable or job.single or job.layout != CSR_32 or job.n != size:
            raise TypeError("the matrix must be square, of float64, with int32 indices")
        self.views = [values, columns, starts]
        self.lengths = np.diff(matrix.indptr)
        self.matrix = Adjacency(
            size, values.doubles(), <const int32_t*>job.indices, <const int32_t*>job.indptr
        )
        cdef const int32_t* ends = self.matrix.starts
        cdef unsigned int highest = 0, disorder = ends[0] < 0 or ends[size] > job.n_stored
        for i in range(size):
            disorder |= ends[i] > ends[i + 1]
        for i in range(job.n_stored):
            highest = max(highest, (<const unsigned int*>job.indices)[i])
        if disorder or highest >= size:
            raise ValueError(DAMAGED_SPARSE)

    def independent_set(self, candidates):
        """Return a mask of rows that are not neighbours, taken greedily from `candidates`."""
        cdef Adjacency matrix = self.matrix
        cdef View order = view(np.arange(matrix.size, dtype=np.int64)[candidates].copy())
        states = zeros(matrix.size, np.int8)  # 1 if marked, and 2 if barred
        cdef char* state = <char*>view(states).address()
        cdef Py_ssize_t turn, i, entry
        with nogil:
            for turn in range(order.rows):
                i = (<const int64_t*>order.buffer.buf)[turn]
                if not state[i]:
                    for entry in range(matrix.starts[i], matrix.starts[i + 1]):
                        state[matrix.columns[entry]] = 2
                    state[i] = 1
        return states == 1

    def components(self, rows, columns):
        """Return the number of connected components of a block, and each node's label.

        The block is given by two slices, and is read as a bipartite graph. Its rows' labels come
        first, and then its columns'.

        This is union-find, in place of SciPy's `connected_components`. That takes only a square
        matrix, so the block would have to be copied out and then transposed, for each pair of
        categories. This reads it where it lies, and stops once everything is connected.
        """
        cdef Adjacency matrix = self.matrix
        rows = range(matrix.size)[rows]
        columns = range(matrix.size)[columns]
        if rows.step != 1 or columns.step != 1:
            raise ValueError("the block must have no gaps")
        cdef Py_ssize_t first_row = rows.start, n_rows = len(rows), first_column = columns.start
        cdef Py_ssize_t n_columns = len(columns), count = n_rows + n_columns, i, j, entry, root
        labels = np.arange(count, dtype=np.int32)
        cdef int32_t* parents = <int32_t*>view(labels).address()
        with nogil:
            for i in range(n_rows):
                root = root_of(parents, i)
                for entry in range(matrix.starts[first_row + i], matrix.starts[first_row + i + 1]):
                    j = matrix.columns[entry] - first_column
                    if <size_t>j >= <size_t>n_columns:
                        continue
                    j = root_of(parents, n_rows + j)
                    if j != root:
                        parents[max(root, j)] = <int32_t>min(root, j)
                        root, count = min(root, j), count - 1
                if count == 1:  # No further entry could change the answer.
                    break
            # Each parent comes before its children, so it has its label first.
            count = 0
            for i in range(n_rows + n_columns):
                if parents[i] == i:
                    parents[i] = <int32_t>count
                    count += 1
                else:
                    parents[i] = parents[parents[i]]
        return count, labels

    def schur_complement(self, inverse_pivots, shift, n_threads):
        """Return (data, indices, indptr) of the Schur complement of M + diag(shift).

        The rows whose `inverse_pivots` are not zero are eliminated, and no two of them may be
        neighbours. Their shifts must already be in those pivots.
        """
        cdef Adjacency matrix = self.matrix
        cdef View pivots = readable_doubles(inverse_pivots, "inverse_pivots", (matrix.size,))
        cdef View shifts = readable_doubles(shift, "shift", (matrix.size,))
        kept = np.flatnonzero(inverse_pivots == 0).astype(np.int64)
        places = np.full(matrix.size, len(kept), np.int32)
        terms = zeros(len(kept) + 1, np.int64)
        places[kept] = np.arange(len(kept))
        lengths = self.lengths[kept]
        n_eliminated = matrix.size - len(kept)
        full = np.flatnonzero(lengths > n_eliminated // 4 + MOST_FULL_ROWS)[:MOST_FULL_ROWS]
        slots = np.full(matrix.size, len(full), np.int32)
        slots[kept[full]] = np.arange(len(full))
        terms[:len(kept)] = lengths
        terms *= TERMS_FOR_AN_ENTRY
        terms[full] = lengths[full] + len(kept)
        cdef Py_ssize_t n_shares = clamp(n_eliminated // (len(kept) + 1), 1, FULL_SHARES)
        cdef View full_sums = view(zeros(n_shares * (len(kept) + 1) * len(full) + 1))
        cdef Complement complement = Complement(
            matrix, pivots.doubles(), shifts.doubles(), <const int64_t*>view(kept).address(),
            <const int32_t*>view(places).address(), len(kept),
            <const int32_t*>view(slots).address(), len(full), n_shares, full_sums.doubles(),
        )
        if len(full):
            share_out(reduce_full_rows, &complement, n_shares, 4 * lengths[full].sum(), n_threads)
        values, columns, starts = build_rows(reduce_row, &complement, terms, NULL, n_threads)
        return values, columns, starts[:complement.n_kept + 1]
