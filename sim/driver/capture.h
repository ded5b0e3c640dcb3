/* Stream capture, and the calls that break it.
 *
 * Each "forbid" function succeeds if no capture is in the way. Otherwise it invalidates the
 * captures that are, and returns the error that the offending call must return. */
#ifndef GPUSIM_CAPTURE_H
#define GPUSIM_CAPTURE_H

#include "sim/driver/stream.h"

/* What an event holds when it is recorded in a capture. */
struct capture_point {
    uint64_t capture_id;
    size_t index;
};

/* CUDA_ERROR_STREAM_CAPTURE_INVALIDATED once the capture is broken. */
CUresult capture_check(const struct capture *capture);

/* Breaks the capture and returns `error`. */
CUresult capture_invalidate(struct capture *capture, CUresult error);

void capture_append(struct stream *stream, const struct work *work);
struct capture_point capture_mark(struct stream *stream);

/* Makes `stream` wait for `point`, which draws it into the capture. */
CUresult capture_join(struct stream *stream, struct capture_point point);

/* Takes a stream that is being destroyed out of its capture. */
void capture_lose_stream(struct stream *stream);

/* For calls that the capture modes govern: allocations, frees, waits and queries. */
CUresult capture_forbid_unsafe_call(void);

/* For calls that involve every stream of `context`, whatever the mode. */
CUresult capture_forbid_in_context(const struct context *context);
CUresult capture_forbid_legacy_stream(const struct context *context);

/* For the host's use of an event recorded in a capture. Always an error. */
CUresult capture_forbid_event(struct capture_point point);

#endif
