/* cuBLAS and cuBLASLt. Their workspaces are the caller's to allocate, so those are counted. */
#include "sim/standins/standin.h"

#include <stdint.h>

/* cublasLtMatmulHeuristicResult_t. */
struct heuristic {
    uint64_t algorithm[8];
    size_t workspace_size;
    int status;
    float waves;
    int reserved[4];
};

static int suggest(int room, struct heuristic *results)
{
    if (room < 1)
        return 0;
    *results = (struct heuristic){.waves = 1};
    return 1;
}

/* clang-format off */
/* A routine in single and double precision, real and complex. */
#define IN_EACH_TYPE(routine)                                                                      \
    DO_NOTHING(cublasS##routine) DO_NOTHING(cublasD##routine)                                      \
    DO_NOTHING(cublasC##routine) DO_NOTHING(cublasZ##routine)

CREATE(cublasCreate_v2)
DO_NOTHING(cublasDestroy_v2)
DO_NOTHING(cublasSetStream_v2)
DO_NOTHING(cublasSetWorkspace_v2)
DO_NOTHING(cublasSetSmCountTarget)
DO_NOTHING(cublasSetMathMode)
DO_NOTHING(cublasSetPointerMode_v2)
STAND_IN(cublasGetMathMode, *mode = 0, UNUSED void *handle, int *mode)
STAND_IN(cublasGetPointerMode_v2, *mode = 0, UNUSED void *handle, int *mode)

IN_EACH_TYPE(gemm_v2)
IN_EACH_TYPE(gemmBatched)
IN_EACH_TYPE(gemmStridedBatched)
IN_EACH_TYPE(gemv_v2)
IN_EACH_TYPE(trsm_v2)
IN_EACH_TYPE(trsmBatched)
DO_NOTHING(cublasSgemmEx)
DO_NOTHING(cublasGemmEx)
DO_NOTHING(cublasGemmBatchedEx)
DO_NOTHING(cublasGemmStridedBatchedEx)
DO_NOTHING(cublasSdot_v2)
DO_NOTHING(cublasDdot_v2)
DO_NOTHING(cublasCdotc_v2)
DO_NOTHING(cublasCdotu_v2)
DO_NOTHING(cublasZdotc_v2)
DO_NOTHING(cublasZdotu_v2)
DO_NOTHING(cublasDotEx)

CREATE(cublasLtCreate)
DO_NOTHING(cublasLtDestroy)
DO_NOTHING(cublasLtMatmul)
STAND_IN(cublasLtMatmulAlgoGetHeuristic, *count = suggest(room, results),
    UNUSED void *handle, UNUSED void *operation, UNUSED void *a, UNUSED void *b, UNUSED void *c,
    UNUSED void *d, UNUSED void *preference, int room, struct heuristic *results, int *count)
