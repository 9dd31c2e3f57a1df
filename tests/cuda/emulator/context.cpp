// Starting the driver, looking up its functions, and who may call it: only the process that loaded
// it, after cuInit, and for most calls only a thread that has a current context.
#include <dlfcn.h>
#include <unistd.h>

#include "emulator.h"

int emulator::fail(int error, const string &why)
{
    FILE *log = fopen(setting("LOG").c_str(), "a");
    fprintf(log ? log : stderr, "FAIL %s\n", why.c_str());
    if (log)
        fclose(log);
    return error;
}

int emulator::driver_version() { return atoi(setting("DRIVER", "13000").c_str()); }
int emulator::card_in_use() { return has_fault("busy"); }

static const pid_t loaded_by = getpid();
static bool is_initialized;
static char primary_context;

// Plain data, so that it is still there for the calls that a program makes as it exits.
enum { MAX_CONTEXTS = 64 };
static thread_local void *context_stack[MAX_CONTEXTS];
static thread_local int context_count;

static int check_not_forked(const char *call)
{
    return getpid() == loaded_by ? OK : fail(NOT_INITIALIZED, string(call) + " in a forked child");
}

int emulator::check_initialized(const char *call)
{
    RETURN_IF_ERROR(check_not_forked(call));
    return is_initialized ? OK : fail(NOT_INITIALIZED, string(call) + " before cuInit");
}

int emulator::check_context(const char *call)
{
    RETURN_IF_ERROR(check_initialized(call));
    return context_count ? OK : fail(INVALID_CONTEXT, string(call) + " with no current context");
}

API int cuInit()
{
    RETURN_IF_ERROR(check_not_forked(__func__));
    is_initialized = !has_fault("no-device");
    return is_initialized ? OK : NO_DEVICE;
}

API int cuDriverGetVersion(int *version)
{
    RETURN_IF_ERROR(check_not_forked(__func__));
    *version = driver_version();
    return OK;
}

// ---- Contexts ----

API int cuDevicePrimaryCtxRetain(void **context, int card)
{
    NEEDS_INIT;
    if (card != card_in_use())
        return DEVICE_UNAVAILABLE;
    write_counts_at_exit(); // so a process that only asks for a version writes none
    *context = &primary_context;
    return OK;
}

API int cuDevicePrimaryCtxRelease_v2() { NEEDS_INIT; return OK; }

API int cuCtxPushCurrent_v2(void *context)
{
    NEEDS_INIT;
    if (context != &primary_context)
        return fail(INVALID_CONTEXT, "what was made current is not a context");
    if (context_count == MAX_CONTEXTS)
        return fail(INVALID_VALUE, "contexts are pushed and never popped");
    context_stack[context_count++] = context;
    return OK;
}

API int cuCtxPopCurrent_v2(void **context)
{
    NEEDS_CONTEXT;
    context_count--;
    if (context)
        *context = context_stack[context_count];
    return OK;
}

// Replaces the top of the stack. A null context only removes it.
API int cuCtxSetCurrent(void *context)
{
    NEEDS_INIT;
    context_count -= context_count > 0;
    return context ? cuCtxPushCurrent_v2(context) : OK;
}

API int cuCtxGetCurrent(void **context)
{
    NEEDS_INIT;
    *context = context_count ? context_stack[context_count - 1] : nullptr;
    return OK;
}

API int cuCtxGetDevice(int *card) { NEEDS_CONTEXT; *card = card_in_use(); return OK; }

// ---- Look-ups ----

// As NVIDIA documents: a version newer than the driver's is an error, and an unknown name gives
// null. So cuda.bindings names any function that is called and is not emulated.
API int cuGetProcAddress_v2(const char *name, void **function, int version, size_t, int *status)
{
    static void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *function = nullptr;
    if (version > driver_version())
        return INVALID_VALUE;
    *function = dlsym(self, (string(name) + "_v2").c_str());
    if (!*function)
        *function = dlsym(self, name);
    if (status)
        *status = !*function;
    return OK;
}

// The real NVRTC asks for the driver's private tables, for a cache, and does without them.
API int cuGetExportTable(const void **table) { *table = nullptr; return NOT_SUPPORTED; }

API int cuGetErrorName(int error, const char **name)
{
#define NAMED(code) case code: *name = "CUDA_ERROR_" #code; return OK;
#define NAMED_STREAM(code) case code: *name = "CUDA_ERROR_STREAM_" #code; return OK;
    switch (error) {
        case OK: *name = "CUDA_SUCCESS"; return OK;
        NAMED(INVALID_VALUE) NAMED(OUT_OF_MEMORY) NAMED(NOT_INITIALIZED) NAMED(DEVICE_UNAVAILABLE)
        NAMED(NO_DEVICE) NAMED(INVALID_DEVICE) NAMED(INVALID_IMAGE) NAMED(INVALID_CONTEXT)
        NAMED(NO_BINARY_FOR_GPU) NAMED(ILLEGAL_STATE) NAMED(NOT_FOUND) NAMED(NOT_SUPPORTED)
        NAMED(LAUNCH_OUT_OF_RESOURCES) NAMED_STREAM(CAPTURE_UNSUPPORTED)
        NAMED_STREAM(CAPTURE_INVALIDATED) NAMED_STREAM(CAPTURE_IMPLICIT)
    }
    *name = nullptr;
    return INVALID_VALUE;
}

API int cuGetErrorString(int error, const char **text)
{
    *text = error == OUT_OF_MEMORY ? "out of memory" : "see the FAIL lines";
    return OK;
}
