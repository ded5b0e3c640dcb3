/* Names and descriptions of the errors that the simulator returns or that tests inject. */
#include "sim/driver/entry.h"

struct error {
    CUresult code;
    const char *name;
    const char *description;
};

#define ERROR(name, description)                            \
    {                                                       \
        CUDA_ERROR_##name, "CUDA_ERROR_" #name, description \
    }

static const struct error errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "initialization error"),
    ERROR(DEINITIALIZED, "driver shutting down"),
    ERROR(NO_DEVICE, "no device"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_IMAGE, "invalid module image"),
    ERROR(INVALID_CONTEXT, "invalid device context"),
    ERROR(MAP_FAILED, "mapping failed"),
    ERROR(ALREADY_MAPPED, "already mapped"),
    ERROR(ECC_UNCORRECTABLE, "uncorrectable memory error"),
    ERROR(UNSUPPORTED_LIMIT, "limit not supported"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "no peer access between these devices"),
    ERROR(FILE_NOT_FOUND, "file not found"),
    ERROR(OPERATING_SYSTEM, "a system call failed"),
    ERROR(INVALID_HANDLE, "invalid resource handle"),
    ERROR(ILLEGAL_STATE, "not possible in the present state"),
    ERROR(NOT_FOUND, "not found"),
    ERROR(NOT_READY, "device not ready"),
    ERROR(ILLEGAL_ADDRESS, "illegal memory access"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    ERROR(PEER_ACCESS_NOT_ENABLED, "peer access is not enabled"),
    ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(TOO_MANY_PEERS, "too many peers"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "host memory is already registered"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "host memory is not registered"),
    ERROR(LAUNCH_FAILED, "launch failed"),
    ERROR(NOT_PERMITTED, "operation not permitted"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error broke the capture"),
    ERROR(STREAM_CAPTURE_MERGE, "two captures would merge"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture began in another stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "the capture has work that was not joined"),
    ERROR(STREAM_CAPTURE_ISOLATION, "a capture would depend on work outside it"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    ERROR(CAPTURED_EVENT, "the event was recorded in a capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread"),
    ERROR(INVALID_RESOURCE_TYPE, "invalid resource type"),
    ERROR(INVALID_RESOURCE_CONFIGURATION, "invalid resource configuration"),
    ERROR(UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult code, const char **text, bool by_name)
{
    TRY(ANSWER(text, NULL));
    for (size_t i = 0; i < LENGTH(errors); i++)
        if (errors[i].code == code)
            *text = by_name ? errors[i].name : errors[i].description;
    return require(*text != NULL);
}

/* clang-format off */
EXPORT_ANY_TIME(cuGetErrorName, , 6000, describe(code, text, true),
    CUresult code, const char **text)
EXPORT_ANY_TIME(cuGetErrorString, , 6000, describe(code, text, false),
    CUresult code, const char **text)
