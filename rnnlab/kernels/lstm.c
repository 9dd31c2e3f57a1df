/* LSTMCell.step and PeepholeCell.step of lstm_theano.py, and their gradients. */

static void step_forward(const step *t)
{
    long H = t->H;
    for (int k = 0; k < GATES; k++)
        add_recurrence(t, k, t->s);
    for (long row = 0; row < t->rows; row++) {
        real *a = t->a + row * GATES * H, *i = a, *f = a + H, *o = a + 2 * H, *g = a + 3 * H;
        real *cell = t->cell + row * H, *cell_next = t->cell_next + row * H;
        real *s_next = t->s_next + row * H, *tanh_cell = t->kept + row * H;
        for (int k = 0; k < PEEPHOLES; k++)
            EACH(j, H) a[k * H + j] += t->P[k * H + j] * cell[j];
        apply_sigmoid(a, 3 * H, t->variant);
        EACH(j, H) g[j] = tanh_real(g[j]);
        EACH(j, H) {
            cell_next[j] = f[j] * cell[j] + i[j] * g[j];
            tanh_cell[j] = tanh_real(cell_next[j]);
            s_next[j] = o[j] * tanh_cell[j];
        }
    }
}

static void step_back(const step *t)
{
    long H = t->H;
    int smooth = t->variant;
    for (long row = 0; row < t->rows; row++) {
        const real *i = t->a + row * GATES * H, *f = i + H, *o = f + H, *g = o + H;
        const real *cell = t->cell + row * H, *tanh_cell = t->kept + row * H;
        const real *ds_next = t->ds_next + row * H, *dcell_next = t->dcell_next + row * H;
        real *da = t->da + row * GATES * H, *dcell = t->dcell + row * H;
        EACH(j, H) {
            real dc = dcell_next[j] + ds_next[j] * o[j] * (1 - tanh_cell[j] * tanh_cell[j]);
            da[j] = dc * g[j] * slope(i[j], smooth);
            da[H + j] = dc * cell[j] * slope(f[j], smooth);
            da[2 * H + j] = ds_next[j] * tanh_cell[j] * slope(o[j], smooth);
            da[3 * H + j] = dc * i[j] * (1 - g[j] * g[j]);
            dcell[j] = dc * f[j];
        }
        for (int k = 0; k < PEEPHOLES; k++)
            EACH(j, H) dcell[j] += t->P[k * H + j] * da[k * H + j];
    }
    for (int k = 0; k < GATES; k++)
        undo_recurrence(t, k, t->ds, k > 0);
}
