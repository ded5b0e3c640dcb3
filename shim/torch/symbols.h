/* The functions of PyTorch's that the library stands in front of. A mangled name spells out the
 * parameters, so a version that changes them simply no longer calls us. */
#ifndef SHIM_TORCH_SYMBOLS_H
#define SHIM_TORCH_SYMBOLS_H

#define TORCH_COUNT_DEVICES "_ZN3c104cuda28device_count_ensure_non_zeroEv"
#define TORCH_REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define TORCH_REPORT_OUT_OF_MEMORY "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"

#define TORCH_EVALUATE_NODE                                                                   \
    "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4Node" \
    "ERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE"

/* Older versions hold a node by a shared pointer, and newer ones by an intrusive one. */
#define TORCH_EXECUTE_TASK(node)                                                                \
    "_ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEE" node \
    "ONS0_11InputBufferE"
#define TORCH_EXECUTE_SHARED TORCH_EXECUTE_TASK("S2_INS0_4NodeEE")
#define TORCH_EXECUTE_INTRUSIVE                                       \
    TORCH_EXECUTE_TASK("N3c1013intrusive_ptrINS0_4NodeENS7_6detail34" \
                       "intrusive_target_default_null_typeIS9_EEEE")

/* A row gives our name for the function, its symbol, and the library that defines it. */
#define TORCH_EXPORTS(X)                                                 \
    X(torch_count_devices, TORCH_COUNT_DEVICES, "libc10_cuda")           \
    X(torch_report_usage, TORCH_REPORT_USAGE, "libc10.")                 \
    X(torch_report_out_of_memory, TORCH_REPORT_OUT_OF_MEMORY, "libc10.") \
    X(torch_evaluate_node, TORCH_EVALUATE_NODE, "libtorch_cpu")          \
    X(torch_execute_shared, TORCH_EXECUTE_SHARED, "libtorch_cpu")        \
    X(torch_execute_intrusive, TORCH_EXECUTE_INTRUSIVE, "libtorch_cpu")

#endif
