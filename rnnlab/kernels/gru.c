/* GRUCell.step and SimpleGRUCell.step of gru_theano.py, and their gradients. */

enum { CANDIDATE = GATES - 1 }; /* h comes after z and, where there is one, r */

static void step_forward(const step *t)
{
    long H = t->H;
    for (int k = 0; k < CANDIDATE; k++)
        add_recurrence(t, k, t->s);
    for (long row = 0; row < t->rows; row++) {
        real *z = t->a + row * GATES * H, *r = z + H, *s = t->s + row * H, *rs = t->kept + row * H;
        apply_sigmoid(z, CANDIDATE * H, t->variant);
        if (RESET)
            EACH(j, H) rs[j] = r[j] * s[j];
    }
    add_recurrence(t, CANDIDATE, RESET ? t->kept : t->s);
    for (long row = 0; row < t->rows; row++) {
        real *z = t->a + row * GATES * H, *h = z + CANDIDATE * H;
        real *s = t->s + row * H, *s_next = t->s_next + row * H;
        EACH(j, H) {
            h[j] = tanh_real(h[j]);
            s_next[j] = (1 - z[j]) * h[j] + z[j] * s[j];
        }
    }
}

static void step_back(const step *t)
{
    long H = t->H;
    int smooth = t->variant;
    for (long row = 0; row < t->rows; row++) {
        const real *z = t->a + row * GATES * H, *h = z + CANDIDATE * H;
        const real *s = t->s + row * H, *ds_next = t->ds_next + row * H;
        real *da = t->da + row * GATES * H;
        EACH(j, H) {
            da[j] = ds_next[j] * (s[j] - h[j]) * slope(z[j], smooth);
            da[CANDIDATE * H + j] = ds_next[j] * (1 - z[j]) * (1 - h[j] * h[j]);
        }
    }
    undo_recurrence(t, CANDIDATE, t->ds, SET); /* so far, the gradient of r s */
    for (long row = 0; row < t->rows; row++) {
        const real *z = t->a + row * GATES * H, *r = z + H;
        const real *s = t->s + row * H, *ds_next = t->ds_next + row * H;
        real *da = t->da + row * GATES * H, *ds = t->ds + row * H;
        if (RESET)
            EACH(j, H) {
                da[H + j] = ds[j] * s[j] * slope(r[j], smooth);
                ds[j] *= r[j];
            }
        EACH(j, H) ds[j] += ds_next[j] * z[j];
    }
    for (int k = 0; k < CANDIDATE; k++)
        undo_recurrence(t, k, t->ds, ADD);
}
