/* As stalls.c, for RoCE on simulated spines. The one that carries most goes silent. */
#include "tests/bench/stalls.h"
#include "tests/rdma/simulated.h"
#include "tests/support/job.h"

#define SPINES 4

static uint64_t stall_of(struct sim_spine *spines, int round)
{
	struct sim_spine *busiest = spines;
	struct job job;

	for (int i = 0; i < SPINES; i++)
		spines[i].mbps = 1000;
	job_start(&job, "NCCL_IB_HCA=b");
	job_run(&job, 1000 + 13 * (uint64_t)round);
	sim_lock();
	for (int i = 0; i < SPINES; i++)
		spines[i].bytes = 0;
	sim_unlock();
	job_run(&job, 50);
	sim_lock();
	for (int i = 0; i < SPINES; i++)
		busiest = spines[i].bytes > busiest->bytes ? &spines[i] : busiest;
	busiest->mbps = 0;
	sim_unlock();
	job.stream.longest_gap = 0;
	job_run(&job, 300);
	job_move(&job, STREAM_BYTES);
	job_end(&job);
	MUST(!lanes_on(SELF, NEWEST_SENDER, "tcp").bytes);
	return job.stream.longest_gap;
}

Test(roce, spines)
{
	uint64_t stalls[ROUNDS];

	sim_add_device("a", ROCE, 1);
	sim_add_device("b", ROCE, 1);
	setenv("NCCL_IB_HCA", "a", 1);
	sim_fabric()->spine_count = SPINES;
	for (int round = 0; round < ROUNDS; round++)
		stalls[round] = stall_of(sim_fabric()->spines, round);
	report("One of four spines silent", "on the others", stalls, ROUNDS);
}
