/* CUPTI, which crashes on a driver without NVIDIA's private tables. A profiler that uses these
 * stand-ins records no activity of the GPU. */
#include "sim/standins/standin.h"

#define VERSION 130000
#define INVALID_PARAMETER 1
#define MAX_LIMIT_REACHED 12

/* clang-format off */
CREATE(cuptiSubscribe)
CREATE(cuptiSubscribe_v2)
DO_NOTHING(cuptiUnsubscribe)
DO_NOTHING(cuptiFinalize)
DO_NOTHING(cuptiEnableCallback)
DO_NOTHING(cuptiEnableDomain)
DO_NOTHING(cuptiActivityEnable)
DO_NOTHING(cuptiActivityDisable)
DO_NOTHING(cuptiActivityEnableCudaEventDeviceTimestamps)
DO_NOTHING(cuptiActivityEnableDriverApi)
DO_NOTHING(cuptiActivityEnableRuntimeApi)
DO_NOTHING(cuptiActivitySetAttribute)
DO_NOTHING(cuptiActivityRegisterCallbacks)
DO_NOTHING(cuptiActivityRegisterTimestampCallback)
DO_NOTHING(cuptiActivityPushExternalCorrelationId)
DO_NOTHING(cuptiActivityPopExternalCorrelationId)
DO_NOTHING(cuptiActivityFlushAll)
REFUSE(cuptiActivityGetNextRecord, MAX_LIMIT_REACHED)
STAND_IN(cuptiGetVersion, *version = VERSION, unsigned *version)
STAND_IN(cuptiGetResultString, *text = "CUPTI is simulated", UNUSED int result, const char **text)
REFUSE(cuptiGetCallbackName, INVALID_PARAMETER)
