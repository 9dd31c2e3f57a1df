// Streams, which do their work at once, and the capture of one stream at a time into a graph.
#include <deque>

#include "emulator.h"

using Graph = std::vector<Work>;

static struct {
    Stream stream; // null when nothing is being captured
    bool relaxed, broken;
    Graph graph;
} capture;

// A forbidden call also spoils the capture.
static int refuse(int error, const string &call)
{
    capture.broken = true;
    return fail(error, call + " during a stream capture");
}

int emulator::outside_capture(const char *call)
{
    return capture.stream && !capture.relaxed ? refuse(CAPTURE_UNSUPPORTED, call) : OK;
}

bool emulator::is_capturing(Stream stream) { return stream && stream == capture.stream; }

static std::deque<Work> unfinished;
static size_t finished;

void emulator::when_waited_for(Work work) { unfinished.push_back(work); }

static void finish(size_t until)
{
    for (; finished < until; finished++, unfinished.pop_front())
        unfinished.front()();
}

void emulator::wait_for_all() { finish(finished + unfinished.size()); }

int emulator::enqueue(Stream stream, size_t &count, Work work)
{
    if (capture.stream && !stream)
        return refuse(CAPTURE_IMPLICIT, "work on the default stream");
    if (!capture.stream || stream != capture.stream) {
        static const bool is_idle = has_fault("idle");
        count++;
        if (!is_idle)
            work();
        return OK;
    }
    capture.graph.push_back(work);
    return capture.broken ? CAPTURE_INVALIDATED : OK;
}

static int synchronize(Stream stream)
{
    if (capture.stream && (!stream || stream == capture.stream))
        return refuse(stream ? CAPTURE_UNSUPPORTED : CAPTURE_IMPLICIT, "a sync");
    counts.syncs++;
    wait_for_all();
    return OK;
}

API int cuStreamCreate(char **stream) { NEEDS_CONTEXT; *stream = new char; return OK; }
API int cuStreamDestroy_v2(char *stream) { NEEDS_CONTEXT; delete stream; return OK; }
API int cuStreamSynchronize(Stream stream) { NEEDS_CONTEXT; return synchronize(stream); }
API int cuCtxSynchronize() { NEEDS_CONTEXT; return synchronize(capture.stream); }

// Work is done in the order of the calls, so an event only marks the copies before it.
// Capturing one is not emulated.
static int event(Stream stream)
{
    return stream && stream == capture.stream ? refuse(NOT_SUPPORTED, "an event") : OK;
}

API int cuEventCreate(size_t **mark) { NEEDS_CONTEXT; *mark = new size_t(0); return OK; }
API int cuEventDestroy_v2(size_t *mark) { NEEDS_CONTEXT; delete mark; return OK; }

API int cuEventRecord(size_t *mark, Stream stream)
{
    NEEDS_CONTEXT;
    *mark = finished + unfinished.size();
    return event(stream);
}

API int cuEventSynchronize(size_t *mark)
{
    NEEDS_CONTEXT;
    counts.event_waits++;
    finish(*mark);
    return outside_capture("cuEventSynchronize");
}

// ---- Graphs ----

API int cuStreamBeginCapture_v2(Stream stream, int mode)
{
    NEEDS_CONTEXT;
    if (!stream || capture.stream)
        return fail(stream ? ILLEGAL_STATE : CAPTURE_UNSUPPORTED, "this capture cannot begin");
    capture = {stream, mode == 2};
    counts.captures++;
    return OK;
}

API int cuStreamEndCapture(Stream stream, Graph **graph)
{
    NEEDS_CONTEXT;
    if (!stream || stream != capture.stream)
        return fail(ILLEGAL_STATE, "this stream is not being captured");
    bool fails = has_fault("capture") || (has_fault("first-capture") && counts.captures == 1);
    *graph = capture.broken || fails ? nullptr : new Graph(capture.graph);
    capture = {};
    return *graph ? OK : CAPTURE_INVALIDATED;
}

API int cuGraphInstantiateWithFlags(Graph **executable, const Graph *graph)
{
    NEEDS_CONTEXT;
    if (!graph)
        return fail(INVALID_VALUE, "there is no graph to instantiate");
    *executable = new Graph(*graph);
    counts.live_graphs++;
    return OK;
}

API int cuGraphLaunch(const Graph *executable, Stream stream)
{
    NEEDS_CONTEXT;
    if (!executable)
        return fail(INVALID_VALUE, "there is no graph to launch");
    if (stream && stream == capture.stream)
        return refuse(CAPTURE_UNSUPPORTED, "cuGraphLaunch");
    return enqueue(stream, counts.graph_launches, [=] {
        for (size_t n = 0; n < executable->size() / (has_fault("graphs") ? 2 : 1); n++)
            (*executable)[n]();
    });
}

API int cuGraphDestroy(Graph *graph) { NEEDS_CONTEXT; delete graph; return OK; }

API int cuGraphExecDestroy(Graph *executable)
{
    NEEDS_CONTEXT;
    delete executable;
    counts.live_graphs--;
    return OK;
}
