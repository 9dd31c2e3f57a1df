/* Matrix multiplication, tuned for the shapes in a recurrent network.
 *
 * A BLAS library copies ("packs") its operands into a cache-friendly layout on every call. When
 * one operand has only a few rows, as at each time step, that costs as much as the product. Here
 * a weight matrix is packed once for a whole sequence. The order of additions depends only on
 * the matrix sizes, so the result does not depend on the number of threads.
 */
enum {
    /* The innermost loop computes TILE rows by PANEL columns of the result, in registers. */
    PANEL = 2 * LANES,
    TILE = REGISTERS == 32 ? 12 : 6,
    /* The left operand is packed in pieces of BLOCK rows by DEPTH entries. */
    BLOCK = 48,
    DEPTH = 384,
    /* The stride of the left operand's packed rows. The extra cache line avoids cache conflicts. */
    PITCH = DEPTH + LINE,
    /* A piece of the right operand with DEPTH rows and CHUNK columns fits in the L2 cache. */
    CHUNK = VECTOR_BYTES == 64 ? 384 : 192,
};
enum { SET, ADD };

/* A strided view of a matrix: element (i, j) is at[i * row + j * column]. One of the two strides
 * is 1. */
typedef struct { const real *at; i64 row, column; } matrix;

/* The right operand of a matrix product, copied into panels of PANEL columns: entry (i, p * PANEL +
 * j) is at[p * panel + i * PANEL + j]. */
typedef struct { const real *at; i64 panel; } panels;

static inline matrix rows_of(const real *at, i64 stride) { return (matrix){at, stride, 1}; }
static inline matrix transposed(const real *at, i64 stride) { return (matrix){at, 1, stride}; }
static inline i64 entries(i64 k) { return blocks_of(k, TERMS); }
static inline i64 packed_size(i64 k, i64 n) { return entries(k) * rounded_up(n, PANEL); }
static inline i64 depth_of(i64 k) { return even_part(k, DEPTH * TERMS, LANES * TERMS); }

static inline matrix corner(matrix M, i64 i, i64 j)
{
    return (matrix){M.at + i * M.row + j * M.column, M.row, M.column};
}

static inline panels panels_from(panels B, i64 i, i64 j)
{
    return (panels){B.at + i / TERMS * PANEL + j / PANEL * B.panel, B.panel};
}

/* Copy a matrix product's left operand A (m, k) into rows that are PITCH apart. */
static void pack_left(real *to, matrix A, i64 m, i64 k)
{
    if (A.column == 1)
        for (i64 i = 0; i < m; i++)
            for (i64 p = 0; p < k; p += LANES * TERMS)
                *(vector *)(to + i * PITCH + p / TERMS) = entries_along(A.at + i * A.row + p, k - p);
    else
        for (i64 p = 0; p < k; p += LANES * TERMS)
            for (i64 i = 0; i < m; i += LANES) {
                vector square[LANES];
                UNROLLED(n, LANES) {
                    i64 term = smaller(p + n * TERMS, k - 1); /* Stay in bounds; the extras are unused. */
                    square[n] = entries_across(corner(A, i, term).at, m - i, A.column, k - term);
                }
                transpose_square(square);
                UNROLLED(n, LANES) *(vector *)(to + (i + n) * PITCH + p / TERMS) = square[n];
            }
    if (m % 2) /* The innermost loop takes an even number of rows, so add a row of zeros. */
        clear(to + m * PITCH, entries(k));
}

/* Copy a matrix product's right operand B (k, n) into panels of PANEL columns, reading it in memory
 * order. */
static panels pack_right(real *to, matrix B, i64 k, i64 n)
{
    i64 panel = entries(k) * PANEL;
    if (B.column == 1)
        for (i64 top = 0; top < k; top += 8)
            for (i64 j = 0; j < rounded_up(n, LANES); j += LANES)
                for (i64 p = top; p < smaller(k, top + 8); p += TERMS)
                    *(vector *)(to + j / PANEL * panel + p / TERMS * PANEL + j % PANEL) =
                        entries_across(corner(B, p, j).at, n - j, B.row, k - p);
    else
        for (i64 j = 0; j < n; j += LANES)
            for (i64 p = 0; p < k; p += LANES * TERMS) {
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

/* Copy a matrix product's right operand B (k, n) into its packed layout, in parallel. Every thread
 * must call this, and must pass a barrier before it reads the parts that other threads packed. */
static inline panels pack(real *to, matrix B, i64 k, i64 n)
{
    range own = own_part(n, PANEL);
    pack_right(to + own.first * entries(k), corner(B, 0, own.first), k, own.count);
    return (panels){to, entries(k) * PANEL};
}

/* A region of memory to prefetch: `runs` runs of `length` numbers, `stride` apart. */
typedef struct { const real *at; i64 runs, length, stride; } upcoming;

static inline upcoming memory_of(matrix M, i64 m, i64 n)
{
    return M.column == 1 ? (upcoming){M.at, m, n, M.row} : (upcoming){M.at, n, m, M.column};
}

static inline void fetch(upcoming *next, i64 runs)
{
    for (; runs > 0 && next->runs > 0; runs--, next->runs--, next->at += next->stride)
        for (i64 j = 0; j < next->length + LINE - 1; j += LINE)
            __builtin_prefetch(next->at + j, 0, 2);
}

/* Compute one small tile of a matrix product in registers, with m rows, where m is `rows` or `rows`
 * - 1. Each iteration also prefetches a cache line from `ahead`. */
INLINE void tile(const int rows, const int vectors, i64 m, i64 depth, const real *a, const real *b,
                 const real *ahead, real *C, i64 stride, int add)
{
    vector sums[TILE][2];
    UNROLLED(i, rows) UNROLLED(v, vectors) sums[i][v] = (vector){0};
    for (i64 i = 0; i < m; i++) {
        UNROLLED(v, vectors) __builtin_prefetch(C + i * stride + v * LANES, 1);
        __builtin_prefetch(C + i * stride + vectors * LANES - 1, 1);
    }
#ifndef BF16 /* With BF16, unrolling would make GCC run out of registers. */
#pragma GCC unroll 2
#endif
    for (i64 p = 0; p < depth; p++, b += PANEL) {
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

/* Call a version of `tile` that is specialized for this tile's size, so that its sums stay in
 * registers. */
static __attribute__((noinline)) void
multiply_tile(i64 m, i64 n, i64 depth, const real *a, const real *b, const real *ahead, real *C,
              i64 stride, int add)
{
#define SHAPE(rows, vectors) \
    if (rows <= TILE && m <= rows && n <= vectors * LANES) \
        return tile(rows, vectors, m, depth, a, b, ahead, C, stride, add);
#define HEIGHT(rows) SHAPE(rows, 1) SHAPE(rows, 2)
    HEIGHT(2) HEIGHT(4) HEIGHT(6) HEIGHT(8) HEIGHT(10) HEIGHT(12)
}

/* Multiply a single row by four panels (groups of PANEL columns) of B at once. One panel alone
 * would have too few independent sums to keep the CPU busy. */
static inline void multiply_row(i64 depth, const real *a, panels B, real *C, int add)
{
    vector sums[8] = {{0}}, *c = (vector *)C;
    for (i64 p = 0; p < depth; p++, B.at += PANEL)
        UNROLLED(v, 8) sums[v] = multiply_add(sums[v], a + p, ((vector *)(B.at + v / 2 * B.panel))[v % 2]);
    UNROLLED(v, 8) c[v] = add ? c[v] + sums[v] : sums[v];
}

/* Multiply a packed block of the left operand by all of B, while prefetching the next panel and
 * the next block. */
static void multiply_block(i64 m, i64 n, i64 depth, const real *a, panels B, real *C, i64 stride,
                           int add, upcoming next)
{
    for (; m == 1 && n >= 4 * PANEL; n -= 4 * PANEL, B.at += 4 * B.panel, C += 4 * PANEL)
        multiply_row(depth, a, B, C, add);
    i64 height = even_part(m, TILE, 2);
    i64 runs = blocks_of(next.runs, larger(1, blocks_of(m, height) * blocks_of(n, PANEL)));
    for (; n > 0; n -= PANEL, B.at += B.panel, C += PANEL)
        for (i64 i = 0, turn = 0; i < m; i += height, turn++) {
            i64 rows = smaller(height, m - i), width = smaller(PANEL, n);
            /* The first two tiles prefetch the next panel, if there is one. Prefetching unmapped memory
             * would be slow. */
            const real *ahead = turn < 2 && n > PANEL ? B.at + B.panel + turn * depth * LANES : B.at;
            real *c = C + i * stride, edge[TILE * PANEL];
            fetch(&next, runs);
            if (width % LANES == 0) {
                multiply_tile(rows, width, depth, a + i * PITCH, B.at, ahead, c, stride, add);
                continue;
            }
            multiply_tile(rows, width, depth, a + i * PITCH, B.at, ahead, edge, PANEL, SET);
            for (i64 row = 0; row < rows; row++, c += stride) {
                real *sums = edge + row * PANEL;
                for (i64 j = 0; add && j < width; j += LANES)
                    *(vector *)(sums + j) += load(c + j, width - j);
                copy(c, sums, width);
            }
        }
}

/* Compute A (m, k) times a packed B (k, n) on one thread. Store it in C, or add it to C if `add`
 * is set. */
static void multiply(i64 m, i64 n, i64 k, matrix A, panels B, real *C, i64 stride, int add)
{
    real a[BLOCK * PITCH] __attribute__((aligned(64)));
    i64 depth = depth_of(k);
    for (i64 i = 0; i < m && n > 0; i += BLOCK)
        for (i64 p = 0; p == 0 || p < k; p += depth) {
            i64 rows = smaller(BLOCK, m - i), terms = smaller(depth, k - p);
            i64 next_p = p + depth < k ? p + depth : 0, next_i = next_p ? i : i + BLOCK;
            upcoming next = memory_of(corner(A, next_i, next_p), smaller(BLOCK, m - next_i),
                                      next_i < m ? smaller(depth, k - next_p) : 0);
            pack_left(a, corner(A, i, p), rows, terms);
            multiply_block(rows, n, entries(terms), a, panels_from(B, p, 0), C + i * stride, stride,
                           add || p > 0, next);
        }
}

/* Compute A (m, k) times an unpacked B (k, n) on one thread, and store it in C or add it to C. B
 * is packed piece by piece into `room`, which holds DEPTH x CHUNK numbers. */
static void multiply_unpacked(real *room, i64 m, i64 n, i64 k, matrix A, matrix B, real *C,
                              i64 stride, int add)
{
    i64 depth = depth_of(k), width = even_part(n, CHUNK, PANEL);
    for (i64 j = 0; j < n && m > 0; j += width)
        for (i64 p = 0; p == 0 || p < k; p += depth) {
            i64 columns = smaller(width, n - j), terms = smaller(depth, k - p);
            panels piece = pack_right(room, corner(B, p, j), terms, columns);
            multiply(m, columns, terms, corner(A, 0, p), piece, C + j, stride, add || p > 0);
        }
}

typedef struct { range rows, columns; } rectangle;

/* Return the part of an (m, n) result that this thread computes. Nearly square parts are best,
 * because they read the least of the operands. */
static inline rectangle own_rectangle(i64 m, i64 n)
{
    i64 threads = omp_get_num_threads(), thread = omp_get_thread_num(), down = 1;
    for (i64 tried = 2; tried <= threads; tried++)
        if (threads % tried == 0 && m * threads > n * down * tried)
            down = tried;
    return (rectangle){part_of(m, 2, thread % down, down),
                       part_of(n, PANEL, thread / down, threads / down)};
}

static inline i64 room_for_products(void) { return omp_get_max_threads() * DEPTH * CHUNK; }

/* Compute C = A times B in parallel, or add that to C. All threads must call this. Each computes
 * one rectangle of C, and none waits for the others. */
static inline void
product(real *room, i64 m, i64 n, i64 k, matrix A, matrix B, real *C, i64 stride, int add)
{
    rectangle own = own_rectangle(m, n);
    i64 i = own.rows.first, j = own.columns.first;
    multiply_unpacked(room + omp_get_thread_num() * DEPTH * CHUNK, own.rows.count, own.columns.count,
                      k, corner(A, i, 0), corner(B, 0, j), C + i * stride + j, stride, add);
}
