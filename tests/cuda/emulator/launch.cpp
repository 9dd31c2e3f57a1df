// Runs a kernel: one block after another, and in a block each thread up to its next barrier.
#include <algorithm>

#include "emulator.h"

struct Function {
    Module *module;
    string name;
    bool has_barrier;
    Kernel *kernel; // null until the first launch
    size_t most_dynamic = 0;
};

static bool reverse; // read at each launch, so that a test can change it
static const Function *running;
static void **arguments;

// Calls visit(index, its place in the order of the visits) for each index of the shape.
template <class Visit> static void for_each(Dim shape, Visit visit)
{
    size_t place = 0;
    for (unsigned z = 0; z < shape.z; z++)
        for (unsigned y = 0; y < shape.y; y++)
            for (unsigned x = 0; x < shape.x; x++)
                visit(reverse ? Dim{shape.x - 1 - x, shape.y - 1 - y, shape.z - 1 - z}
                              : Dim{x, y, z}, place++);
}

// ---- Fibres: a stack for each thread. swapcontext would make a system call at each turn. ----

extern "C" void switch_stack(void **save, void *load);
asm(R"(.pushsection .text
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi); mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
.popsection)");

struct alignas(16) Fibre {
    void *stack[8200];
    void *top; // null once the thread has ended
};
static Fibre fibres[MAX_THREADS], *current;
static void *scheduler;

static void barrier(int line)
{
    if (running->module->checks_races)
        races::reach_barrier(line, __builtin_return_address(0));
    switch_stack(&current->top, scheduler);
}

static void run_fibre()
{
    running->kernel->run(arguments);
    void *unused;
    current->top = nullptr;
    switch_stack(&unused, scheduler);
}

static void run_with_barriers(Running &state)
{
    size_t left = 0;
    for_each(state.block, [&](Dim, size_t place) {
        void **entry = std::end(fibres[place].stack) - 2; // aligned as after a call
        *entry = reinterpret_cast<void *>(run_fibre);
        fibres[place].top = entry - 6;                    // room for the registers
        left++;
    });
    while (left) {
        races::pass_barrier();
        for_each(state.block, [&](Dim thread, size_t place) {
            if (!(current = &fibres[place])->top)
                return;
            state.thread_index = thread;
            races::begin_turn();
            switch_stack(&scheduler, current->top);
            left -= !current->top;
        });
    }
}

// ---- Launches ----

static void unsupported(const char *what)
{
    _Exit(fail(1, running->name + " uses what is not emulated: " + what));
}

static void run(const Function &function, Dim grid, Dim block, size_t shared)
{
    const size_t FENCE = 256; // bytes after the dynamic shared memory, which must stay unset
    alignas(16) static char dynamic[(1 << 18) + FENCE];
    Kernel &kernel = *function.kernel;
    if (function.name == "loop" && has_fault("loop"))
        return;
    running = &function;
    reverse = is_set("REVERSE");
    Running &state = *kernel.running = {grid, block, {}, {}, dynamic, barrier, unsupported,
                                        races::access};
    races::begin_launch({function.name.c_str(), kernel.shared, {dynamic, dynamic + shared},
                         {(char *)fibres, (char *)std::end(fibres)}, kernel.module});

    std::fill_n(dynamic + shared, FENCE, UNSET);
    for_each(grid, [&](Dim index, size_t) {
        state.block_index = index;
        races::begin_block();
        std::fill(kernel.shared.start, kernel.shared.end, UNSET);
        std::fill_n(dynamic, shared, UNSET);
        if (function.has_barrier || function.module->checks_races)
            return run_with_barriers(state);
        for_each(block, [&](Dim thread, size_t) {
            state.thread_index = thread;
            kernel.run(arguments);
        });
    });
    if (size_t(std::count(dynamic + shared, dynamic + shared + FENCE, char(UNSET))) != FENCE)
        fail(0, function.name + " wrote past its shared memory");
}

API int cuModuleGetFunction(Function **function, Module *module, const char *name)
{
    NEEDS_CONTEXT;
    if (!module->most_threads.count(name))
        return NOT_FOUND;
    *function = new Function{module, name, module->source.find("__syncthreads") != string::npos};
    return OK;
}

API int cuFuncSetAttribute(Function *function, int attribute, int value)
{
    NEEDS_CONTEXT;
    if (attribute != 8 || size_t(value) > most_shared())
        return fail(INVALID_VALUE, "a kernel asked for more shared memory than the card has");
    function->most_dynamic = value;
    return OK;
}

API int cuLaunchKernel(Function *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                       unsigned by, unsigned bz, unsigned shared, Stream stream, char **pointers)
{
    NEEDS_CONTEXT;
    Kernel *&kernel = function->kernel;
    if (function->name == "softmax" && has_fault("launch"))
        return NOT_SUPPORTED;
    if (!kernel && !(kernel = build(*function->module, function->name)))
        return INVALID_IMAGE;
    if (!pointers && kernel->sizes[0])
        return fail(INVALID_VALUE, "only arguments in kernelParams are emulated");

    double threads = double(bx) * by * bz;
    size_t all_shared = kernel->shared.end - kernel->shared.start + shared;
    bool grid_ok = gx && gy && gz && gx <= MAX_GRID_X && gy <= MAX_GRID_YZ && gz <= MAX_GRID_YZ;
    bool block_ok = threads > 0 && threads <= MAX_THREADS && bz <= MAX_BLOCK_Z;
    counts.most_shared = std::max(counts.most_shared, all_shared);
    if (!grid_ok || !block_ok || all_shared > std::max<size_t>(MAX_SHARED, function->most_dynamic)) {
        char shape[128];
        sprintf(shape, ": grid %u,%u,%u, block %u,%u,%u, %zu shared bytes",
                gx, gy, gz, bx, by, bz, all_shared);
        return fail(INVALID_VALUE, "bad launch of " + function->name + shape);
    }
    if (threads > function->module->most_threads[function->name])
        return fail(LAUNCH_OUT_OF_RESOURCES,
                    function->name + " has more threads than its registers or launch bounds allow");

    // A graph keeps the arguments' values, not their addresses.
    std::vector<string> values;
    for (size_t i = 0; kernel->sizes[i]; i++)
        values.emplace_back(pointers[i], kernel->sizes[i]);
    return enqueue(stream, counts.launches, [=]() mutable {
        std::vector<void *> addresses;
        for (string &value : values)
            addresses.push_back(value.data());
        arguments = addresses.data();
        run(*function, {gx, gy, gz}, {bx, by, bz}, shared);
    });
}
