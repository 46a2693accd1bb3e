/*
 * The library over Soft-RoCE. This process is rank 0 and has the ports rxe_a*. A child is rank 1
 * and has the ports rxe_b*.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/guest/guest.h"
#include "tests/library/world.h"

static void run_trial(ncclComm_t comm, int rank, const struct trial *trial)
{
	struct part part;

	part_fill(&part, trial, 2, rank);
	OK_OR_WHY(part_call(&part, trial, comm));
	part_check(&part, trial, 2, rank);
}

/*
 * Run small collectives of every kind, and then move a megabyte each way between registered
 * buffers.
 */
static void run_trials(ncclComm_t comm, int rank, uint64_t random)
{
	for (int i = 0; i < 12; i++)
		run_trial(comm, rank, (struct trial[]){ random_trial(&random, 2, 4000) });
	run_trial(comm, rank,
		  &(struct trial){ .collective = WEFT_ALL_GATHER,
				   .type = ncclDouble,
				   .count = MIB / 8,
				   .registered = true });
}

static ncclComm_t join(int rank)
{
	ncclUniqueId id;
	ncclComm_t comm;

	setenv("NCCL_IB_HCA", rank ? "rxe_b" : "rxe_a", 1);
	setenv("NCCL_HOSTID", rank ? "b" : "a", 1);
	setenv("NCCL_COMM_ID", "127.0.0.1:29400", 1);
	library_setup_with_log();
	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclCommInitRank(&comm, 2, id, rank));
	return comm;
}

/* Rank 1 takes a port down while rank 0 is in a call that rank 1 has yet to join. */
static _Noreturn void run_rank_one(void)
{
	ncclComm_t comm;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	comm = join(1);
	run_trials(comm, 1, 1);
	COUNTERS_AWAIT(counters_of(getppid(), ALL_CONNS).library_calls >
		       counters_of(SELF, ALL_CONNS).library_calls);
	set_link("a0", false);
	run_trials(comm, 1, 2);
	_exit(ncclCommDestroy(comm));
}

Test(failover, collectives_hold_when_a_port_is_lost_midway, .fini = guest_restore)
{
	uint64_t first = bytes_sent_by("a0"), second = bytes_sent_by("a1");
	pid_t child = fork();
	ncclComm_t comm;
	int status;

	if (!child)
		run_rank_one();
	comm = join(0);
	run_trials(comm, 0, 1);
	cr_assert_gt(bytes_sent_by("a0"), first + MIB / 2);
	cr_assert_gt(bytes_sent_by("a1"), second + MIB / 2);
	second = bytes_sent_by("a1");
	run_trials(comm, 0, 2);
	cr_assert_gt(bytes_sent_by("a1"), second + MIB);
	OK_OR_WHY(ncclCommDestroy(comm));
	cr_assert(waitpid(child, &status, 0) == child && !status);
	cr_assert_eq(log_moved().in_place, 4 * MIB);
}
