"""Import this before CuPy, to let it allocate on the simulator.

CuPy has NVIDIA's runtime linked in, which refuses the simulator. Allocating asks it only for the
current device, through a pointer that CuPy's modules share.
"""

import ctypes

from cupy_backends.cuda.api import runtime

get_device = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda _: 0)
capsule = ctypes.py_object(runtime.__pyx_capi__["getDevice"])
ctypes.pythonapi.PyCapsule_SetPointer(capsule, get_device)
