/* Legacy IPC. A handle names the exporter's memory file, which the importer opens through /proc
 * and maps. The block's label tells whether the handle still means the same allocation. */
#include "sim/driver/allocation.h"
#include "sim/driver/context.h"
#include "sim/driver/entry.h"
#include "sim/driver/window.h"

#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define MAGIC UINT64_C(0x6d69737570672e31)
#define MAX_PATH 64

struct ticket {
    uint64_t magic;
    uint64_t label;
    uint64_t offset;
    uint64_t size;
    int64_t process;
    int64_t file;
    int64_t device;
    uint64_t checksum;
};

_Static_assert(sizeof(struct ticket) == sizeof(CUipcMemHandle), "a ticket fills a handle");

struct import {
    struct allocation allocation;
    struct ticket ticket;
    unsigned opens;
    LIST_ENTRY(import) link;
};

static LIST_HEAD(, import) imports;

/* A handle that was changed on its way, in any byte, is refused. */
static uint64_t checksum(const struct ticket *ticket)
{
    const unsigned char *bytes = (const unsigned char *)ticket;
    uint64_t sum = 0;
    for (size_t i = 0; i < offsetof(struct ticket, checksum); i++)
        sum = (sum ^ bytes[i]) * UINT64_C(0x100000001b3);
    return sum;
}

/* The time sets apart the labels of two processes that have had the same pid. */
static uint64_t new_label(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)(now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec) + new_id();
}

/* As a real driver does, it takes an interior pointer for the whole allocation, silently. */
static CUresult export(CUipcMemHandle *handle, CUdeviceptr address)
{
    struct context *context;
    TRY(context_for_memory(&context));
    struct allocation *allocation = allocation_containing(address);
    TRY(require(handle && allocation && allocation->kind == ALLOCATION_DEVICE));
    if (!allocation->exported)
        window_set_label(allocation->base, new_label());
    allocation->exported = true;

    struct backing backing = window_backing(allocation->base);
    struct ticket ticket = {.magic = MAGIC,
                            .label = window_label(backing),
                            .offset = backing.offset,
                            .size = allocation->size,
                            .process = getpid(),
                            .file = backing.file,
                            .device = allocation->device};
    ticket.checksum = checksum(&ticket);
    memcpy(handle, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

static size_t mapped_size(const struct ticket *ticket)
{
    return round_up(ticket->offset % DEVICE_PAGE + ticket->size, DEVICE_PAGE);
}

static CUresult map_if_current(const struct ticket *ticket, int file, CUdeviceptr *base)
{
    if (window_label((struct backing){file, ticket->offset}) != ticket->label)
        return CUDA_ERROR_INVALID_HANDLE;
    CUdeviceptr pages = window_reserve(mapped_size(ticket), DEVICE_PAGE, 0);
    if (!pages)
        return CUDA_ERROR_MAP_FAILED;
    size_t lead = ticket->offset % DEVICE_PAGE;
    window_map(pages, mapped_size(ticket), (struct backing){file, ticket->offset - lead});
    return ANSWER(base, pages + lead);
}

static CUresult map(const struct ticket *ticket, CUdeviceptr *base)
{
    char path[MAX_PATH];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)ticket->process, (int)ticket->file);
    int file = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (file < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    CUresult result = map_if_current(ticket, file, base);
    close(file);
    return result;
}

static void unmap(struct allocation *allocation)
{
    struct import *import = (struct import *)allocation;
    CUdeviceptr pages = allocation->base - allocation->base % DEVICE_PAGE;
    window_unmap(pages, mapped_size(&import->ticket));
    window_unreserve(pages, mapped_size(&import->ticket));
    LIST_REMOVE(import, link);
}

static struct import *find_import(const struct ticket *ticket, CUdevice device)
{
    for (struct import *import = LIST_FIRST(&imports); import; import = LIST_NEXT(import, link))
        if (import->allocation.context->device == device &&
            memcmp(&import->ticket, ticket, sizeof *ticket) == 0)
            return import;
    return NULL;
}

/* The first variant of the call counts no references, and refuses a second opening. */
static CUresult open_handle(CUdeviceptr *address, const CUipcMemHandle *handle, unsigned flags,
                            bool counts)
{
    struct context *context;
    struct ticket ticket;
    TRY(context_for_memory(&context));
    TRY(require(address && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    memcpy(&ticket, handle, sizeof ticket);
    TRY(require(ticket.magic == MAGIC && ticket.checksum == checksum(&ticket)));
    if (ticket.process == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;

    struct import *import = find_import(&ticket, context->device);
    if (import && (!counts || import->allocation.context != context))
        return CUDA_ERROR_ALREADY_MAPPED;
    if (!import) {
        CUdeviceptr base;
        TRY(map(&ticket, &base));
        import = new_record(sizeof *import);
        import->ticket = ticket;
        import->allocation = (struct allocation){.kind = ALLOCATION_IMPORTED,
                                                 .base = base,
                                                 .size = ticket.size,
                                                 .device = (CUdevice)ticket.device,
                                                 .context = context,
                                                 .release = unmap};
        allocation_publish(&import->allocation);
        LIST_INSERT_HEAD(&imports, import, link);
    }
    import->opens++;
    return ANSWER(address, import->allocation.base);
}

/* It is not documented to wait, so work that is still queued on the memory faults. */
static CUresult close_handle(CUdeviceptr address)
{
    struct context *context;
    TRY(context_for_memory(&context));
    struct allocation *allocation = allocation_at(address, ALLOCATION_IMPORTED);
    TRY(require(allocation != NULL));
    if (--((struct import *)allocation)->opens == 0)
        allocation_destroy(allocation);
    return CUDA_SUCCESS;
}

/* clang-format off */
EXPORT(cuIpcGetMemHandle, , 4010, export(handle, address),
    CUipcMemHandle *handle, CUdeviceptr address)
EXPORT(cuIpcOpenMemHandle, , 4010, open_handle(address, &handle, flags, false),
    CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
EXPORT(cuIpcOpenMemHandle, _v2, 11000, open_handle(address, &handle, flags, true),
    CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
EXPORT(cuIpcCloseMemHandle, , 4010, close_handle(address), CUdeviceptr address)
