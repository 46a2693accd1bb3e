/* The options of single calls, and what a program can ask about the library. */
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "tests/programs/program.h"

static void every_collective(struct rank *self, ncclComm_t comm, int seed,
			     const ncclCollConfig_t *config)
{
	const size_t count = 20000;
	size_t own = self->number * count;
	cudaStream_t stream = self->stream;
	float *in = sequence(self, seed, self->number, 2 * count), *out[8];

	for (int i = 0; i < 8; i++)
		out[i] = zeros(self, 2 * count);
	NCCL(ncclAllReduceConfig, in, out[0], count, ncclFloat, ncclSum, comm, stream, config);
	NCCL(ncclBroadcastConfig, in, out[1], count, ncclFloat, 1, comm, stream, config);
	NCCL(ncclReduceConfig, in, out[2], count, ncclFloat, ncclSum, 1, comm, stream, config);
	NCCL(ncclReduceScatterConfig, in, out[3], count, ncclFloat, ncclSum, comm, stream, config);
	NCCL(ncclScatterConfig, in, out[4], count, ncclFloat, 1, comm, stream, config);
	NCCL(ncclAllGatherConfig, in, out[5], count, ncclFloat, comm, stream, config);
	NCCL(ncclAlltoAllConfig, in, out[6], count, ncclFloat, comm, stream, config);
	NCCL(ncclGatherConfig, in, out[7], count, ncclFloat, 1, comm, stream, config);
	CUDA(cudaStreamSynchronize(stream));
	expect_sum(self, out[0], seed, 2, 0, count);
	expect(self, out[1], seed, 1, 0, count);
	expect_sum(self, out[2], seed, self->number ? 2 : 0, 0, count);
	expect_sum(self, out[3], seed, 2, own, count);
	expect(self, out[4], seed, 1, own, count);
	for (int peer = 0; peer < 2; peer++) {
		expect(self, out[5] + peer * count, seed, peer, 0, count);
		expect(self, out[6] + peer * count, seed, peer, own, count);
		if (self->number)
			expect(self, out[7] + peer * count, seed, peer, 0, count);
	}
}

PROGRAM(config_forms, .ranks = 2, .layouts = THREADS)
{
	ncclComm_t comm = join(self, NULL);
	ncclConfigExt_t foreign = { .key = { .vendorId = 0x123456, .optionId = 1 }, .val.i = 5 };
	ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;

	every_collective(self, comm, 1, NULL);
	every_collective(self, comm, 2, &config);
	config.ext = &foreign;
	config.minCTAs = 1;
	config.maxCTAs = 2;
	config.nvlsCTAs = 1;
	config.cgaClusterSize = 1;
	config.CTAPolicy = NCCL_CTA_POLICY_EFFICIENCY;
	config.userProfilerTag = 7;
	every_collective(self, comm, 3, &config);
	config.algSelection = "tree"; /* which only all-reduce has */
	config.forceAlgSelection = 0;
	every_collective(self, comm, 4, &config);
}

static ncclResult_t sum_with(struct rank *self, struct sum *sum, const char *selection, int force)
{
	ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
	ncclResult_t result;

	config.algSelection = selection;
	config.forceAlgSelection = force;
	result = CALL(ncclAllReduceConfig, sum->in, sum->out, sum->count, ncclFloat, ncclSum,
		      sum->comm, self->stream, &config);
	note(self, "\"%s\" with force %d returns %d", selection, force, result);
	if (result == ncclSuccess)
		sum_check(self, sum, self->stream);
	return result;
}

/* A name is the start of those of NCCL's kernels, in any case. */
PROGRAM(algorithm_selections, .ranks = 2, .layouts = THREADS | HOSTS)
{
	static const char *const selections[] = {
		"",      "ring",      "Tree",   "RING_SIMPLE", "ring_ll", "TREE_LL", "TREE_SIMPLE",
		"^ring", "ring,tree", " ring ", "nvls,ring"
	};
	struct sum sum = sum_prepare(self, join(self, NULL), 1, 10000);

	for (size_t i = 0; i < sizeof(selections) / sizeof(*selections); i++)
		require_result(sum_with(self, &sum, selections[i], 1), ncclSuccess);
}

/* Ranks on one GPU have no NVLS, PAT has no all-reduce, and the symmetric kernels need windows. */
PROGRAM(impossible_selections, .ranks = 2, .layouts = THREADS)
{
	static const char *const selections[] = { "pat", "bogus", "simple", "nvls", "symk" };
	struct sum sum = sum_prepare(self, join(self, NULL), 1, 10000);

	for (size_t i = 0; i < sizeof(selections) / sizeof(*selections); i++) {
		require_result(sum_with(self, &sum, selections[i], 0), ncclSuccess);
		require_result(sum_with(self, &sum, selections[i], 1), ncclInvalidArgument);
	}
	require_result(sum_with(self, &sum, "ring", 2), ncclInvalidArgument);
	all_reduce(self, sum.comm, 2, 10000);
}

/* The event must wait for what is ahead on the stream, but not for the call's own peers. */
PROGRAM(launch_completion_event, .ranks = 2, .layouts = THREADS | PROCESSES)
{
	ncclComm_t comm = join(self, NULL);
	ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
	struct sum ahead = sum_prepare(self, comm, 1, 1000), sum = sum_prepare(self, comm, 2, 1000);
	cudaEvent_t event = new_event();

	config.launchCompletionEvent = event;
	all_reduce(self, comm, 3, 1000);
	barrier();
	if (self->number) {
		barrier();
		sum_start(&ahead, self->stream);
		barrier();
	} else {
		sum_start(&ahead, self->stream);
	}
	NCCL(ncclAllReduceConfig, sum.in, sum.out, sum.count, ncclFloat, ncclSum, comm,
	     self->stream, &config);
	if (!self->number) {
		usleep(20 * 1000);
		REQUIRE(cudaEventQuery(event) == cudaErrorNotReady);
		barrier();
		reach(PLACE("waiting for the event"));
		while (cudaEventQuery(event) == cudaErrorNotReady)
			usleep(100);
		barrier();
	}
	sum_check(self, &ahead, self->stream);
	sum_check(self, &sum, self->stream);
	CUDA(cudaEventDestroy(event));
}

/* A program built for 2.29 passes a short structure, and the library must write nothing beyond it.
 */
PROGRAM(properties, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	const size_t old_size = offsetof(ncclCommProperties_t, commHash);
	ncclComm_t comm = join(self, NULL);
	ncclCommProperties_t all = NCCL_COMM_PROPERTIES_INITIALIZER, old = all, unset = { 0 };
	uint64_t *hash = (uint64_t *)zeros(self, 2), first_hash;

	NCCL(ncclCommQueryProperties, comm, &all);
	note(self,
	     "nvmlDev %d, deviceApiSupport %d, multimemSupport %d, ginType %d, nLsaTeams %d, "
	     "hostRmaSupport %d, railedGinType %d, ginMinStride %d, ginConnectionType %d, "
	     "devCommRuntimeVersionSize %zu, cftSupport %d",
	     all.nvmlDev, all.deviceApiSupport, all.multimemSupport, all.ginType, all.nLsaTeams,
	     all.hostRmaSupport, all.railedGinType, all.ginMinStride, all.ginConnectionType,
	     all.devCommRuntimeVersionSize, all.cftSupport);
	REQUIRE(all.rank == self->number && all.nRanks == 2 && all.cudaDev == self->device);
	copy(self, hash, &all.commHash, sizeof(*hash));
	NCCL(ncclBcast, hash, 1, ncclUint64, 0, comm, self->stream);
	CUDA(cudaStreamSynchronize(self->stream));
	copy(self, &first_hash, hash, sizeof(*hash));
	REQUIRE(all.commHash && all.commHash == first_hash);

	old.size = old_size;
	old.version = NCCL_VERSION(2, 29, 7);
	memset((char *)&old + old_size, 0x55, sizeof(old) - old_size);
	NCCL(ncclCommQueryProperties, comm, &old);
	REQUIRE(old.rank == self->number && old.nRanks == 2);
	for (size_t i = old_size; i < sizeof(old); i++)
		REQUIRE(((char *)&old)[i] == 0x55);
	RETURNS(ncclInvalidUsage, ncclCommQueryProperties, comm, &unset);
}

/* A typed read needs the setting's own type. The read by key gives any setting as text. */
PROGRAM(parameters, .ranks = 1, .layouts = THREADS, .setting = "NCCL_IB_TIMEOUT=22")
{
	ncclEncryptionConfig_t plain = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
	ncclParamHandle_t handle = NULL;
	const char *text, **keys;
	int length, count;
	uint8_t timeout;
	bool listed = false;

	RETURNS(ncclInvalidArgument, ncclParamBind, &handle, "NCCL_NO_SUCH_SETTING");
	REQUIRE(!handle);
	RETURNS(ncclInvalidArgument, ncclParamGetParameter, "NCCL_NO_SUCH_SETTING", &text, &length);
	RETURNS(ncclInvalidArgument, ncclParamGetI32, NULL, &count);
	NCCL(ncclParamBind, &handle, "NCCL_IB_TIMEOUT");
	NCCL(ncclParamGetU8, handle, &timeout);
	REQUIRE(timeout == 22);
	NCCL(ncclParamGetParameter, "NCCL_IB_TIMEOUT", &text, &length);
	REQUIRE(!strcmp(text, "22") && length == 2);
	NCCL(ncclParamBind, &handle, "NCCL_DEBUG_FILE");
	NCCL(ncclParamGetStr, handle, &text);
	REQUIRE(text && !*text);
	NCCL(ncclParamGetAllParameterKeys, &keys, &count);
	for (int i = 0; i < count; i++) {
		NCCL(ncclParamBind, &handle, keys[i]);
		NCCL(ncclParamGetParameter, keys[i], &text, &length);
		note(self, "%s is \"%s\"", keys[i], text);
		listed |= !strcmp(keys[i], "NCCL_DEBUG");
	}
	REQUIRE(listed);
	CALL(ncclParamDumpAll);
	NCCL(ncclSetEncryption, &plain);
	all_reduce(self, join(self, NULL), 1, 1000);
}
