/* Matrix products for the shapes of a recurrent network.
 *
 * A BLAS repacks its operands at every call, which costs as much as the product when one of them
 * has a few rows, as at each time step. Here a weight matrix is packed once for a whole sequence.
 * Each sum runs in a fixed order, so the number of threads changes no bit of a result.
 */
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));

enum {
    LANES = VECTOR_BYTES / sizeof(real),
    PANEL = 2 * LANES, /* a tile of TILE x PANEL sums fills the registers */
    TILE = 6,
    BLOCK = 48,        /* BLOCK x DEPTH of the left operand, and a panel, stay in cache */
    DEPTH = 256,
};
enum { SET, ADD };

/* Element (i, j) is at[i * row + j * column]. */
typedef struct { const real *at; long row, column; } matrix;

/* A right operand, PANEL columns at a time: element (i, p * PANEL + j) is
 * at[i * row + p * panel + j]. The last panel can be read to its full width. */
typedef struct { const real *at; long row, panel; } panels;

static inline matrix rows_of(const real *at, long stride) { return (matrix){at, stride, 1}; }
static inline matrix transposed(const real *at, long stride) { return (matrix){at, 1, stride}; }
static inline long packed_size(long k, long n) { return k * rounded_up(n, PANEL); }

/* Copy B (k, n) into panels. Every thread calls this, and meets a barrier before it reads them. */
static panels pack(real *to, matrix B, long k, long n)
{
#pragma omp for schedule(static) nowait
    for (long first = 0; first < n; first += PANEL) {
        real *panel = to + first * k;
        const real *from = B.at + first * B.column;
        long width = smaller(PANEL, n - first);
        if (width < PANEL)
            clear(panel, k * PANEL);
        for (long i = 0; i < k; i++)
            if (B.column == 1 && width == PANEL)
                copy(panel + i * PANEL, from + i * B.row, PANEL);
            else
                for (long j = 0; j < width; j++)
                    panel[i * PANEL + j] = from[i * B.row + j * B.column];
    }
    return (panels){to, PANEL, k * PANEL};
}

static inline __attribute__((always_inline)) void
tile(const int rows, long k, matrix A, panels B, real *C, long stride, int add)
{
    vector left[TILE] = {{0}}, right[TILE] = {{0}};
    const real *a = A.at, *b = B.at;
#pragma GCC unroll 2
    for (long p = 0; p < k; p++, a += A.column, b += B.row) {
        vector b_left = *(const vector *)b, b_right = *(const vector *)(b + LANES);
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) {
            left[i] += a[i * A.row] * b_left;
            right[i] += a[i * A.row] * b_right;
        }
    }
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++) {
        vector *c = (vector *)(C + i * stride);
        c[0] = add ? c[0] + left[i] : left[i];
        c[1] = add ? c[1] + right[i] : right[i];
    }
}

/* One copy of the loop for each height, so that its sums live in registers. */
static __attribute__((noinline)) void
multiply_panel(long m, long k, matrix A, panels B, real *C, long stride, int add)
{
    while (m > 0) {
        long rows = m == 7 || m == 8 ? 4 : smaller(m, TILE); /* a thin tile is slow */
        switch (rows) {
        case 1: tile(1, k, A, B, C, stride, add); break;
        case 2: tile(2, k, A, B, C, stride, add); break;
        case 3: tile(3, k, A, B, C, stride, add); break;
        case 4: tile(4, k, A, B, C, stride, add); break;
        case 5: tile(5, k, A, B, C, stride, add); break;
        default: tile(6, k, A, B, C, stride, add);
        }
        m -= rows, A.at += rows * A.row, C += rows * stride;
    }
}

/* A lone row has too few sums in one panel to keep the processor busy, so this takes four. */
static inline void multiply_row(long k, matrix A, panels B, real *C, int add)
{
    vector sums[8] = {{0}};
    for (long p = 0; p < k; p++)
#pragma GCC unroll 8
        for (int v = 0; v < 8; v++)
            sums[v] += A.at[p * A.column]
                       * *(const vector *)(B.at + p * B.row + v / 2 * B.panel + v % 2 * LANES);
    for (int v = 0; v < 8; v++)
        ((vector *)C)[v] = add ? ((vector *)C)[v] + sums[v] : sums[v];
}

static void multiply_block(long m, long n, long k, matrix A, panels B, real *C, long stride, int add)
{
    real near[DEPTH * BLOCK], edge[BLOCK * PANEL];
    if (A.column != 1) { /* long strides would evict each other from the cache */
        for (long p = 0; p < k; p++)
            EACH(i, m) near[p * BLOCK + i] = A.at[p * A.column + i];
        A = transposed(near, BLOCK);
    }
    for (; m == 1 && n >= 4 * PANEL; n -= 4 * PANEL, B.at += 4 * B.panel, C += 4 * PANEL)
        multiply_row(k, A, B, C, add);
    for (; n >= PANEL; n -= PANEL, B.at += B.panel, C += PANEL)
        multiply_panel(m, k, A, B, C, stride, add);
    if (n > 0) {
        multiply_panel(m, k, A, B, edge, PANEL, SET);
        for (long i = 0; i < m; i++)
            EACH(j, n) C[i * stride + j] = edge[i * PANEL + j] + (add ? C[i * stride + j] : 0);
    }
}

/* C (m, n) is set to, or has added to it, A (m, k) times B (k, n). One thread does it all. */
static void multiply(long m, long n, long k, matrix A, panels B, real *C, long stride, int add)
{
    for (long p = 0; p == 0 || p < k; p += DEPTH)
        for (long i = 0; i < m; i += BLOCK) {
            matrix a = {A.at + i * A.row + p * A.column, A.row, A.column};
            panels b = {B.at + p * B.row, B.row, B.panel};
            multiply_block(smaller(BLOCK, m - i), n, smaller(DEPTH, k - p), a, b, C + i * stride,
                           stride, add || p > 0);
        }
}

/* Room for a packed B (k, n), from the scratch memory at `*room`. */
static inline real *take(real **room, long k, long n)
{
    *room += packed_size(k, n);
    return *room - packed_size(k, n);
}

/* The same for a B that is not yet packed. All threads call it, and share the rows. */
static void
product(real **room, long m, long n, long k, matrix A, matrix B, real *C, long stride, int add)
{
    panels packed = pack(take(room, k, n), B, k, n);
#pragma omp barrier
    long share = blocks_of(m, omp_get_num_threads()), first = share * omp_get_thread_num();
    if (first < m) {
        A.at += first * A.row;
        multiply(smaller(share, m - first), n, k, A, packed, C + first * stride, stride, add);
    }
}

/* To each of the n entries of `to`, add its column's sum over m rows of A. All threads call it. */
static inline void add_rows(long m, long n, matrix A, real *to)
{
#pragma omp barrier
#pragma omp for schedule(static) nowait
    for (long left = 0; left < n; left += 64)
        for (long i = 0; i < m; i++)
            EACH(j, smaller(64, n - left)) to[left + j] += A.at[i * A.row + left + j];
}
