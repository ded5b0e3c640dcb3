/* One scenario, again and again: the first driver call of the library's fails, then the second, and
 * so on to the last. A call that then fails must do so cleanly, and work when it is repeated. */
#include "tests/api/linked/subjects.h"

#define NEVER_FAILED 2 /* the exit status once the scenario has fewer calls than `nth` */

static struct {
    __typeof__(gpusim_calls) *count_calls;
    __typeof__(gpusim_fail_call) *fail_call;
    gpupool_place place;
    enum kind kind;
    CUresult error;
    CUcontext context;
    uint64_t nth, calls, calls_before;
} sweep;

static void begin_attempt(void)
{
    sweep.calls_before = sweep.count_calls(NULL);
    sweep.fail_call(size_excess(sweep.nth, sweep.calls), sweep.error);
}

/* Returns true if the call has to be made again. */
static bool end_attempt(int line, gpupool_status status)
{
    bool was_armed = sweep.calls < sweep.nth;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CUcontext context;

    sweep.fail_call(0, CUDA_SUCCESS);
    sweep.calls += sweep.count_calls(NULL) - sweep.calls_before;
    bool is_excused = was_armed && sweep.calls >= sweep.nth &&
                      (status == GPUPOOL_DRIVER_ERROR || status == GPUPOOL_OUT_OF_MEMORY ||
                       status == GPUPOOL_NO_DEVICE);
    if (status != GPUPOOL_OK && (!is_excused || !*gpupool_error()))
        fail_at(__FILE__, line, "no status %d: %s", status, gpupool_error());
    ok(cuCtxGetCurrent(&context));
    ok(cuThreadExchangeStreamCaptureMode(&mode));
    if (context != sweep.context || mode != CU_STREAM_CAPTURE_MODE_GLOBAL)
        fail_at(__FILE__, line, "the context and the capture mode to be as they were");
    return status != GPUPOOL_OK;
}

#define persist(call)    \
    do                   \
        begin_attempt(); \
    while (end_attempt(__LINE__, call))

static void use_blocks(gpupool_pool *pool, CUstream first, CUstream second)
{
    void *block, *zeroed, *next;

    persist(gpupool_allocate(pool, SMALL, first, &block));
    persist(gpupool_allocate_zeroed(pool, 1, SMALL, NULL, &zeroed));
    stamp(address_of(block), SMALL, 7, first);
    persist(gpupool_reallocate(pool, &block, 3 * MIB, first));
    persist(gpupool_reallocate(pool, &zeroed, SMALL / 2, NULL));
    ok(cuStreamSynchronize(first));
    expect_stamp(address_of(block), SMALL, 7);
    expect(is_zero(zeroed, SMALL / 2));

    /* A failed call may fall back on waiting, so no stream is stalled: the simulator is as late. */
    stamp(address_of(block), 3 * MIB, 8, second);
    persist(gpupool_record_use(pool, block, second));
    persist(gpupool_retain(pool, block));
    persist(gpupool_free(pool, block, CU_STREAM_PER_THREAD));
    persist(gpupool_free(pool, block, first));
    persist(gpupool_allocate(pool, 3 * MIB, first, &next));
    stamp(address_of(next), 3 * MIB, 9, first);
    ok(cuStreamSynchronize(first));
    ok(cuStreamSynchronize(second));
    expect_stamp(address_of(next), 3 * MIB, 9);
    persist(gpupool_free(pool, next, second));
    persist(gpupool_free(pool, zeroed, NULL));
}

static void use_a_scope(gpupool_pool *pool, CUstream stream)
{
    gpupool_scope *scope;
    void *field;

    persist(gpupool_scope_create(pool, "a", &(gpupool_field){SMALL, 0}, 1, 0, stream, &scope));
    persist(gpupool_scope_allocate(scope, 0, SMALL, &field));
    persist(gpupool_scope_free(scope, field, stream));
    persist(gpupool_scope_drop(scope, stream));
}

static int run_scenario(uint64_t nth)
{
    gpupool_config config = {.place = sweep.place, .is_unpooled = sweep.kind == UNPOOLED};
    gpupool_pool *pool;
    gpupool_streams *streams;
    CUstream first, second;

    sweep.nth = nth;
    sweep.context = use_device(0);
    persist(sweep.kind == DEFAULT ? gpupool_default_pool(sweep.place, &pool)
                                  : gpupool_create(&config, &pool));
    persist(gpupool_streams_create(0, 2, &streams));
    persist(gpupool_streams_get(streams, 0, &first));
    persist(gpupool_streams_get(streams, 1, &second));
    use_blocks(pool, first, second);
    use_a_scope(pool, first);
    persist(gpupool_release(pool, second, NULL));
    persist(gpupool_streams_destroy(streams));
    expect_that(stats_of(pool).live, ==, 0);
    persist(sweep.kind == DEFAULT ? gpupool_release(pool, NULL, NULL) : gpupool_destroy(pool));

    release(pool_of(sweep.place), NULL);
    ok(cuCtxSynchronize());
    expect_that(stats_of(pool_of(sweep.place)).reserved, ==, 0);
    expect_that(SIMULATOR(gpusim_used_bytes)(0), ==, 0);
    expect_that(SIMULATOR(gpusim_violations)(), ==, 0);
    return sweep.calls < nth ? NEVER_FAILED : 0;
}

static void run_sweep(gpupool_place place, enum kind kind, CUresult error)
{
    uint64_t nth = 1;
    int outcome;

    sweep.count_calls = SIMULATOR(gpusim_calls);
    sweep.fail_call = SIMULATOR(gpusim_fail_call);
    sweep.place = place;
    sweep.kind = kind;
    sweep.error = error;
    while ((outcome = outcome_of(spawn(run_scenario, nth))) == 0)
        nth++;
    if (outcome != NEVER_FAILED)
        fail_at(__FILE__, __LINE__, "a failure of call %d to be survived, but the outcome is %d",
                (int)nth, outcome);
    expect_that(nth, >, 20);
}

#define SWEEP(name, place, kind, error)                                                 \
    TEST(a_failing_driver_call_loses_nothing_in_##name, QUIET " GPUPOOL_TRACE_OOM=off") \
    {                                                                                   \
        run_sweep(place, kind, CUDA_ERROR_##error);                                     \
    }

SWEEP(the_default_device_pool, 0, DEFAULT, UNKNOWN)
SWEEP(the_default_pinned_pool, GPUPOOL_PINNED, DEFAULT, OUT_OF_MEMORY)
SWEEP(a_growing_device_pool, 0, GROWING, OUT_OF_MEMORY)
SWEEP(an_unpooled_device_pool, 0, UNPOOLED, UNKNOWN)
