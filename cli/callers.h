/* Names for a recording's sites. */
#ifndef CLI_CALLERS_H
#define CLI_CALLERS_H

#include "trace/read/recording.h"

struct callers *callers_open(const struct recording *recording);
void callers_close(struct callers *callers);

/* Printable, and valid until callers_close: "alloc_cpu (libc10.so+0x5a1f3)", "step (train.py:12)".
 * Empty if the site is unknown. */
const char *callers_name(struct callers *callers, uint32_t site);

#endif
