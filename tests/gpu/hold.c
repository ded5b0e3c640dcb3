/* Keeps a context open on device 0 until its parent ends. Where no process has one, the kernel's
 * driver may set the card up anew for each, which takes seconds.
 *
 * Prints which driver it is, and closes standard output when it is ready. */
#include <cuda.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#define DRIVER(name) ((__typeof__(name) *)dlsym(driver, #name))

int main(void)
{
    char name[256];
    int version, mode;
    CUcontext context;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver || DRIVER(cuInit)(0) || DRIVER(cuDriverGetVersion)(&version) ||
        DRIVER(cuDeviceGetName)(name, sizeof(name), 0) ||
        DRIVER(cuDeviceGetAttribute)(&mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 0))
        return EXIT_FAILURE;

    /* In any other mode, this context would keep the tests out. */
    bool is_shared = mode == CU_COMPUTEMODE_DEFAULT;
    if (is_shared && DRIVER(cuDevicePrimaryCtxRetain)(&context, 0))
        return EXIT_FAILURE;
    printf("%s %s %s, CUDA %d.%d\n", dlsym(driver, "gpusim_calls") ? "simulator" : "gpu",
           is_shared ? "shared" : "exclusive", name, version / 1000, version % 1000 / 10);
    fclose(stdout);
    pause();
    return EXIT_SUCCESS;
}
