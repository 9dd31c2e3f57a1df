/* What a cell's file is given: one time step of some rows of the batch. */

typedef struct {
    long rows, H;
    int variant;              /* the smooth sigmoid in a gated cell, ReLU in the plain one */
    const panels *W;          /* one for each gate; transposed on the way forward */
    const real *P;            /* (3, H), the peepholes */
    real *a;                  /* (rows, GATES, H): U x + b on entry, then the gates' values */
    real *s, *cell;           /* (rows, H), like all below but da */
    real *s_next, *cell_next;
    real *kept;               /* one more value that the way back needs */
    real *ds_next, *dcell_next;
    real *da, *ds, *dcell;    /* what the way back must set */
} step;

/* a[k] += W[k] v */
static inline void add_recurrence(const step *t, int k, const real *v)
{
    long H = t->H;
    multiply(t->rows, H, H, rows_of(v, H), t->W[k], t->a + k * H, GATES * H, ADD);
}

/* Send da[k] back through W[k] to dv. */
static inline void undo_recurrence(const step *t, int k, real *dv, int add)
{
    long H = t->H;
    multiply(t->rows, H, H, rows_of(t->da + k * H, GATES * H), t->W[k], dv, H, add);
}

static inline void apply_sigmoid(real *a, long n, int smooth)
{
    if (smooth)
        EACH(j, n) a[j] = 1 / (1 + exp_real(-a[j]));
    else
        EACH(j, n) {
            real line = (real)0.2 * a[j] + (real)0.5;
            line = line < 0 ? 0 : line;
            a[j] = line > 1 ? 1 : line;
        }
}

/* The sigmoid's slope where its value is y. */
static inline real slope(real y, int smooth)
{
    real parabola = y * (1 - y), step = parabola > 0 ? (real)0.2 : 0;
    return smooth ? parabola : step;
}
