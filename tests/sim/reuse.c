/* The simulator's purpose: it shows a wrong allocator to be wrong, and never blames a right one.
 *
 * A block changes hands while its first owner's work is queued, and a policy stands for what an
 * allocator does about that. The block stays allocated throughout, as it does in a pool. */
#include "tests/sim/support.h"

#define SEEDS 100
#define ROUNDS 24
#define WORDS 64

enum verdict {
    INTACT = 10,
    CORRUPTED
};

enum policy {
    SAME_STREAM,
    WAIT_FOR_EVENT,
    POLL_UNTIL_DONE,
    SYNCHRONIZE_CONTEXT,
    DO_NOTHING,
    WAIT_FOR_LEGACY_STREAM, /* Misses non-blocking streams. */
    WAIT_FOR_OTHER_STREAM,
    POLL_ONCE_AND_IGNORE,
};

/* Returns the stream on which the second owner gets the block. */
static CUstream hand_over(enum policy policy, CUstream first, CUstream second)
{
    switch (policy) {
    case SAME_STREAM:
        return first;
    case WAIT_FOR_EVENT:
        follow(second, first);
        break;
    case POLL_UNTIL_DONE:
        while (cuStreamQuery(first) == CUDA_ERROR_NOT_READY)
            continue;
        break;
    case SYNCHRONIZE_CONTEXT:
        ok(cuCtxSynchronize());
        break;
    case WAIT_FOR_LEGACY_STREAM:
        follow(second, CU_STREAM_LEGACY);
        break;
    case WAIT_FOR_OTHER_STREAM:
        follow(second, new_stream());
        break;
    case POLL_ONCE_AND_IGNORE:
        cuStreamQuery(first);
        break;
    case DO_NOTHING:
        break;
    }
    return second;
}

/* An owner writes its mark all over the block, and later copies the block to its result. */
static void use(CUdeviceptr block, uint32_t mark, uint32_t *result, CUstream stream)
{
    ok(cuMemsetD32Async(block, mark, WORDS, stream));
    ok(cuMemcpyDtoHAsync(result, block, WORDS * sizeof mark, stream));
}

static bool is_all(const uint32_t *result, uint32_t mark)
{
    for (size_t i = 0; i < WORDS; i++)
        if (result[i] != mark)
            return false;
    return true;
}

/* A bit for each round in which an owner read the other's mark. */
static uint32_t corrupted_rounds(enum policy policy)
{
    uint32_t(*results)[WORDS];
    uint32_t corrupted = 0;

    use_device(0);
    CUdeviceptr block = new_block(sizeof *results);
    ok(cuMemAllocHost((void **)&results, 2 * sizeof *results));
    for (uint32_t round = 0; round < ROUNDS; round++) {
        CUstream first = new_stream();

        use(block, 2 * round, results[0], first);
        use(block, 2 * round + 1, results[1], hand_over(policy, first, new_stream()));
        ok(cuCtxSynchronize());
        if (!is_all(results[0], 2 * round) || !is_all(results[1], 2 * round + 1))
            corrupted |= 1U << round;
    }
    return corrupted;
}

static int judge(uint64_t policy)
{
    return corrupted_rounds(policy) ? CORRUPTED : INTACT;
}

static void expect_for_all_seeds(enum policy policy, enum verdict verdict)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++)
        if (with_seed(seed, judge, policy) != (int)verdict)
            fail_at(__FILE__, __LINE__, "policy %d to leave the data %s with seed %d", policy,
                    verdict == INTACT ? "intact" : "corrupted", (int)seed);
}

TEST(ordered_reuse_never_corrupts)
{
    for (enum policy policy = SAME_STREAM; policy < DO_NOTHING; policy++)
        expect_for_all_seeds(policy, INTACT);
}

TEST(early_reuse_corrupts_with_every_seed)
{
    for (enum policy policy = DO_NOTHING; policy <= POLL_ONCE_AND_IGNORE; policy++)
        expect_for_all_seeds(policy, CORRUPTED);
}

static int fingerprint(uint64_t policy)
{
    return (int)(corrupted_rounds(policy) % 251);
}

TEST(the_seed_alone_chooses_the_order)
{
    int changes = 0, previous = 0;

    for (uint64_t seed = 0; seed < 10; seed++) {
        int first = with_seed(seed, fingerprint, DO_NOTHING);

        expect_that(with_seed(seed, fingerprint, DO_NOTHING), ==, first);
        changes += first != previous;
        previous = first;
    }
    expect_that(changes, >=, 8);
}

/* The usual way to provoke it: one stream is held back until the other has finished. */
TEST(a_late_writer_overwrites_the_next_owner)
{
    use_device(0);
    CUdeviceptr block = new_block(4);
    CUstream first = new_stream(), second = new_stream();

    ok(cuMemsetD32Async(block, 1, 1, first));
    ok(cuMemsetD32Async(block, 2, 1, second));
    ok(cuStreamSynchronize(second));
    expect_that(peek(block), ==, 2);
    ok(cuStreamSynchronize(first));
    expect_that(peek(block), ==, 1);
}

TEST(work_that_outlives_its_memory_is_a_sticky_fault)
{
    CUdeviceptr block;

    use_device(0);
    CUstream owner = new_stream(), user = new_stream();
    ok(cuMemAllocAsync(&block, PAGE, owner));
    ok(cuMemsetD32Async(block, 1, 1, user));
    ok(cuMemFreeAsync(block, owner));
    ok(cuStreamSynchronize(owner));
    refused(cuStreamSynchronize(user), ILLEGAL_ADDRESS);
    expect_that(gpusim_violations(), ==, 1);
    refused(cuMemAlloc(&block, 1), ILLEGAL_ADDRESS);

    ok(cuDevicePrimaryCtxReset(0));
    use_device(0);
    ok(cuMemAlloc(&block, 1));
}
