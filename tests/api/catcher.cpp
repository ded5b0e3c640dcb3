/* A caller in C++, which is loaded as Python loads PyTorch: late, and with a runtime of its own. */
#include "include/gpupool.h"

#include <stdexcept>
#include <string>

/* Returns what the std::runtime_error said, or NULL if none was thrown. */
extern "C" const char *catch_torch_failure(size_t size, int device)
{
    static std::string what;

    try {
        gpupool_torch_free(gpupool_torch_allocate(size, device, nullptr), size, device, nullptr);
        return nullptr;
    } catch (const std::runtime_error &error) {
        what = error.what();
        return what.c_str();
    }
}
