/* Passes what the device pools do on to the trace. */
#ifndef PROCESS_OBSERVER_H
#define PROCESS_OBSERVER_H

#include "pool/device/devices.h"

extern const struct observer recording_observer;

#endif
