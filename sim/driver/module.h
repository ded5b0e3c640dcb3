/* The functions of modules. */
#ifndef GPUSIM_MODULE_H
#define GPUSIM_MODULE_H

#include "sim/driver/common.h"

/* Checks that the function's module is still loaded. */
CUresult function_check(CUfunction function);

#endif
