/* What the recorder's callers, the file and its readers all speak of. */
#ifndef TRACE_TERMS_H
#define TRACE_TERMS_H

#include <stddef.h>
#include <stdint.h>

#define TRACE_DEVICES 64
#define TRACE_PINNED_LANE TRACE_DEVICES
#define TRACE_HOST_LANE (TRACE_PINNED_LANE + 1) /* only the host functions write to it */
#define TRACE_LANES (TRACE_HOST_LANE + 1)

/* The call that a block came from. The values are part of the file format. */
enum trace_kind {
    TRACE_KIND_SYNC,
    TRACE_KIND_ASYNC,
    TRACE_KIND_OWN_POOL, /* from a stream-ordered pool that the program created */
    TRACE_KIND_GRAPH,    /* allocated during a stream capture */
    TRACE_KIND_PITCHED,
    TRACE_KIND_MANAGED,
    TRACE_KIND_ARRAY,   /* its address is the array's handle */
    TRACE_KIND_VIRTUAL, /* cuMemCreate; its address is the handle */
    TRACE_KIND_PINNED,
    TRACE_KIND_HOST,
};

/* Who served a block. All but a pooled block count as reserved memory themselves while live. */
enum trace_source {
    TRACE_POOLED,
    TRACE_DIRECT,    /* the driver, because it is too large for the pool's chunks */
    TRACE_FORWARDED, /* the driver, because the pool doesn't serve such calls */
};

enum trace_stream_kind {
    TRACE_STREAM_CREATED,
    TRACE_STREAM_LEGACY,
    TRACE_STREAM_PER_THREAD,
};

struct trace_block {
    uintptr_t address;
    size_t size; /* as requested */
    enum trace_kind kind;
    enum trace_source source;
};

struct trace_failure {
    size_t size; /* as requested */
    enum trace_kind kind;
    size_t largest_free; /* the largest free block in the pools */
    size_t driver_free;  /* what the driver says is free */
    size_t limit;        /* SIZE_MAX for none */
};

#endif
