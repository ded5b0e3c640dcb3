/* Telling a framework's cached segments from its tensors. */
#ifndef CLI_CACHES_H
#define CLI_CACHES_H

#include "trace/read/recording.h"

/* If such a cache held most of the lane's peak, says whose, and how to see past it; else NULL.
 * A cache whose tensors are in the trace doesn't count. */
const char *cache_advice(const struct recording *recording, const struct recorded_lane *lane);

#endif
