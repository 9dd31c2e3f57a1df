// Stand-ins for NVIDIA's driver, NVRTC and cuBLAS, which compute on the CPU.
// Each function declares only the leading arguments that it uses, as x86-64 allows.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kernel.h"

#define API extern "C"

// A driver call opens with one of these, and so returns the error of a call that is not allowed.
#define RETURN_IF_ERROR(call) if (int error = (call)) return error
#define NEEDS_INIT RETURN_IF_ERROR(check_initialized(__func__))
#define NEEDS_CONTEXT RETURN_IF_ERROR(check_context(__func__))

using std::string;
using std::to_string;
using Stream = void *;
using Work = std::function<void()>;

enum {
    OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, DEVICE_UNAVAILABLE = 46,
    NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_IMAGE = 200, INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209, ILLEGAL_STATE = 401, NOT_FOUND = 500, LAUNCH_OUT_OF_RESOURCES = 701,
    NOT_SUPPORTED = 801, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901,
    CAPTURE_IMPLICIT = 906,
};
enum { MAX_THREADS = 1024, MAX_BLOCK_Z = 64, MAX_GRID_X = 2147483647, MAX_GRID_YZ = 65535 };
enum { MAX_SHARED = 49152, UNSET = 0xFF }; // UNSET bytes make a NaN of any width

// The stand-in for NVRTC appends this to each real cubin, followed by NVRTC's generation, the
// architecture, a newline and the source. A real driver would ignore it.
const char SOURCE_MARK[] = "EMULATOR SOURCE ";

struct Counts {
    size_t launches, cublas, to_device, to_host, on_device, memsets, syncs, graph_launches;
    size_t captures, live_graphs, event_waits, memory_queries, most_shared;
    size_t allocations, bytes, peak_bytes;
};

struct Module {
    string source;
    int architecture;
    std::map<string, int> most_threads; // in a block, for each kernel by its name
    bool checks_races;
    void *library = nullptr; // g++ builds it at the first launch, since many are never launched
};

// The memory that a launch may use, besides the device's.
struct Launch {
    const char *name;
    Range static_shared, dynamic_shared, stacks, module;
};

namespace emulator {

// The environment's EMULATOR_<name>.
inline string setting(const string &name, const char *otherwise = "")
{
    const char *value = getenv(("EMULATOR_" + name).c_str());
    return value && *value ? value : otherwise;
}
inline bool is_set(const string &name) { return setting(name, "0") != "0"; }

// EMULATOR_FAULT breaks one thing on purpose: "capture", "first-capture", "graphs" (their replay),
// "loop" (that kernel), "launch" (which is refused), "cublas" or "tensor-cores". With "idle" no work
// is done at all, which leaves the host's time. With "busy", the first of two cards is in use.
// With "no-device", the driver finds no card.
inline bool has_fault(const char *name) { return setting("FAULT") == name; }

// context.cpp
int fail(int error, const string &why); // logs a FAIL line, which fails the run; returns the error
int check_initialized(const char *call);
int check_context(const char *call);
int driver_version();
int card_in_use();

// device.cpp
extern Counts counts;
void write_counts_at_exit();
int capability();
size_t most_shared();                           // bytes, for a kernel that asks
bool is_pinned(const void *start);
bool on_device(const void *start, size_t size); // whether one allocation holds it all

// streams.cpp: each returns an error if a capture forbids the call.
int enqueue(Stream stream, size_t &count, Work work); // does the work now, or captures it
int outside_capture(const char *call);
bool is_capturing(Stream stream);
void when_waited_for(Work work); // by a sync, or by the event that is recorded next
void wait_for_all();

// modules.cpp
size_t elf_size(const char *image);
string hash_of(const string &text);
bool read_file(const string &path, string &text);
void write_file(const string &path, const string &text); // atomically
Kernel *build(Module &module, const string &name);       // null if g++ fails

namespace races {
void begin_launch(const Launch &launch);
void begin_block();
void pass_barrier(); // a block's start counts as one
void begin_turn();   // one thread's, which lasts until its next barrier
void reach_barrier(int line, const void *instruction);
void access(const void *start, size_t size, size_t alignment, bool is_write, const void *instruction);
} // namespace races

} // namespace emulator
using namespace emulator;
