/* How the library follows the topology: which NIC carries what, relays, and negotiated settings. */
#include <dirent.h>
#include <sched.h>

#include "base/text.h"
#include "tests/gpu/adapter.h"
#include "tests/gpu/topology.h"
#include "tests/library/algo_choice.h"

TestSuite(rails, .init = algo_choice_setup);

/* Put the two adapters on separate networks, so that neither rail reaches the other. */
static void add_rails(const char *topology)
{
	adapters_add(ON_GPUS_SWITCH);
	adapters[1]->ports[0].network = 1;
	set_file("NCCL_TOPO_FILE", topology);
}

/* Make new worlds and their trials use host memory. */
static void leave_the_gpu(void)
{
	gpu_hooks = NULL;
	setenv("WEFT_DEVICE", "cpu", 1);
}

/*
 * Run a trial of doubles, and close the world. A load is the bytes that an adapter has sent, as a
 * multiple of the bytes of the trial's count. Headers and credits may add up to 0.1.
 */
static void check_loads(struct world *world, struct trial trial, double load_a, double load_b)
{
	const double wanted[ADAPTERS] = { load_a, load_b };
	uint64_t before[ADAPTERS];

	world_try(world, &trial, 1); /* this makes the connections, whose probes must not count */
	for (int i = 0; i < ADAPTERS; i++)
		before[i] = adapters[i]->counts.bytes;
	world_try(world, &trial, 1);
	world_close(world);
	for (int i = 0; i < ADAPTERS; i++) {
		double load = (double)(adapters[i]->counts.bytes - before[i]) /
			      (double)(trial.count * sizeof(double));

		cr_assert(load >= wanted[i] && load < wanted[i] + 0.1, "rail %d has %g, not %g", i,
			  load, wanted[i]);
	}
}

Test(rails, carry_even_shares_of_a_ring_unless_the_channels_are_limited)
{
	struct trial trial = { WEFT_ALL_GATHER, ncclDouble, .count = 1 << 16 };
	struct world world;

	add_rails(HOST("", NET("a", "02") NET("b", "03")));
	setenv("NCCL_ALGO", "Ring", 1);
	world_open(&world, 4, PAIRS);
	check_loads(&world, trial, 3, 3);
	leave_the_gpu();
	world_open(&world, 4, PAIRS);
	check_loads(&world, trial, 3, 3);
	setenv("NCCL_MAX_NCHANNELS", "1", 1);
	world_open(&world, 4, PAIRS);
	check_loads(&world, trial, 6, 0);
}

Test(rails, of_a_gpu_all_carry_an_all_to_all)
{
	struct world world;

	add_rails(HOST("", NET("a", "02") NET("b", "03")));
	world_open(&world, 2, NETWORK);
	check_loads(&world, (struct trial){ WEFT_ALL_TO_ALL, ncclDouble, .count = 1 << 16 }, 1, 1);
}

Test(rails, have_a_collnet_head_each)
{
	struct trial trial = { WEFT_ALL_REDUCE, ncclDouble, .count = 1 << 16 };
	struct world world;

	add_rails(HOST("", NET("a", "02") NET("b", "03")));
	setenv("WEFT_COLLNET", "1", 1);
	setenv("NCCL_COLLNET_ENABLE", "1", 1);
	setenv("NCCL_ALGO", "CollNet", 1);
	world_open(&world, 4, PAIRS);
	check_loads(&world, trial, 1, 1);
	leave_the_gpu();
	world_open(&world, 6, UNEVEN);
	check_loads(&world, trial, 1, 1);
}

/*
 * Open a world with a rank on each of the first `gpus` GPUs of each host. Unless `setting` is NULL,
 * the last rank alone has it.
 */
static void open_hosts(struct world *world, int hosts, int gpus, const char *setting,
		       const char *value)
{
	ncclUniqueId id;

#ifndef SIMULATED
	cr_skip_test("it needs the simulator's several GPUs");
#endif
	world->ranks = hosts * gpus;
	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < world->ranks; rank++) {
		setenv("NCCL_HOSTID", (char[]){ (char)('a' + rank / gpus), 0 }, 1);
		if (setting && rank == world->ranks - 1)
			setenv(setting, value, 1);
		CUDA(cudaSetDevice(rank % gpus));
		OK_OR_WHY(ncclCommInitRank(&world->comms[rank], world->ranks, id, rank));
	}
	OK_OR_WHY(ncclGroupEnd());
	if (setting)
		unsetenv(setting);
}

/* The trace does not tell which ranks are linked, but the log has a line for each new link. */
static int new_links(int from, int to)
{
	char fact[48];

	snprintf(fact, sizeof(fact), "rank %d sends to rank %d ", from, to);
	return log_count(fact);
}

/* NVLink joins two GPUs, and each shares a PCIe switch with one NIC. */
#define TWO_GPUS(attributes)                                                                       \
	HOST("", PCI_SWITCH("10", GPU(0, attributes, NVLINK(1)) NET("a", "11"))                    \
			 PCI_SWITCH("20", GPU(1, attributes, NVLINK(0)) NET("b", "21")))

Test(rails, are_reached_through_the_gpu_next_to_them)
{
	struct trial trial = { WEFT_ALL_TO_ALL, ncclDouble, .count = 1 << 13 };
	struct world world;

	add_rails(TWO_GPUS(""));
	open_hosts(&world, 2, 2, NULL, NULL);
	check_loads(&world, trial, 4, 4);
	cr_assert_eq(new_links(0, 3), 0);
	/* One rank's NCCL_CROSS_NIC holds for all. With no relay either, GPUs must use far NICs. */
	setenv("NCCL_PXN_DISABLE", "1", 1);
	open_hosts(&world, 2, 2, "NCCL_CROSS_NIC", "0");
	check_loads(&world, trial, 4, 4);
	cr_assert_eq(new_links(0, 3), 1);
	unsetenv("NCCL_PXN_DISABLE");
	/* Rings alternate between the rails, so the last of three hosts must relay. */
	setenv("NCCL_ALGO", "Ring", 1);
	trial = (struct trial){ WEFT_ALL_GATHER, ncclDouble, .count = 1 << 15 };
	open_hosts(&world, 3, 2, NULL, NULL);
	check_loads(&world, trial, 7.5, 7.5);
}

Test(rails, two_nvlinks_serve_gpus_that_have_none_between_them)
{
	struct world world;
	uint64_t random = 8;

	set_file("NCCL_TOPO_FILE",
		 HOST("", GPU(0, "sm='80'", NVLINK(1)) GPU(1, "sm='80'", NVLINK(0) NVLINK(2))
				  GPU(2, "sm='90'", NVLINK(1))));
	setenv("NCCL_ALGO", "Direct", 1);
	open_hosts(&world, 1, 3, "NCCL_MAX_NCHANNELS", "5");
	cr_assert_eq(log_count(" 5 blocks", " 80 to 90"), 3);
	for (int i = 0; i < 2 * WEFT_COLLECTIVES; i++) {
		struct trial trial = random_trial(&random, 3, 60000);

		trial_set_collective(&trial, i % WEFT_COLLECTIVES);
		world_try(&world, &trial, 1);
	}
	world_close(&world);
	cr_assert_eq(new_links(0, 2), 0);
}

/* The root of a tree has fewer workers than other ranks, yet all must slice the data alike. */
Test(rails, all_ranks_of_a_tree_slice_the_data_alike)
{
	struct world world;

	setenv("NCCL_ALGO", "Tree", 1);
	setenv("NCCL_PROTO", "Simple", 1);
	open_hosts(&world, 1, 3, "NCCL_MAX_NCHANNELS", "6");
	world_try(&world, &(struct trial){ WEFT_ALL_REDUCE, ncclDouble, .count = 40000 }, 1);
	world_close(&world);
	cr_assert_eq(log_count(" 6 blocks"), 3);
}

static int lines_with(const char *path, const char *word)
{
	FILE *file = fopen(path, "r");
	char line[1024];
	int count = 0;

	MUST(file);
	while (fgets(line, sizeof(line), file))
		if (strstr(line, word))
			count++;
	fclose(file);
	return count;
}

Test(rails, hosts_of_one_clique_fuse_their_topologies)
{
	char dump[64];
	struct world world;

	weft_text_copy(dump, sizeof(dump), set_file("NCCL_TOPO_DUMP_FILE", ""));
	setenv("NCCL_TOPO_DUMP_FILE_RANK", "3", 1);
	for (int fused = 0; fused < 2; fused++) {
		set_file("NCCL_TOPO_FILE",
			 fused ? TWO_GPUS("clique='7' multicast='1'") : TWO_GPUS(""));
		open_hosts(&world, 3, 2, NULL, NULL);
		world_close(&world);
		cr_assert_eq(lines_with(dump, "<gpu "), fused ? 6 : 2);
		cr_assert_eq(lines_with(dump, "rank=\"2\""), 1);
		cr_assert_eq(log_count("clique of 3 hosts", "with multicast", "without fabric"),
			     fused ? 6 : 0);
	}
}

static bool is_proxy_on_cpu_one(const char *task)
{
	cpu_set_t cpus;
	char name[32];

	if (!weft_text_read(name, sizeof(name), "/proc/self/task/%s/comm", task) ||
	    strcmp(name, "weft-proxy") != 0)
		return false;
	MUST(!sched_getaffinity((pid_t)strtol(task, NULL, 10), sizeof(cpus), &cpus));
	return CPU_COUNT(&cpus) == 1 && CPU_ISSET(1, &cpus);
}

Test(rails, a_proxy_runs_on_the_cores_near_its_nic)
{
	struct world world;
	cpu_set_t cpus;
	int near_proxies = 0;
	DIR *tasks;

	if (sched_getaffinity(0, sizeof(cpus), &cpus) || !CPU_ISSET(0, &cpus) ||
	    !CPU_ISSET(1, &cpus))
		cr_skip_test("it needs the first two cores");
	set_file("NCCL_TOPO_FILE", HOST("affinity='2'", "<nic><net name='lo'/></nic>"));
	world_open(&world, 2, NETWORK);
	world_try(&world, &(struct trial){ .count = 1 }, 1);
	tasks = opendir("/proc/self/task");
	MUST(tasks);
	for (const struct dirent *task = readdir(tasks); task; task = readdir(tasks))
		if (is_proxy_on_cpu_one(task->d_name))
			near_proxies++;
	closedir(tasks);
	world_close(&world);
	cr_assert_eq(near_proxies, 2);
}

Test(rails, a_bad_topology_fails_the_init)
{
	check_init_fails("NCCL_TOPO_FILE", set_file("TEST_FILE", "<system version='1'>\n<cpu>"),
			 "line 2");
}
