/* Temporary memory. Each kernel has its own copy of this file, and so its own buffer. */

/* Return a temporary buffer of `count` numbers, or NULL if memory runs out. The buffer is reused
 * by later calls, unless it is large and a call needs only a small part of it. Python's global
 * interpreter lock ensures that only one call uses it at a time. */
static inline real *scratch(i64 count)
{
    enum { PAGE = 4096 };
    static void *block;
    static real *memory; /* the first page-aligned address in `block` */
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

/* Return the next `count` numbers of a buffer, and advance the pointer `room` past them. */
static inline real *take(real **room, i64 count)
{
    *room += count;
    return *room - count;
}
