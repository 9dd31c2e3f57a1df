// Streams, which do their work at once, and the capture of one stream at a time into a graph.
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

int outside_capture(const char *call)
{
    return capture.stream && !capture.relaxed ? refuse(CAPTURE_UNSUPPORTED, call) : OK;
}

int enqueue(Stream stream, size_t &count, Work work)
{
    if (capture.stream && !stream)
        return refuse(CAPTURE_IMPLICIT, "work on the default stream");
    if (!capture.stream || stream != capture.stream) {
        count++;
        work();
        return OK;
    }
    capture.graph.push_back(work);
    return capture.broken ? CAPTURE_INVALIDATED : OK;
}

int synchronize(Stream stream)
{
    if (capture.stream && (!stream || stream == capture.stream))
        return refuse(stream ? CAPTURE_UNSUPPORTED : CAPTURE_IMPLICIT, "a sync");
    counts.syncs++;
    return OK;
}

API int cuStreamCreate(char **stream) { *stream = new char; return OK; }
API int cuStreamDestroy_v2(char *stream) { delete stream; return OK; }
API int cuStreamSynchronize(Stream stream) { return synchronize(stream); }
API int cuCtxSynchronize() { return synchronize(capture.stream); }

// Work is done in the order of the calls, so events have nothing to do. Capturing them is
// not emulated; Theano's default, gpuarray.single_stream, records none.
static int event(Stream stream)
{
    return stream && stream == capture.stream ? refuse(NOT_SUPPORTED, "an event") : OK;
}

API int cuEventCreate(void **handle) { *handle = &capture; return OK; }
API int cuEventDestroy_v2() { return OK; }
API int cuEventRecord(void *, Stream stream) { return event(stream); }
API int cuStreamWaitEvent(Stream stream) { return event(stream); }
API int cuEventSynchronize() { return synchronize(capture.stream); }

// ---- Graphs ----

API int cuStreamBeginCapture_v2(Stream stream, int mode)
{
    if (!stream || capture.stream)
        return fail(stream ? ILLEGAL_STATE : CAPTURE_UNSUPPORTED, "this capture cannot begin");
    capture = {stream, mode == 2};
    return OK;
}

API int cuStreamEndCapture(Stream stream, Graph **graph)
{
    if (!stream || stream != capture.stream)
        return fail(ILLEGAL_STATE, "this stream is not being captured");
    *graph = capture.broken || has_fault("capture") ? nullptr : new Graph(capture.graph);
    capture = {};
    return *graph ? OK : CAPTURE_INVALIDATED;
}

API int cuGraphInstantiateWithFlags(Graph **executable, const Graph *graph)
{
    if (!graph)
        return fail(INVALID_VALUE, "there is no graph to instantiate");
    *executable = new Graph(*graph);
    return OK;
}

API int cuGraphLaunch(const Graph *executable, Stream stream)
{
    if (!executable)
        return fail(INVALID_VALUE, "there is no graph to launch");
    if (stream && stream == capture.stream)
        return refuse(CAPTURE_UNSUPPORTED, "cuGraphLaunch");
    return enqueue(stream, counts.graph_launches, [=] {
        for (size_t n = has_fault("graphs") ? 3 : 0; n < executable->size(); n++)
            (*executable)[n]();
    });
}

API int cuGraphDestroy(Graph *graph) { delete graph; return OK; }
API int cuGraphExecDestroy(Graph *executable) { delete executable; return OK; }
