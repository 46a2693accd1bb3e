/* With WEFT_UNPACK, TCP and DPDK leave data in their receive buffers, and the kernel gathers it. */
#include <dlfcn.h>

#include "tests/gpu/harness.h"

static void setup(void)
{
	library_setup_with_log();
	gpu_setup();
	setenv("WEFT_UNPACK", "1", 1);
#ifdef SIMULATED
	MUST(dlopen(SIM_CUDA, RTLD_NOW | RTLD_LOCAL));
#endif
}

TestSuite(unpack, .init = setup);

static void check_results(void)
{
	static const char *const protocols[] = { "LL", "LL128", "Simple" };
	uint64_t random = 9;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(protocols); i++) {
		struct trial large = { .type = ncclFloat, .count = 400001, .seed = i };
		struct world world;

		setenv("NCCL_PROTO", protocols[i], 1);
		world_open(&world, 3, NETWORK);
		for (int j = 0; j < 40; j += gpu_sample())
			world_try(&world, (struct trial[]){ random_trial(&random, 3, 30000) }, 1);
		world_try(&world, &large, 1);
		world_close(&world);
		cr_assert_gt(log_unpacked_bytes(), large.count * sizeof(float));
	}
}

Test(unpack, over_tcp)
{
	check_results();
}

/* Ranks in one process share the port, whose frames to itself need no wire. */
Test(unpack, over_dpdk)
{
	if (!HAVE_DPDK)
		cr_skip_test("the DPDK module was not built");
	setenv("WEFT_TRANSPORTS", "dpdk", 1);
	setenv("WEFT_DPDK_ARGS", "--no-huge -m 128 --no-pci --vdev=net_null0,no-rx=1", 1);
	setenv("WEFT_DPDK_ADDR", "10.7.0.1/24;10.7.0.2/24;10.7.0.3/24", 1);
	check_results();
}

static void disagree(struct world *world, int rank)
{
	struct trial trial = { .type = rank ? ncclFloat : ncclInt32, .count = 100000 };
	ncclResult_t state = ncclSuccess;
	struct part part;

	part_fill(&part, &trial, world->ranks, rank);
	part_call(&part, &trial, world->comms[rank]);
	CUDA(cudaStreamSynchronize(gpu_stream(rank)));
	UNTIL(state != ncclSuccess)
		OK_OR_WHY(ncclCommGetAsyncError(world->comms[rank], &state));
	MUST(state == ncclInvalidUsage);
	part_free(&part);
}

Test(unpack, ranks_that_disagree_are_still_found)
{
	struct world world;

	world_open(&world, 2, NETWORK);
	world_try(&world, &(struct trial){ .type = ncclFloat, .count = 100000 }, 1);
	each_rank(&world, disagree);
	world_close(&world);
}
