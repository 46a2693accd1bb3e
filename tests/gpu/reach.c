/* Hosts with several GPUs: which pairs use each other's memory, and where contexts are made. */
#include <dlfcn.h>
#include <stdio.h>

#include "tests/gpu/adapter.h"
#include "tests/gpu/topology.h"
#include "tests/sim/gpu.h"

#define BARE(n) GPU(n, "", "")
#define AMD "arch='x86_64' vendor='AuthenticAMD'"
#define INTEL "arch='x86_64' vendor='GenuineIntel'"

static void setup(void)
{
	library_setup_with_log();
	gpu_setup();
}

TestSuite(reach, .init = setup);

static void exchange_on_own_gpu(struct world *world, int rank)
{
	CUDA(cudaSetDevice(rank));
	rank_try(world->comms[rank], &(struct trial){ WEFT_ALL_TO_ALL, ncclInt32, .count = 30000 },
		 world->ranks, rank);
}

static long log_size(void)
{
	FILE *log = fopen(getenv("NCCL_DEBUG_FILE"), "re");
	long size;

	MUST(log && !fseek(log, 0, SEEK_END));
	size = ftell(log);
	fclose(log);
	return size;
}

/* Whether the log, from an offset on, says that one rank sends to another through GPU memory. */
static bool sends_by_p2p(long offset, int from, int to)
{
	FILE *log = fopen(getenv("NCCL_DEBUG_FILE"), "re");
	char line[512], fact[48];
	bool found = false;

	MUST(log && !fseek(log, offset, SEEK_SET));
	snprintf(fact, sizeof(fact), "rank %d sends to rank %d ", from, to);
	while (!found && fgets(line, sizeof(line), log))
		found = strstr(line, fact);
	fclose(log);
	MUST(found && (strstr(line, "via P2P") || strstr(line, "via SHM")));
	return strstr(line, "via P2P");
}

/* Exchange data among the first GPUs. Gives P or s for the pairs 0-1, 0-2 and 1-2: P2P or SHM. */
static const char *transports(int gpus)
{
	static char letters[4];
	struct world world = { .ranks = gpus };
	long offset = log_size();

	OK_OR_WHY(ncclCommInitAll(world.comms, gpus, NULL));
	each_rank(&world, exchange_on_own_gpu);
	world_close(&world);
	memset(letters, 0, sizeof(letters));
	for (int b = 1; b < gpus; b++) {
		for (int a = 0; a < b; a++) {
			MUST(sends_by_p2p(offset, a, b) == sends_by_p2p(offset, b, a));
			letters[a + b - 1] = sends_by_p2p(offset, a, b) ? 'P' : 's';
		}
	}
	return letters;
}

Test(reach, is_decided_for_each_pair)
{
	setenv("SIM_GPU_LINKS", "n-n", 1);
	cr_assert_str_eq(transports(3), "PsP");
}

Test(reach, over_pcie_ends_at_the_host_bridge_unless_the_level_says_otherwise)
{
	setenv("SIM_GPU_LINKS", "ppp", 1);
	set_file("NCCL_TOPO_FILE", HOST(INTEL, PCI_SWITCH("10", BARE(0) BARE(1)) BARE(2)));
	cr_assert_str_eq(transports(3), "Pss");
	setenv("NCCL_P2P_LEVEL", "PHB", 1);
	cr_assert_str_eq(transports(3), "PPP");
	setenv("NCCL_P2P_LEVEL", "nvl", 1);
	setenv("SIM_GPU_LINKS", "ppn", 1);
	cr_assert_str_eq(transports(3), "ssP");
	setenv("NCCL_P2P_LEVEL", "LOC", 1);
	cr_assert_str_eq(transports(3), "sss");
}

Test(reach, tells_one_pcie_switch_from_several)
{
	setenv("SIM_GPU_LINKS", "ppp", 1);
	set_file("NCCL_TOPO_FILE",
		 HOST(INTEL, PCI_SWITCH("10", PCI_SWITCH("11", BARE(0) BARE(1))
						      PCI_SWITCH("12", BARE(2)))));
	cr_assert_str_eq(transports(3), "PPP");
	setenv("NCCL_P2P_LEVEL", "PIX", 1);
	cr_assert_str_eq(transports(3), "Pss");
}

Test(reach, crosses_an_amd_processor_only_for_a_pair)
{
	setenv("SIM_GPU_LINKS", "ppp", 1);
	set_file("NCCL_TOPO_FILE", HOST(AMD, BARE(0) BARE(1) BARE(2)));
	cr_assert_str_eq(transports(2), "P");
	cr_assert_str_eq(transports(3), "sss");
}

static void run_seeing_only_own_gpu(int rank)
{
	ncclUniqueId id;
	ncclComm_t comm;

	setenv("CUDA_VISIBLE_DEVICES", rank ? "1" : "0", 1);
	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclCommInitRank(&comm, 2, id, rank));
	rank_try(comm, &(struct trial){ .type = ncclFloat, .count = 500000 }, 2, rank);
	OK_OR_WHY(ncclCommDestroy(comm));
	MUST(sim_gpu_contexts() == WEFT_BIT(rank));
}

/* Only the stand-in NVML knows that the two GPUs have NVLink. */
Test(reach, extends_over_nvlink_to_a_hidden_gpu)
{
	cr_assert(dlopen(SIM_NVML, RTLD_NOW));
	gpu_in_processes(2, run_seeing_only_own_gpu);
	cr_assert(sends_by_p2p(0, 0, 1));
}

Test(reach, extends_to_a_hidden_gpu_without_vmm_too)
{
	cr_assert(dlopen(SIM_NVML, RTLD_NOW));
	setenv("SIM_NO_VMM", "1", 1);
	gpu_in_processes(2, run_seeing_only_own_gpu);
	cr_assert(sends_by_p2p(0, 0, 1));
}

Test(reach, falls_back_with_a_warning_if_the_driver_denies_a_hidden_gpu)
{
	cr_assert(dlopen(SIM_NVML, RTLD_NOW));
	setenv("SIM_GPU_LINKS", "---", 1);
	gpu_in_processes(2, run_seeing_only_own_gpu);
	cr_assert_not(sends_by_p2p(0, 0, 1));
	cr_assert_gt(log_count("cannot map the GPU memory of rank"), 0);
}

/* Ranks 0 and 1 are done and gone before rank 2 calls. So small a broadcast uses only one route. */
static void broadcast_to_a_late_rank(enum data_path path)
{
	const struct trial trial = { WEFT_BROADCAST, ncclFloat, .count = 256 };
	struct world world = { .ranks = 3 };

	gpu_select_path(path);
	OK_OR_WHY(ncclCommInitAll(world.comms, 3, NULL));
	for (int rank = 0; rank < 3; rank++) {
		CUDA(cudaSetDevice(rank));
		rank_try(world.comms[rank], &trial, 3, rank);
		OK_OR_WHY(ncclCommDestroy(world.comms[rank]));
	}
}

Test(reach, a_rank_may_leave_before_a_late_one_has_called)
{
	set_file("NCCL_TOPO_FILE",
		 HOST("", GPU(0, "", NVLINK(1) NVLINK(2)) GPU(1, "", NVLINK(2)) BARE(2)));
	setenv("NCCL_ALGO", "Ring", 1);
	broadcast_to_a_late_rank(PEER_MEMORY);
	broadcast_to_a_late_rank(THROUGH_HOST);
}

static void settle(ncclComm_t comm)
{
	ncclResult_t state = ncclInProgress;

	UNTIL(state != ncclInProgress)
		OK_OR_WHY(ncclCommGetAsyncError(comm, &state));
	OK_OR_WHY(state);
}

static void abort_on_a_new_thread(struct world *world, int rank)
{
	CUcontext context;

	OK_OR_WHY(ncclCommAbort(world->comms[rank]));
	MUST(!cuCtxGetCurrent(&context) && !context);
}

/* A non-blocking init, a registration and a call each run on threads of the library's own. */
static void use_every_thread(int rank)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	struct world own = { .ranks = 1 };
	void *memory, *registration;
	ncclUniqueId id;

	config.blocking = 0;
	CUDA(cudaSetDevice(rank + 1));
	OK_OR_WHY(ncclGetUniqueId(&id));
	MUST(ncclCommInitRankConfig(own.comms, 2, id, rank, &config) == ncclInProgress);
	settle(own.comms[0]);
	OK_OR_WHY(ncclMemAlloc(&memory, MIB));
	OK_OR_WHY(ncclCommRegister(own.comms[0], memory, MIB, &registration));
	MUST(ncclAllReduce(memory, memory, 1000, ncclFloat, ncclSum, own.comms[0], NULL) ==
	     ncclInProgress);
	settle(own.comms[0]);
	CUDA(cudaDeviceSynchronize());
	each_rank(&own, abort_on_a_new_thread);
	OK_OR_WHY(ncclMemFree(memory));
	MUST(sim_gpu_contexts() == WEFT_BIT(rank + 1));
}

Test(reach, makes_no_context_on_a_gpu_that_the_rank_does_not_use)
{
	gpu_in_processes(2, use_every_thread);
}

Test(reach, a_grouped_init_leaves_the_thread_as_it_was)
{
	struct world world = { .ranks = 2 };
	int device;

	OK_OR_WHY(ncclCommInitAll(world.comms, 2, (int[]){ 1, 2 }));
	world_close(&world);
	cr_assert_eq(sim_gpu_contexts(), WEFT_BIT(1) | WEFT_BIT(2));
	OK_OR_WHY(ncclCommInitAll(world.comms, 1, (int[]){ 2 }));
	OK_OR_WHY(ncclCommDestroy(world.comms[0]));
	world_open(&world, 1, SHARED);
	OK_OR_WHY(ncclCommCuDevice(world.comms[0], &device));
	cr_assert_eq(device, 0);
	world_close(&world);
}

Test(reach, a_call_for_another_gpu_leaves_the_threads_own_current)
{
	ncclComm_t comm;
	int device;

	OK_OR_WHY(ncclCommInitAll(&comm, 1, (int[]){ 1 }));
	CUDA(cudaSetDevice(2));
	OK_OR_WHY(ncclCommDestroy(comm));
	CUDA(cudaGetDevice(&device));
	cr_assert_eq(device, 2);
}

/* Only rank 0 forbids it, so rank 1 by itself would map the other's memory. */
Test(reach, needs_the_consent_of_both_ranks)
{
	struct world world = { .ranks = 2 };
	ncclUniqueId id;

	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++) {
		setenv("NCCL_P2P_LEVEL", rank ? "SYS" : "LOC", 1);
		CUDA(cudaSetDevice(rank));
		OK_OR_WHY(ncclCommInitRank(&world.comms[rank], 2, id, rank));
	}
	OK_OR_WHY(ncclGroupEnd());
	each_rank(&world, exchange_on_own_gpu);
	world_close(&world);
	cr_assert(!sends_by_p2p(0, 0, 1) && !sends_by_p2p(0, 1, 0));
}

struct over_rdma {
	bool slots_on_gpu, flushes;
};

/* A flush is the only RDMA read that Weft makes. */
static struct over_rdma run_over_rdma(const char *topology)
{
	uint64_t reads = adapters[0]->counts.reads, bytes = adapters[0]->counts.bytes;
	struct over_rdma result;
	struct world world;

	set_file("NCCL_TOPO_FILE", topology);
	gpu_world_open(&world, 2, VIA_NETWORK);
	world_try(&world, &(struct trial){ .type = ncclFloat, .count = 25000 }, 1);
	result =
		(struct over_rdma){ adapters_gpu_regions() > 0, adapters[0]->counts.reads > reads };
	world_close(&world);
	MUST(adapters[0]->counts.bytes - bytes >= 200000);
	return result;
}

#define GRACE_GPU GPU(0, "", "<c2c bw='45000' count='10'/>")

Test(reach, hopper_flushes_only_on_grace_beside_its_nic_or_when_forced)
{
	const char *x86 = HOST("", PCI_SWITCH("10", BARE(0) NET("a", "02")));
	struct over_rdma through_grace;

	adapters_add(ON_GPUS_SWITCH);
	setenv("NCCL_IB_HCA", "=a", 1);
	setenv("SIM_HOPPER", "1", 1);
	cr_assert_not(run_over_rdma(x86).flushes);
	cr_assert(run_over_rdma(HOST("", PCI_SWITCH("10", GRACE_GPU NET("a", "02")))).flushes);
	through_grace = run_over_rdma(HOST("", GRACE_GPU NET("a", "02")));
	cr_assert(through_grace.slots_on_gpu && !through_grace.flushes);
	setenv("NCCL_NET_FORCE_FLUSH", "1", 1);
	cr_assert(run_over_rdma(x86).flushes);
}

Test(reach, of_a_nic_tells_one_pcie_switch_from_several)
{
	const char *two_switches =
		HOST("", PCI_SWITCH("10", BARE(0) PCI_SWITCH("11", NET("a", "02"))));

	adapters_add(ON_GPUS_SWITCH);
	setenv("NCCL_IB_HCA", "=a", 1);
	cr_assert(run_over_rdma(two_switches).slots_on_gpu);
	setenv("NCCL_NET_GDR_LEVEL", "PIX", 1);
	cr_assert_not(run_over_rdma(two_switches).slots_on_gpu);
	cr_assert(run_over_rdma(HOST("", PCI_SWITCH("10", BARE(0) NET("a", "02")))).slots_on_gpu);
}
