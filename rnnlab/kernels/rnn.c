/* RNNCell.step of rnn_theano.py, and its gradient. */

static void step_forward(const step *t)
{
    real *a = t->a, *s_next = t->s_next;
    add_recurrence(t, 0, t->s);
    if (t->variant)
        EACH(j, t->rows * t->H) s_next[j] = a[j] < 0 ? 0 : a[j];
    else
        EACH(j, t->rows * t->H) s_next[j] = tanh_real(a[j]);
}

static void step_back(const step *t)
{
    real *da = t->da, *s_next = t->s_next, *ds_next = t->ds_next;
    if (t->variant)
        EACH(j, t->rows * t->H) da[j] = s_next[j] > 0 ? ds_next[j] : 0;
    else
        EACH(j, t->rows * t->H) da[j] = ds_next[j] * (1 - s_next[j] * s_next[j]);
    undo_recurrence(t, 0, t->ds, SET);
}
