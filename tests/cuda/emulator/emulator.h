// One library that stands in for libcuda, libnvrtc and libcublas, and computes on the CPU.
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

#define API extern "C" __attribute__((visibility("default")))

using std::string;
using std::to_string;
using Stream = void *;
using Work = std::function<void()>;

enum {
    OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_PTX = 218, ILLEGAL_STATE = 401,
    NOT_SUPPORTED = 801, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901,
    CAPTURE_IMPLICIT = 906,
};
enum { MAX_THREADS = 1024, MAX_BLOCK_Z = 64, MAX_GRID_X = 2147483647, MAX_GRID_YZ = 65535 };
enum { MAX_SHARED = 49152, UNSET = 0xFF }; // UNSET bytes make a NaN of any width

struct Counts {
    size_t launches, cublas, to_device, to_host, on_device, memsets, syncs, graph_launches;
    size_t captures, live_graphs, event_waits, memory_queries, most_shared;
    size_t allocations, bytes, peak_bytes;
};
inline Counts counts;

// The environment's EMULATOR_<name>.
inline string setting(const string &name, const char *otherwise = "")
{
    const char *value = getenv(("EMULATOR_" + name).c_str());
    return value && *value ? value : otherwise;
}

// EMULATOR_FAULT breaks one thing on purpose: "capture", "first-capture", "graphs" (their replay),
// "loop" (that kernel), "launch" (which is refused), "cublas" or "tensor-cores". With "idle" no work
// is done at all, which leaves the host's time. With "busy", the first of two cards is in use.
inline bool has_fault(const char *name) { return setting("FAULT") == name; }

// device.cpp
int capability();
size_t most_shared();                          // bytes, for a kernel that asks
bool is_pinned(const void *start);
int fail(int error, const string &why);        // logs a FAIL line and returns the error
bool on_device(const void *start, size_t size); // whether one allocation holds it all

// streams.cpp: each returns an error if a capture forbids the call.
int enqueue(Stream stream, size_t &count, Work work); // does the work now, or captures it
int synchronize(Stream stream);
int outside_capture(const char *call);
bool is_capturing(Stream stream);
void when_waited_for(Work work); // by a sync, or by the event that is recorded next

// compiler.cpp: null if g++ fails.
Kernel *build(const string &file, const string &name);
