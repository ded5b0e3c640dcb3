/* The recorder alone, with no allocator. Usage: events [COUNT].
 *
 * With no count, prints what an event costs. With one, only records so many device events, which is
 * how a large trace is made. The settings are the library's. */
#include <stdio.h>
#include <stdlib.h>

#include "base/arch.h"
#include "base/clock.h"
#include "trace/recorder.h"

#define SLOTS 4096
#define STREAMS 4
#define STEPS 65536
#define ROUNDS 41
#define EVENTS_A_ROUND ((size_t)1000000)

/* A step frees a slot's block if it has one, and otherwise gives it one. */
static struct slot {
    struct trace_block block;
    uint32_t tag;
    bool is_live;
} device_slots[SLOTS], host_slots[SLOTS], idle_slots[SLOTS];

static uint16_t steps[STEPS];
static struct trace_stream *streams[STREAMS];

static void record_device(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t index = steps[i % STEPS];
        struct slot *slot = &device_slots[index];
        struct trace_stream *stream = streams[index % STREAMS];

        if (slot->is_live)
            trace_free(0, stream, &slot->block, slot->tag);
        else
            slot->tag = trace_allocate(0, stream, &slot->block, trace_site(record_device));
        slot->is_live = !slot->is_live;
    }
}

static void record_host(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct slot *slot = &host_slots[steps[i % STEPS]];

        if (slot->is_live)
            trace_host_free(slot->block.address);
        else
            trace_host_allocate(slot->block.address, slot->block.size, record_host);
        slot->is_live = !slot->is_live;
    }
}

/* The loops above without the recorder. Their one branch is a coin toss, and is not cheap. */
static void record_nothing(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct slot *slot = &idle_slots[steps[i % STEPS]];

        if (slot->is_live)
            __asm__ volatile("");
        else
            __asm__ volatile("" : "+r"(slot->tag));
        slot->is_live = !slot->is_live;
    }
}

static void read_clock(size_t count)
{
    for (size_t i = 0; i < count; i++)
        (void)arch_ticks();
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(const char *name, void (*run)(size_t count))
{
    double ns[ROUNDS];

    for (int round = 0; round < ROUNDS; round++) {
        uint64_t start = clock_ns();

        run(EVENTS_A_ROUND);
        ns[round] = (double)(clock_ns() - start) / (double)EVENTS_A_ROUND;
    }
    qsort(ns, ROUNDS, sizeof(*ns), by_value);
    printf("%s %.1f\n", name, ns[ROUNDS / 2]);
}

int main(int argc, char **argv)
{
    unsigned state = 1;

    for (size_t i = 0; i < SLOTS; i++) {
        struct trace_block block = {(i + 1) << 20, 1 + (size_t)rand_r(&state) % (1 << 20),
                                    TRACE_KIND_ASYNC, TRACE_POOLED};

        device_slots[i].block = block;
        host_slots[i].block = (struct trace_block){.address = (i + 1) * 64, .size = 1 + i % 64};
    }
    for (size_t i = 0; i < STEPS; i++)
        steps[i] = (uint16_t)(rand_r(&state) % SLOTS);
    for (size_t i = 0; i < STREAMS; i++)
        streams[i] = trace_stream_open(0, TRACE_STREAM_CREATED, i + 1);

    if (argc > 1) {
        record_device(strtoull(argv[1], NULL, 10));
    } else {
        measure("device", record_device);
        measure("host", record_host);
        measure("loop", record_nothing);
        measure("clock", read_clock);
    }
    trace_at_exit();
    return EXIT_SUCCESS;
}
