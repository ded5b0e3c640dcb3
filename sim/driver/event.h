/* Events. Recording one notes a marker and queues nothing, so it is cheap and needs no memory. */
#ifndef GPUSIM_EVENT_H
#define GPUSIM_EVENT_H

struct context;

void events_end_context(const struct context *context);

#endif
