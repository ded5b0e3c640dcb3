/* The program's streams, and every way that it has of putting one use of a block after another. */
#include "tests/preload/device/generator/program.h"

uint64_t new_id(void)
{
    static uint64_t last;

    return __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED);
}

void enter(int device)
{
    ok(cuCtxSetCurrent(program.devices[device].context));
}

void create_stream(int device, int slot)
{
    struct stream *stream = &program.devices[device].created[slot];

    ok(cuStreamCreate(&stream->handle, slot % 2 ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING));
    stream->place = (struct place){new_id(), device, slot % 2 ? BLOCKING : NON_BLOCKING};
}

/* Also makes the stream's context current. */
struct stream *take_stream(struct thread *thread, int device)
{
    struct stream *stream =
        &program.devices[device].created[random_below(&thread->seed, CREATED_STREAMS)];

    if (has(DEFAULT_STREAMS) && one_in(thread, 3))
        stream = one_in(thread, 3) ? &thread->own[device] : &program.devices[device].legacy;
    if (pthread_rwlock_tryrdlock(&stream->lock) != 0)
        return NULL;
    enter(device);
    return stream;
}

void drop_stream(struct stream *stream)
{
    if (stream)
        ok(pthread_rwlock_unlock(&stream->lock));
}

void note_use(struct block *block, const struct stream *stream)
{
    ok(cuEventRecord(block->events[stream->place.device], stream->handle));
    block->last_use = stream->place;
}

void wait_on_host(struct thread *thread, struct block *block)
{
    CUevent event = block->events[block->last_use.device];
    CUresult result = CUDA_ERROR_NOT_READY;

    if (!block->last_use.id)
        return;
    while (result == CUDA_ERROR_NOT_READY)
        result = one_in(thread, 3) ? cuEventSynchronize(event) : cuEventQuery(event);
    ok(result);
    block->last_use.id = 0;
}

static void finish_stream(struct thread *thread, const struct stream *stream)
{
    CUresult result = CUDA_ERROR_NOT_READY;

    while (result == CUDA_ERROR_NOT_READY)
        result =
            one_in(thread, 3) ? cuStreamSynchronize(stream->handle) : cuStreamQuery(stream->handle);
    ok(result);
}

static bool follows_by_itself(struct place earlier, struct place later)
{
    return !earlier.id || earlier.id == later.id ||
           (earlier.device == later.device && earlier.role != NON_BLOCKING &&
            later.role != NON_BLOCKING && (earlier.role == LEGACY || later.role == LEGACY));
}

static bool chooses_to_wait(struct thread *thread)
{
    return has(HOST_WAITS) && !thread->is_restricted && one_in(thread, 6);
}

void order_after_last_use(struct thread *thread, struct block *block, const struct stream *stream)
{
    if (follows_by_itself(block->last_use, stream->place))
        return;
    if (chooses_to_wait(thread))
        wait_on_host(thread, block);
    else
        ok(cuStreamWaitEvent(stream->handle, block->events[block->last_use.device], 0));
}

/* Now and then, hands the block on to another stream. Where the legacy stream orders the two, no
 * call says so. */
struct stream *maybe_switch(struct thread *thread, struct block *block, struct stream *stream)
{
    struct stream *next = one_in(thread, 3) ? take_stream_for(thread, block) : NULL;

    if (!next)
        return stream;
    if (!follows_by_itself(stream->place, next->place)) {
        enter(stream->place.device);
        if (chooses_to_wait(thread)) {
            finish_stream(thread, stream);
            block->last_use.id = 0;
        } else {
            note_use(block, stream);
        }
        enter(next->place.device);
        order_after_last_use(thread, block, next);
    }
    drop_stream(stream);
    return next;
}

static void replace_stream(struct thread *thread, int device)
{
    int index = (int)random_below(&thread->seed, CREATED_STREAMS);
    struct stream *stream = &program.devices[device].created[index];

    if (pthread_rwlock_trywrlock(&stream->lock) != 0)
        return;
    ok(cuStreamDestroy(stream->handle));
    create_stream(device, index);
    drop_stream(stream);
}

void step_on_stream(struct thread *thread, int device)
{
    struct device *home = &program.devices[device];

    enter(device);
    if (one_in(thread, 2)) {
        replace_stream(thread, device);
    } else if (one_in(thread, 4)) {
        ok(cuMemPoolTrimTo(home->default_pool, 0));
    } else if (!has(HOST_WAITS) || thread->is_restricted) {
        return;
    } else if (one_in(thread, 3) && pthread_rwlock_trywrlock(&home->captures) == 0) {
        ok(cuCtxSynchronize());
        ok(pthread_rwlock_unlock(&home->captures));
    } else {
        struct stream *stream = take_stream(thread, device);

        if (stream)
            finish_stream(thread, stream);
        drop_stream(stream);
    }
}
