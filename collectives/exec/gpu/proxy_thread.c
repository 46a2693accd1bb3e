/*
 * The proxy thread's loop, and how it speaks for kernels that are stuck.
 *
 * A kernel that has waited long for a peer notes that in the status, and goes on spinning. The
 * proxy reads those notes four times a second, and probes the peer (comm/liveness.h). If the peer
 * has exited, that fails the communicator, which sets the status's stop flag. Every wait for a
 * peer tests that flag, so the kernel ends, and ncclCommGetAsyncError gives the error.
 */
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/loop.h"
#include "collectives/comm/error.h"
#include "collectives/exec/gpu/link.h"

#define CHECK_INTERVAL_NS (250 * WEFT_MSEC)
/* The proxy polls this long after its last work, since waking takes longer than a launch does. */
#define LINGER_NS WEFT_MSEC

/* The rank that a kernel was waiting for at the last check. */
struct kernel_wait {
	int rank; /* or -1 */
	struct weft_wait wait;
};

static bool has_fault(const struct weft_gpu_executor *gpu)
{
	return __atomic_load_n(&gpu->status->fault, __ATOMIC_ACQUIRE) != 0;
}

static void publish_stuck_collective(struct weft_comm *comm)
{
	atomic_store(&comm->liveness.stuck_in,
		     __atomic_load_n(&comm->gpu->status->stuck_in, __ATOMIC_RELAXED));
}

static void report_fault(struct weft_comm *comm)
{
	const struct weft_kernel_status *status = comm->gpu->status;

	publish_stuck_collective(comm);
	if (status->fault == WEFT_FAULT_ZCOPY_REVOKED) {
		weft_comm_trace_blame(comm, status->peer);
		weft_comm_fail(comm, -ENOTCONN,
			       "rank %d has failed or aborted; look at its log first",
			       status->peer);
	} else if (status->fault == WEFT_FAULT_WINDOW_GONE) {
		weft_windows_fail_gone(comm, status->peer);
	} else if (status->number) {
		weft_comm_fail_collective_mismatch(comm, status->peer, status->number);
	} else {
		weft_comm_fail_p2p_mismatch(comm, status->peer,
					    weft_flag_call_hash(status->received_flag),
					    weft_flag_call_hash(status->expected_flag));
	}
}

/*
 * Take and clear the kernels' notes. All sends and receives have the number 0, and so count as one
 * work. If the same work still waits for the rank of the last check, that rank is probed. Otherwise
 * the lowest rank that is waited for becomes the one to watch. Blocks may wait for different ranks,
 * so the others are probed in turn.
 */
static void check_kernel_waits(struct weft_comm *comm, struct kernel_wait *watched)
{
	/* A rank's note follows the status: the number of the waiting work plus 1, or else 0. */
	uint64_t *notes = (uint64_t *)(comm->gpu->status + 1), lowest_collective = 0;
	int lowest_rank = -1;
	bool still_waits = false;

	publish_stuck_collective(comm);
	for (int rank = comm->graph.ranks - 1; rank >= 0; rank--) {
		uint64_t note = __atomic_load_n(&notes[rank], __ATOMIC_RELAXED);

		if (!note)
			continue;
		__atomic_store_n(&notes[rank], 0, __ATOMIC_RELAXED);
		weft_comm_note_awaited(comm, rank);
		lowest_rank = rank;
		lowest_collective = note - 1;
		if (rank == watched->rank && lowest_collective == watched->wait.collective)
			still_waits = true;
	}
	if (still_waits) {
		weft_comm_probe(comm, watched->rank, WEFT_WAITS_IN_KERNEL, &watched->wait);
	} else {
		if (watched->rank >= 0)
			weft_comm_wait_over(comm);
		watched->rank = lowest_rank;
		watched->wait =
			(struct weft_wait){ .since = weft_now(), .collective = lowest_collective };
	}
	weft_comm_probe_others(comm, &watched->wait);
}

/*
 * Sleep unless there has been a launch since the one with the given serial. A launch stores its
 * serial and then loads wants_wakeup, and this does the reverse, so one side always sees the other.
 */
static void sleep_until_launch(struct weft_gpu_executor *gpu, uint64_t serial)
{
	atomic_store(&gpu->proxy.wants_wakeup, true);
	if (serial == atomic_load(&gpu->order.serial) && !atomic_load(&gpu->order.ever_captured))
		weft_sem_wait_for(&gpu->proxy.wakeup, CHECK_INTERVAL_NS);
	atomic_store(&gpu->proxy.wants_wakeup, false);
}

static void keep_only_collnet_links(struct weft_proxy *proxy)
{
	struct weft_link *kept = NULL;

	for (struct weft_link *link = atomic_load(&proxy->links), *next; link; link = next) {
		next = link->next_proxied;
		if (link->fifo->is_collnet) {
			link->next_proxied = kept;
			kept = link;
		}
	}
	for (struct weft_link_conn *conn = proxy->active; conn; conn = conn->next_active)
		conn->passes_left = 0;
	proxy->active = proxy->last_polled = NULL;
	atomic_store(&proxy->links, kept);
	atomic_store(&proxy->drops_links, false);
}

static bool lingers(const struct weft_wait *idle)
{
	return !idle->since || weft_now() - idle->since < LINGER_NS;
}

static bool progress(struct weft_comm *comm, bool all, struct weft_proxy_pending *pending)
{
	bool progressed = weft_proxy_progress_links(comm, all, pending);

	progressed |= weft_one_sided_progress(comm, &pending->has_unsent);
	if (weft_windows_progress(comm))
		comm->gpu->proxy.uses_rma_table = true;
	return progressed;
}

/*
 * Nothing announces a CUDA graph's replay. So once there may be one, the proxy never stops polling.
 */
static void *proxy_main(void *arg)
{
	struct weft_comm *comm = arg;
	struct weft_gpu_executor *gpu = comm->gpu;
	struct kernel_wait watched = { .rank = -1 };
	struct weft_wait idle = { 0 };
	uint64_t next_check = 0;

	if (CPU_COUNT(&comm->options.nic_cores))
		sched_setaffinity(0, sizeof(cpu_set_t), &comm->options.nic_cores);
	for (;;) {
		bool stopping = atomic_load(&gpu->proxy.stopping), healthy = !weft_comm_error(comm);
		uint64_t serial = atomic_load(&gpu->order.serial);
		bool drops_links = atomic_load(&gpu->proxy.drops_links),
		     is_busy = weft_gpu_is_busy(gpu);
		bool may_sleep = !is_busy && !lingers(&idle);
		struct weft_proxy_pending pending = { 0 };

		if (healthy && progress(comm, stopping || drops_links || may_sleep, &pending)) {
			idle = (struct weft_wait){ 0 };
			continue;
		}
		if (weft_comm_error(comm))
			weft_detached_withdraw(comm);
		if (stopping && !pending.has_unsent)
			break;
		if (!pending.has_unsent && drops_links)
			keep_only_collnet_links(&gpu->proxy);
		if (healthy && has_fault(gpu))
			report_fault(comm);
		if (healthy && weft_now() >= next_check) {
			next_check = weft_now() + CHECK_INTERVAL_NS;
			check_kernel_waits(comm, &watched);
			weft_ipc_regs_retire(comm);
			weft_detached_drop_stale_mrs(comm);
		}
		if (!healthy || !(comm->graph.gpu.uses_network || gpu->proxy.uses_rma_table)) {
			weft_sem_wait_for(&gpu->proxy.wakeup, CHECK_INTERVAL_NS);
		} else if (pending.is_awaited || pending.has_unsent || is_busy) {
			idle.since = 0; /* so that the pause is no nap */
			weft_wait_pause(&idle, comm->options.oversubscribed);
		} else if (atomic_load(&gpu->order.ever_captured) || !may_sleep) {
			weft_wait_pause(&idle, comm->options.oversubscribed);
		} else {
			sleep_until_launch(gpu, serial);
			if (serial != atomic_load(&gpu->order.serial))
				idle = (struct weft_wait){ 0 };
		}
	}
	weft_sem_post(&gpu->proxy.exited);
	return NULL;
}

int weft_proxy_start(struct weft_comm *comm)
{
	struct weft_proxy *proxy = &comm->gpu->proxy;
	int err;

	proxy->wakeup = (struct weft_sem){ 0 };
	proxy->exited = (struct weft_sem){ 0 };
	err = weft_thread_start("weft-proxy", proxy_main, comm);
	if (err)
		return weft_fail(err, "cannot start the proxy thread");
	proxy->started = true;
	return 0;
}

void weft_proxy_stop(struct weft_proxy *proxy)
{
	if (!proxy->started)
		return;
	atomic_store(&proxy->stopping, true);
	weft_sem_post(&proxy->wakeup);
	weft_sem_wait(&proxy->exited);
}

void weft_proxy_drop_links(struct weft_comm *comm)
{
	struct weft_proxy *proxy = &comm->gpu->proxy;

	atomic_store(&proxy->drops_links, true);
	weft_sem_post(&proxy->wakeup);
	while (atomic_load(&proxy->drops_links))
		usleep(100);
}

void weft_gpu_wait_for_fault_report(struct weft_comm *comm)
{
	struct weft_gpu_executor *gpu = comm->gpu;

	if (!gpu->proxy.started || !has_fault(gpu))
		return;
	weft_sem_post(&gpu->proxy.wakeup);
	while (!weft_comm_error(comm))
		usleep(200);
}
