/* Kernels, which do nothing. */
#include "tests/sim/support.h"

static CUfunction load(CUmodule *module)
{
    CUfunction function;

    use_device(0);
    ok(cuModuleLoadData(module, "any image"));
    ok(cuModuleGetFunction(&function, *module, "any name"));
    return function;
}

static CUresult launch(CUfunction function, unsigned grid, unsigned block, CUstream stream)
{
    return cuLaunchKernel(function, grid, 1, 1, block, 1, 1, 0, stream, NULL, NULL);
}

TEST(a_launch_is_queued_or_captured)
{
    CUmodule module;
    CUfunction function = load(&module);
    CUstream stream = new_stream();
    CUgraph graph;
    CUgraphNode node;
    CUgraphNodeType type;
    size_t count = 1;

    ok(launch(function, 1, 32, stream));
    refused(cuStreamQuery(stream), NOT_READY);
    ok(cuStreamSynchronize(stream));

    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ok(cuLaunchKernelEx(&(CUlaunchConfig){1, 1, 1, 32, 1, 1, 0, stream, NULL, 0}, function, NULL,
                        NULL));
    ok(cuStreamEndCapture(stream, &graph));
    ok(cuGraphGetNodes(graph, &node, &count));
    ok(cuGraphNodeGetType(node, &type));
    expect_that(type, ==, CU_GRAPH_NODE_TYPE_KERNEL);
}

TEST(a_launch_needs_a_possible_shape_and_a_loaded_module)
{
    CUmodule module;
    CUfunction function = load(&module);
    int most;

    ok(cuFuncGetAttribute(&most, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
    ok(launch(function, 1, most, NULL));
    refused(launch(function, 1, most + 1, NULL), INVALID_VALUE);
    refused(launch(function, 0, 1, NULL), INVALID_VALUE);
    ok(cuModuleUnload(module));
    refused(launch(function, 1, 1, NULL), INVALID_HANDLE);
}
