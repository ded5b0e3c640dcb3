/* Allocations that GPUPOOL_HOST_LIMIT never refuses. A GPU driver that gets NULL from malloc may
 * not recover, so calls into it are bracketed with these. They nest, and concern one thread. */
#ifndef SHIM_HOST_EXEMPT_H
#define SHIM_HOST_EXEMPT_H

extern __thread unsigned host_exemptions;

static inline void host_exempt_begin(void)
{
    host_exemptions++;
}

static inline void host_exempt_end(void)
{
    host_exemptions--;
}

#endif
