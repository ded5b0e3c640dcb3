/* Sharing blocks between processes. */
#include "tests/preload/device/linked/support.h"

TEST(an_interior_block_is_never_exported_as_its_chunk, .library_only = true,
     .says = "can't be shared", .lines = 1)
{
    CUipcMemHandle handle;

    use_device(0);
    new_block(SMALL);
    refused(cuIpcGetMemHandle(&handle, new_block(SMALL)), INVALID_VALUE);
}
