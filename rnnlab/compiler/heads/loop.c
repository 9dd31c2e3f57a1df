/* The template that runs one head of a multi-head recurrent step, for one sentence, through all the
 * time steps. calls.py fills in each name that has a dollar sign, and each device defines DEVICE,
 * EACH_ELEMENT, BARRIER, PREFETCH and reduce_vector.
 *
 * The forward pass keeps the state only at the start of each of CHECKPOINTS chunks of time. The
 * backward pass takes the chunks in reverse. It first recomputes a chunk's states into
 * `history`. */
enum { HEADS = $heads, STATE_SIZE = $state_size, WORK_SIZE = $work_size };
enum { CHECKPOINTS = $checkpoints, IS_BACKWARD = $is_backward };

DEVICE int64_t chunk_length(int64_t T) { return (T + CHECKPOINTS - 1) / CHECKPOINTS; }

DEVICE void copy_state(real *to, const real *from)
{
    EACH_ELEMENT(j, STATE_SIZE) to[j] = from[j];
    BARRIER;
}

/* `work` has room for WORK_SIZE numbers, and `history` for chunk_length(T) states. */
DEVICE void run_head(int64_t b, int h, real *work, real *history, $parameters)
{
    real *state = work, *vectors = work + (1 + IS_BACKWARD) * STATE_SIZE;
    const int64_t chunk = chunk_length(T);
    EACH_ELEMENT(j, (1 + IS_BACKWARD) * STATE_SIZE) work[j] = 0;
    BARRIER;
#define CHECKPOINT(t) (checkpoints + (((t) / chunk * B + b) * HEADS + h) * STATE_SIZE)
#if !$is_backward
    $load_start
    for (int64_t t = 0; t < T; t++) {
        const int64_t row = t * B + b, next_row = t + 1 < T ? row + B : row;
        $prefetch
        if (t % chunk == 0)
            copy_state(CHECKPOINT(t), state);
        if (mask[row] != 0) /* on padding, the states pass through unchanged */
            $advance
        $store_traces
    }
    $store_final
#else
    real *dstate = work + STATE_SIZE;
    $load_dfinal
    for (int64_t first = T ? (T - 1) / chunk * chunk : -1; first >= 0; first -= chunk) {
        const int64_t last = first + chunk < T ? first + chunk - 1 : T - 1;
        copy_state(state, CHECKPOINT(first));
        for (int64_t t = first; t < last; t++) {
            const int64_t row = t * B + b, next_row = row + B;
            $prefetch
            copy_state(history + (t - first) * STATE_SIZE, state);
            if (mask[row] != 0)
                $advance
        }
        for (int64_t t = last; t >= first; t--) {
            const int64_t row = t * B + b, next_row = t ? row - B : row;
            $prefetch_gradients
            $add_dtraces
            if (t < last)
                copy_state(state, history + (t - first) * STATE_SIZE);
            if (mask[row] != 0)
                $differentiate
        }
    }
    $store_dstart
#endif
}
