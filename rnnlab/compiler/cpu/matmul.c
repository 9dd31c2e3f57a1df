/* Matrix products for the shapes of a recurrent network.
 *
 * A BLAS repacks its operands at every call, which costs as much as the product when one of them
 * has a few rows, as at each time step. Here a weight matrix is packed once for a whole sequence.
 * The order of a sum depends on its length alone, so the number of threads changes no bit.
 */
enum {
    PANEL = 2 * LANES,                    /* TILE x PANEL sums fill the registers */
    TILE = VECTOR_BYTES == 64 ? 12 : 6,
    BLOCK = 48,                           /* the left operand is packed BLOCK x DEPTH at a time, */
    DEPTH = 384,
    PITCH = DEPTH + LINE,                 /* in rows this far apart, which spreads them over the cache */
    CHUNK = VECTOR_BYTES == 64 ? 384 : 192, /* DEPTH x CHUNK of the right one fit the second cache */
};
enum { SET, ADD };

/* Element (i, j) is at[i * row + j * column]. One of the two strides is 1. */
typedef struct { const real *at; long row, column; } matrix;

/* A packed right operand: entry (i, p * PANEL + j) is at[p * panel + i * PANEL + j]. */
typedef struct { const real *at; long panel; } panels;

static inline matrix rows_of(const real *at, long stride) { return (matrix){at, stride, 1}; }
static inline matrix transposed(const real *at, long stride) { return (matrix){at, 1, stride}; }
static inline long entries(long k) { return blocks_of(k, TERMS); }
static inline long packed_size(long k, long n) { return entries(k) * rounded_up(n, PANEL); }
static inline long depth_of(long k) { return even_part(k, DEPTH * TERMS, LANES * TERMS); }

static inline matrix corner(matrix M, long i, long j)
{
    return (matrix){M.at + i * M.row + j * M.column, M.row, M.column};
}

static inline panels panels_from(panels B, long i, long j)
{
    return (panels){B.at + i / TERMS * PANEL + j / PANEL * B.panel, B.panel};
}

/* Copy A (m, k) into rows of entries. */
static void pack_left(real *to, matrix A, long m, long k)
{
    if (A.column == 1)
        for (long i = 0; i < m; i++)
            for (long p = 0; p < k; p += LANES * TERMS)
                *(vector *)(to + i * PITCH + p / TERMS) = entries_along(A.at + i * A.row + p, k - p);
    else
        for (long p = 0; p < k; p += LANES * TERMS)
            for (long i = 0; i < m; i += LANES) {
                vector square[LANES];
                UNROLLED(n, LANES) {
                    long term = smaller(p + n * TERMS, k - 1); /* entries past the end go unread */
                    square[n] = entries_across(corner(A, i, term).at, m - i, A.column, k - term);
                }
                transpose_square(square);
                UNROLLED(n, LANES) *(vector *)(to + (i + n) * PITCH + p / TERMS) = square[n];
            }
    if (m % 2) /* a tile has an even number of rows */
        clear(to + m * PITCH, entries(k));
}

/* Copy B (k, n) into panels, reading it in the order in which it lies. */
static panels pack_right(real *to, matrix B, long k, long n)
{
    long panel = entries(k) * PANEL;
    if (B.column == 1)
        for (long top = 0; top < k; top += 8)
            for (long j = 0; j < rounded_up(n, LANES); j += LANES)
                for (long p = top; p < smaller(k, top + 8); p += TERMS)
                    *(vector *)(to + j / PANEL * panel + p / TERMS * PANEL + j % PANEL) =
                        entries_across(corner(B, p, j).at, n - j, B.row, k - p);
    else
        for (long j = 0; j < n; j += LANES)
            for (long p = 0; p < k; p += LANES * TERMS) {
                vector square[LANES];
                UNROLLED(i, LANES) square[i] = entries_along(corner(B, p, smaller(j + i, n - 1)).at, k - p);
                transpose_square(square);
                real *first = to + j / PANEL * panel + p / TERMS * PANEL + j % PANEL;
                UNROLLED(i, LANES)
                    if (p + i * TERMS < k)
                        *(vector *)(first + i * PANEL) = square[i];
            }
    return (panels){to, panel};
}

/* Every thread calls this for its share of B (k, n), and meets a barrier before it reads others'. */
static inline panels pack(real *to, matrix B, long k, long n)
{
    range own = own_part(n, PANEL);
    pack_right(to + own.first * entries(k), corner(B, 0, own.first), k, own.count);
    return (panels){to, entries(k) * PANEL};
}

/* Memory that will be needed soon: `runs` of `length` numbers, `stride` apart. */
typedef struct { const real *at; long runs, length, stride; } upcoming;

static inline upcoming memory_of(matrix M, long m, long n)
{
    return M.column == 1 ? (upcoming){M.at, m, n, M.row} : (upcoming){M.at, n, m, M.column};
}

static inline void fetch(upcoming *next, long runs)
{
    for (; runs > 0 && next->runs > 0; runs--, next->runs--, next->at += next->stride)
        for (long j = 0; j < next->length + LINE - 1; j += LINE)
            __builtin_prefetch(next->at + j, 0, 2);
}

/* The sums of m rows, which is `rows` or one less. Each turn fetches a line from `ahead`. */
INLINE void tile(const int rows, const int vectors, long m, long depth, const real *a, const real *b,
                 const real *ahead, real *C, long stride, int add)
{
    vector sums[TILE][2];
    UNROLLED(i, rows) UNROLLED(v, vectors) sums[i][v] = (vector){0};
    for (long i = 0; i < m; i++) {
        UNROLLED(v, vectors) __builtin_prefetch(C + i * stride + v * LANES, 1);
        __builtin_prefetch(C + i * stride + vectors * LANES - 1, 1);
    }
#ifndef BF16 /* where GCC would then run out of registers */
#pragma GCC unroll 2
#endif
    for (long p = 0; p < depth; p++, b += PANEL) {
        __builtin_prefetch(ahead + p * LANES, 0, 2);
        UNROLLED(i, rows) UNROLLED(v, vectors)
            sums[i][v] = multiply_add(sums[i][v], a + i * PITCH + p, ((const vector *)b)[v]);
    }
    UNROLLED(i, rows) {
        if (i == rows - 1 && m < rows)
            break;
        vector *c = (vector *)(C + i * stride);
        UNROLLED(v, vectors) c[v] = add ? c[v] + sums[i][v] : sums[i][v];
    }
}

/* One copy of the loop for each shape, so that its sums live in registers. */
static __attribute__((noinline)) void
multiply_tile(long m, long n, long depth, const real *a, const real *b, const real *ahead, real *C,
              long stride, int add)
{
#define SHAPE(rows, vectors) \
    if (rows <= TILE && m <= rows && n <= vectors * LANES) \
        return tile(rows, vectors, m, depth, a, b, ahead, C, stride, add);
#define HEIGHT(rows) SHAPE(rows, 1) SHAPE(rows, 2)
    HEIGHT(2) HEIGHT(4) HEIGHT(6) HEIGHT(8) HEIGHT(10) HEIGHT(12)
}

/* A lone row has too few sums in one panel to keep the processor busy, so this takes four. */
static inline void multiply_row(long depth, const real *a, panels B, real *C, int add)
{
    vector sums[8] = {{0}}, *c = (vector *)C;
    for (long p = 0; p < depth; p++, B.at += PANEL)
        UNROLLED(v, 8) sums[v] = multiply_add(sums[v], a + p, ((vector *)(B.at + v / 2 * B.panel))[v % 2]);
    UNROLLED(v, 8) c[v] = add ? c[v] + sums[v] : sums[v];
}

/* A packed block times all of B. Meanwhile the next panel and the next block are fetched. */
static void multiply_block(long m, long n, long depth, const real *a, panels B, real *C, long stride,
                           int add, upcoming next)
{
    for (; m == 1 && n >= 4 * PANEL; n -= 4 * PANEL, B.at += 4 * B.panel, C += 4 * PANEL)
        multiply_row(depth, a, B, C, add);
    long height = even_part(m, TILE, 2);
    long runs = blocks_of(next.runs, larger(1, blocks_of(m, height) * blocks_of(n, PANEL)));
    for (; n > 0; n -= PANEL, B.at += B.panel, C += PANEL)
        for (long i = 0, turn = 0; i < m; i += height, turn++) {
            long rows = smaller(height, m - i), width = smaller(PANEL, n);
            /* Two tiles fetch the next panel. Past the last one, memory may be unmapped, which is slow. */
            const real *ahead = turn < 2 && n > PANEL ? B.at + B.panel + turn * depth * LANES : B.at;
            real *c = C + i * stride, edge[TILE * PANEL];
            fetch(&next, runs);
            if (width % LANES == 0) {
                multiply_tile(rows, width, depth, a + i * PITCH, B.at, ahead, c, stride, add);
                continue;
            }
            multiply_tile(rows, width, depth, a + i * PITCH, B.at, ahead, edge, PANEL, SET);
            for (long row = 0; row < rows; row++, c += stride) {
                real *sums = edge + row * PANEL;
                for (long j = 0; add && j < width; j += LANES)
                    *(vector *)(sums + j) += load(c + j, width - j);
                copy(c, sums, width);
            }
        }
}

/* C (m, n) is set to, or has added to it, A (m, k) times B (k, n). One thread does it all. */
static void multiply(long m, long n, long k, matrix A, panels B, real *C, long stride, int add)
{
    real a[BLOCK * PITCH] __attribute__((aligned(64)));
    long depth = depth_of(k);
    for (long i = 0; i < m && n > 0; i += BLOCK)
        for (long p = 0; p == 0 || p < k; p += depth) {
            long rows = smaller(BLOCK, m - i), terms = smaller(depth, k - p);
            long next_p = p + depth < k ? p + depth : 0, next_i = next_p ? i : i + BLOCK;
            upcoming next = memory_of(corner(A, next_i, next_p), smaller(BLOCK, m - next_i),
                                      next_i < m ? smaller(depth, k - next_p) : 0);
            pack_left(a, corner(A, i, p), rows, terms);
            multiply_block(rows, n, entries(terms), a, panels_from(B, p, 0), C + i * stride, stride,
                           add || p > 0, next);
        }
}

/* The same for a B that is not packed. It goes through DEPTH x CHUNK of `room`, a piece at a time. */
static void multiply_unpacked(real *room, long m, long n, long k, matrix A, matrix B, real *C,
                              long stride, int add)
{
    long depth = depth_of(k), width = even_part(n, CHUNK, PANEL);
    for (long j = 0; j < n && m > 0; j += width)
        for (long p = 0; p == 0 || p < k; p += depth) {
            long columns = smaller(width, n - j), terms = smaller(depth, k - p);
            panels piece = pack_right(room, corner(B, p, j), terms, columns);
            multiply(m, columns, terms, corner(A, 0, p), piece, C + j, stride, add || p > 0);
        }
}

typedef struct { range rows, columns; } rectangle;

/* This thread's share of a result (m, n). The squarer it is, the less of the operands it reads. */
static inline rectangle own_rectangle(long m, long n)
{
    long threads = omp_get_num_threads(), thread = omp_get_thread_num(), down = 1;
    for (long tried = 2; tried <= threads; tried++)
        if (threads % tried == 0 && m * threads > n * down * tried)
            down = tried;
    return (rectangle){part_of(m, 2, thread % down, down),
                       part_of(n, PANEL, thread / down, threads / down)};
}

static inline long room_for_products(void) { return omp_get_max_threads() * DEPTH * CHUNK; }

/* All threads call this, and each works out a rectangle of C. None waits for another. */
static inline void
product(real *room, long m, long n, long k, matrix A, matrix B, real *C, long stride, int add)
{
    rectangle own = own_rectangle(m, n);
    long i = own.rows.first, j = own.columns.first;
    multiply_unpacked(room + omp_get_thread_num() * DEPTH * CHUNK, own.rows.count, own.columns.count,
                      k, corner(A, i, 0), corner(B, 0, j), C + i * stride + j, stride, add);
}
