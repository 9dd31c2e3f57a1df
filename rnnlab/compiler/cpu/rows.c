/* The template for a kernel that processes each row independently. emitter.py fills in the names
 * that start with a dollar sign. */
static int rows($arguments)
{
    $constants
#pragma omp parallel if (T * B * W > 8192)
    {
        unsigned mode = flush_denormals();
#pragma omp for schedule(static) nowait
        for (i64 part = 0; part < parts; part++) {
            $part
        }
        restore_denormals(mode);
    }
    return DONE;
}
