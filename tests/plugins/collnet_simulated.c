/* The CollNet tables on the simulated adapter, and on GPU memory that the CPU cannot touch. */
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/plugins/team.h"
#include "tests/rdma/simulated.h"
#include "tests/support/counters.h"
#include "tests/support/deadline.h"

#define RANKS 3
#define GPU_BYTES (2 * RANK_BYTES)
#define SHARE (30 * KIB + 4) /* Three shares are more than one of the ring's chunks. */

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

	MUST(NET_CALL(team->table, coll_entry(team->table, COLL_IFLUSH), void *, void *, int,
		      void *, void **)(member->comm, member->memory, 4096, member->mhandle,
				       &request) == OK);
	MUST(!request);
}

Test(collnet_simulated, gpu_memory_is_staged_and_a_failed_copy_is_an_error)
{
	struct call call = { ALL_REDUCE, WEFT_INT8, WEFT_SUM, .bytes = 8 };
	struct net table = coll_init(ABI_NEWEST);
	struct team team;
	int result;

	team_open(&team, &table, RANKS);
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

/* Every connection is on RDMA, and none still has a lane on port a. */
static bool has_left_port_a(void)
{
	return counters_of(SELF, ALL_CONNS).routes[WEFT_ON_ITS_PATH] == 2 * RANKS &&
	       lanes_on(SELF, ALL_CONNS, "ib").up == 2 * RANKS &&
	       lanes_on(SELF, ALL_CONNS, "ib/a").up == 0;
}

/* Run the collectives, and check that TCP carried none of their data. Returns the bytes sent. */
static uint64_t exercise_over_rdma(const struct team *team)
{
	uint64_t rdma_bytes = lanes_on(SELF, SENDERS, "ib").bytes;
	uint64_t tcp_bytes = lanes_on(SELF, SENDERS, "tcp").bytes;

	team_exercise(team, SHARE);
	cr_assert_eq(lanes_on(SELF, SENDERS, "tcp").bytes, tcp_bytes);
	return lanes_on(SELF, SENDERS, "ib").bytes - rdma_bytes;
}

/*
 * Run a ring over the ports a, b and c, take port a down, and check that its traffic fails over to
 * the other ports. Returns the bytes that TCP carried during the failover.
 */
static uint64_t lose_a_port(void)
{
	struct sim_device *port_a = sim_add_device("a", ROCE, 1);
	uint64_t bytes, tcp_bytes;
	struct net table;
	struct team team;

	sim_add_device("b", ROCE, 1)->scatter = true;
	sim_add_device("c", ROCE, 1);
	setenv("WEFT_TRANSPORTS", "ib,tcp", 1);
	/* The port's event causes the failover. A slow machine must not cause another. */
	setenv("WEFT_STALL_MS", "60000", 1);
	table = coll_init(ABI_NEWEST);
	cr_assert_eq(net_devices(&table), RANKS);
	team_open(&team, &table, RANKS);
	bytes = exercise_over_rdma(&team);
	cr_assert(bytes > 10 * SHARE && lanes_on(SELF, SENDERS, "ib/a").bytes > SHARE);

	set_port(port_a, false);
	team_exercise(&team, SHARE);
	COUNTERS_AWAIT(has_left_port_a());
	/* Rank 0 is on port a. The connection from it and the connection to it each lost a lane. */
	cr_assert_eq(counters_of(SELF, SENDERS).failovers, 2);
	cr_assert_eq(exercise_over_rdma(&team), bytes);
	tcp_bytes = lanes_on(SELF, SENDERS, "tcp").bytes;
	team_close(&team);
	coll_finalize(&table);
	return tcp_bytes;
}

/* On a slow machine TCP may carry data until the backup lanes are up, but not afterwards. */
Test(collnet_simulated, the_ring_fails_over_to_another_rdma_port)
{
	lose_a_port();
}

/* A connection waits 120 ms for a backup lane before it uses TCP, so this is a bound on time. */
Test(deadline_collnet, a_backup_lane_is_up_before_tcp_is_needed)
{
	uint64_t tcp_bytes = lose_a_port();

	if (deadlines_are_checked())
		cr_assert_eq(tcp_bytes, 0);
}
