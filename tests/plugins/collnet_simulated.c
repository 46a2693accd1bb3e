/* The CollNet tables on the simulated adapter, and on GPU memory that the CPU cannot touch. */
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/plugins/team.h"
#include "tests/rdma/simulated.h"

#define GPU_BYTES (2 * RANK_BYTES)
#define SHARE (30 * KIB + 4) /* three of them are more than a piece */

/* Rank 0 registers a pointer, rank 1 a dma-buf, and the others stay in host memory. */
static void move_to_gpu(struct team *team)
{
	int fd = memfd_create("gpu", MFD_CLOEXEC);
	char *pointer = mmap(NULL, GPU_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *view;
	struct member *members = team->members;
	char text[64];

	MUST(fd >= 0 && !ftruncate(fd, GPU_BYTES));
	view = mmap(NULL, GPU_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	snprintf(text, sizeof(text), "%d %p", fd, (void *)pointer);
	setenv("SIM_GPU", text, 1);
	MUST(dlopen(SIM_FOLDER "/libcuda.so.9", RTLD_NOW | RTLD_LOCAL));
	for (int rank = 0; rank < 2; rank++) {
		MUST(net_dereg(team->table, members[rank].comm, members[rank].mhandle) == OK);
		free(members[rank].memory);
		members[rank].memory = pointer + (size_t)rank * RANK_BYTES;
		members[rank].view = view + (size_t)rank * RANK_BYTES;
	}
	MUST(net_reg(team->table, members[0].comm, pointer, RANK_BYTES, GPU_MEMORY,
		     &members[0].mhandle) == OK);
	MUST(NET_CALL(team->table, REG_MR_DMABUF, void *, void *, size_t, int, uint64_t, int,
		      void **)(members[1].comm, members[1].memory, RANK_BYTES, GPU_MEMORY,
			       RANK_BYTES, fd, &members[1].mhandle) == OK);
}

static void check_nothing_to_flush(const struct team *team)
{
	const struct member *member = team->members;
	void *request = &request;

	MUST(NET_CALL(team->table, coll_entry(team->table, 104), void *, void *, int, void *,
		      void **)(member->comm, member->memory, 4096, member->mhandle, &request) ==
	     OK);
	MUST(!request);
}

Test(collnet_simulated, gpu_memory_is_staged_and_a_failed_copy_is_an_error)
{
	struct call call = { ALL_REDUCE, WEFT_INT8, WEFT_SUM, .bytes = 8 };
	struct net table = coll_init(ABI_NEWEST);
	struct team team;
	int result;

	team_open(&team, &table, 3);
	move_to_gpu(&team);
	team_exercise(&team, SHARE);
	check_nothing_to_flush(&team);
	setenv("SIM_GPU_FAILS", "1", 1);
	MUST(call_post(&team, &call, 0) == OK);
	UNTIL((result = call_test(&team, &call, 0)) != OK)
		;
	cr_assert(result == SYSTEM_ERROR && capture_count(WEFT_WARN, "libcuda.so gave error 1"));
	team_close(&team);
	coll_finalize(&table);
}

Test(collnet_simulated, the_ring_runs_over_rdma_and_outlives_a_port)
{
	struct sim_device *first = sim_add_device("a", ROCE, 1);
	struct net table;
	struct team team;
	struct lanes lanes;

	sim_add_device("b", ROCE, 1)->scatter = true;
	sim_add_device("c", ROCE, 1);
	setenv("WEFT_TRANSPORTS", "ib,tcp", 1);
	table = coll_init(ABI_NEWEST);
	cr_assert_eq(net_devices(&table), 3);
	team_open(&team, &table, 3);
	team_exercise(&team, SHARE);
	set_port(first, false);
	team_exercise(&team, SHARE);
	cr_assert(capture_count(WEFT_WARN, "; now on ")); /* another port, or TCP if that is slow */
	team_close(&team);
	lanes = closed_lanes(false);
	cr_assert(bytes_by(&lanes, "ib") > 10 * SHARE);
	coll_finalize(&table);
}
