/* A GPU communicator's thread: it is the network's proxy, and it acts on what kernels report. */
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/loop.h"
#include "collectives/gpu/executor.h"
#include "collectives/gpu/gpu.h"

#define LOOK_NS (250 * WEFT_MSEC)
#define FLAG_STAMP(flag) ((flag) >> 16)

struct lookout {
	uint64_t due;
	int rank; /* that a kernel has been waiting for since wait.since, or -1 */
	struct weft_wait wait;
};

static void act_on_fault(struct weft_comm *comm, const struct weft_kernel_status *board)
{
	if (board->fault == WEFT_FAULT_ZCOPY_REVOKED) {
		weft_comm_blame(comm, board->peer);
		weft_comm_fail(comm, -ENOTCONN,
			       "rank %d has failed or aborted; look at its log first", board->peer);
	} else if (board->number) {
		weft_comm_disagree(comm, board->peer, board->number);
	} else {
		weft_comm_mispaired(comm, board->peer, FLAG_STAMP(board->received_flag),
				    FLAG_STAMP(board->expected_flag));
	}
}

/* It stays with one rank for as long as the same work waits for it. */
static void ask_after_awaited(struct weft_comm *comm, struct lookout *lookout)
{
	uint64_t *waits = (uint64_t *)(comm->gpu->status + 1), first_number = 0;
	int first = -1;
	bool same = false;

	for (int rank = comm->graph.ranks; rank--;) {
		uint64_t number = __atomic_load_n(&waits[rank], __ATOMIC_RELAXED);

		if (!number--)
			continue;
		__atomic_store_n(&waits[rank], 0, __ATOMIC_RELAXED);
		same |= rank == lookout->rank && number == lookout->wait.about;
		first = rank;
		first_number = number;
	}
	if (same) {
		weft_comm_ask(comm, lookout->rank, WEFT_IN_KERNEL, &lookout->wait);
		return;
	}
	if (lookout->rank >= 0)
		atomic_store(&comm->trace->awaited, -1);
	lookout->rank = first;
	lookout->wait = (struct weft_wait){ .since = weft_now(), .about = first_number };
}

/* A launch stores `launched` and loads `asleep`, so one side always sees the other. */
static void sleep_unless_needed(struct weft_gpu *gpu, bool idle, uint64_t launched)
{
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until.tv_sec += (until.tv_nsec + (long)LOOK_NS) / (long)WEFT_SEC;
	until.tv_nsec = (until.tv_nsec + (long)LOOK_NS) % (long)WEFT_SEC;
	atomic_store(&gpu->asleep, !idle);
	if (idle || (launched == atomic_load(&gpu->launched) && !gpu->captured))
		sem_clockwait(&gpu->bell, CLOCK_MONOTONIC, &until);
	atomic_store(&gpu->asleep, false);
}

/* Nothing tells of a graph's replay, so once there may be one the proxy only naps. */
static void *tend(void *arg)
{
	struct weft_comm *comm = arg;
	struct weft_gpu *gpu = comm->gpu;
	struct lookout lookout = { .rank = -1 };
	struct weft_wait wait = { 0 };

	if (CPU_COUNT(&comm->near_nic))
		sched_setaffinity(0, sizeof(comm->near_nic), &comm->near_nic);
	for (;;) {
		bool closing = atomic_load(&gpu->closing), failed = atomic_load(&comm->err);
		uint64_t launched = atomic_load(&gpu->launched);
		bool busy = weft_gpu_is_busy(gpu) || atomic_load(&gpu->captured), owing = false;

		if (!failed && weft_proxy_pump(comm, &owing)) {
			wait = (struct weft_wait){ 0 };
			continue;
		}
		if (closing && !owing)
			break;
		if (!failed && __atomic_load_n(&gpu->status->fault, __ATOMIC_ACQUIRE))
			act_on_fault(comm, gpu->status);
		if (!failed && weft_now() >= lookout.due) {
			lookout.due = weft_now() + LOOK_NS;
			ask_after_awaited(comm, &lookout);
			weft_windows_retire(comm);
		}
		/* It lingers, since the next launch is often near, and waking takes longer than it.
		 */
		if (!failed && gpu->networked &&
		    (busy || owing || !wait.since || weft_now() - wait.since < WEFT_MSEC)) {
			weft_wait_pause(&wait, comm->crowded);
		} else {
			sleep_unless_needed(gpu, failed || !gpu->networked, launched);
			wait = launched == atomic_load(&gpu->launched) ? wait
								       : (struct weft_wait){ 0 };
		}
	}
	sem_post(&gpu->ended);
	return NULL;
}

int weft_tend_start(struct weft_comm *comm)
{
	int err;

	sem_init(&comm->gpu->bell, 0, 0);
	sem_init(&comm->gpu->ended, 0, 0);
	err = weft_thread_start("weft-proxy", tend, comm);
	comm->gpu->has_proxy = !err;
	return err ? weft_fail(err, "cannot start the proxy thread") : 0;
}

void weft_tend_stop(struct weft_gpu *gpu)
{
	atomic_store(&gpu->closing, true);
	sem_post(&gpu->bell);
	while (sem_wait(&gpu->ended))
		;
}

void weft_gpu_settle(struct weft_comm *comm)
{
	struct weft_gpu *gpu = comm->gpu;

	if (!gpu->has_proxy || !__atomic_load_n(&gpu->status->fault, __ATOMIC_ACQUIRE))
		return;
	sem_post(&gpu->bell);
	while (!atomic_load(&comm->err))
		usleep(200);
}
