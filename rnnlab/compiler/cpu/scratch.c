/* Temporary memory. Each kernel has its own copy of this file, and so its own block. */

/* Working memory that lasts from call to call, but for a large block of which a call needs little.
 * Python's lock lets in one call at a time. */
static inline real *scratch(i64 count)
{
    enum { PAGE = 4096 };
    static void *block;
    static real *memory; /* from its first whole page on */
    static i64 capacity;
    if (count > capacity || !memory || (capacity > 1 << 24 && count < capacity / 4)) {
        free(block);
        capacity = count + count / 4 + 16;
        block = malloc(capacity * sizeof(real) + PAGE);
        memory = (real *)(((uintptr_t)block + PAGE - 1) / PAGE * PAGE);
#ifdef MADV_HUGEPAGE
        if (memory)
            madvise(memory, capacity * sizeof(real), MADV_HUGEPAGE);
#endif
    }
    return memory;
}

/* The next part of that memory. */
static inline real *take(real **room, i64 count)
{
    *room += count;
    return *room - count;
}
