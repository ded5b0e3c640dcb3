/* A request on its way through the slow path. Every function here unlocks, and all but job_run are
 * called on a visit. */
#ifndef POOL_DEVICE_JOB_H
#define POOL_DEVICE_JOB_H

#include "pool/device/supply.h"

struct job {
    struct request *request;
    struct device *device;
    struct context *context; /* NULL if the call needs none */
    struct stream *stream;   /* NULL unless it is stream-ordered */
    struct supply *supply;   /* NULL if it is forwarded */
    size_t size;             /* rounded for the pool */

    struct relaxation relaxation;
    bool is_frugal;   /* memory is short: any wait, and any chunk that fits, will do */
    bool was_refused; /* by the driver, when the device had `released` this much */
    size_t released;
    struct piece *piece; /* the answer, if it is pooled */
};

/* Tries `attempt` until it succeeds, fails for some other reason, or no more memory can be found
 * for it. Then tells the observer of a refusal. */
CUresult job_run(struct job *job, CUresult (*attempt)(struct job *job));

/* An attempt that leaves the request to the driver, within the limit. */
CUresult forward_attempt(struct job *job);

/* For a request on a stream that is capturing. Called with no lock held, and needs no visit. */
CUresult forward_into_graph(struct request *request);

/* Each sets `job->piece` from free memory, and returns true if it could. The first calls no driver,
 * and needs no visit. The second asks what has finished, and may make the stream wait. */
bool reuse_ready(struct job *job);
bool reuse_across_streams(struct job *job, bool prefers_waiting);

/* Makes the job's stream wait for an idle chunk that is pending on others, so that it can give the
 * chunk back in its own order. Returns false if there is none. */
bool reuse_wait_for_idle_chunk(struct job *job, size_t wanted);

/* Gives back all the idle chunks that can go. `stream` is the caller's own, or NULL. */
void reclaim_supply(struct supply *supply, struct stream *stream, enum patience patience);

/* Passes a request to the driver and keeps no record, because a query of ours has failed. Mostly
 * the program has named no context, or a bad stream, and the driver has its own code for that. */
CUresult forward_unrecorded(struct request *request);

#endif
