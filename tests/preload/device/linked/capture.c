/* Graph capture: nothing that the library does may break one, or end up in one. */
#include "tests/preload/device/linked/support.h"

static void begin_capture(CUstream stream, CUstreamCaptureMode mode)
{
    ok(cuStreamBeginCapture(stream, mode));
}

/* Ends the capture, which must have held, and runs its graph. Returns its number of nodes. */
static size_t end_and_launch(CUstream stream)
{
    CUgraph graph;
    CUgraphExec executable;
    size_t nodes;

    ok(cuStreamEndCapture(stream, &graph));
    ok(cuGraphGetNodes(graph, NULL, &nodes));
    ok(cuGraphInstantiate(&executable, graph, 0));
    ok(cuGraphLaunch(executable, stream));
    ok(cuStreamSynchronize(stream));
    return nodes;
}

TEST(async_allocations_in_a_capture_become_graph_nodes)
{
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr result = new_block(SMALL);

    ok(cuMemFreeAsync(new_async_block(SMALL, stream), stream));
    begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUdeviceptr block = new_async_block(SMALL, stream);
    stamp(block, SMALL, 4, stream);
    ok(cuMemcpyDtoDAsync(result, block, SMALL, stream));
    ok(cuMemFreeAsync(block, stream));
    expect_that(end_and_launch(stream), ==, 5);
    expect_stamp(result, SMALL, 4);
}
