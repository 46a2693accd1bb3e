/* The run lock, and what running a group of calls has in common on both executors. */
#include "collectives/exec/exec.h"

#include "base/clock.h"
#include "base/text.h"
#include "collectives/comm/error.h"
#include "collectives/exec/cpu/executor.h"
#include "collectives/exec/gpu/executor.h"
#include "collectives/fifo/user_mr.h"
#include "collectives/fifo/user_reg.h"
#include "collectives/netplugin/netdev.h"
#include "collectives/tuning/tuning.h"
#include "collectives/window/windows.h"

#define AUDIT_INTERVAL_NS (100 * WEFT_MSEC)

/*
 * A thread that deregisters a buffer while the lock is held leaves its MRs to the holder. If it
 * does so between the test here and the release, the MRs stay until the lock is next released.
 */
static void release_run_lock(struct weft_comm *comm)
{
	if (weft_user_regs_take_removals(comm->user_regs))
		weft_fifos_dereg_stale_mrs(comm);
	weft_lock_release(&comm->run.lock);
}

/*
 * Take the run lock of each of the calls' communicators, and return them as a list. That is in the
 * order of their ids, which all ranks share, whatever the order of their calls.
 */
static struct weft_comm *lock_group(const struct weft_call *calls, size_t count)
{
	struct weft_comm *comms = NULL;

	for (size_t i = 0; i < count; i++) {
		struct weft_comm *comm = calls[i].comm, **link = &comms;

		while (*link && *link != comm && (*link)->oob.id <= comm->oob.id)
			link = &(*link)->run.next_in_group;
		if (*link == comm)
			continue;
		weft_lock_acquire(&comm->run.lock);
		comm->run.chan_sets_taken = 0;
		comm->run.next_in_group = *link;
		*link = comm;
	}
	return comms;
}

static void lock_alone(struct weft_comm *comm)
{
	lock_group(&(struct weft_call){ .comm = comm }, 1);
}

static void unlock_group(struct weft_comm *comms)
{
	for (struct weft_comm *comm = comms, *next; comm; comm = next) {
		next = comm->run.next_in_group;
		release_run_lock(comm);
	}
}

/* Either one of the group's communicators has stopped, or this thread has warned of the cause. */
static const char *cause_of_failure(const struct weft_comm *comms)
{
	for (const struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group) {
		if (weft_comm_error(comm)) {
			const char *text = weft_comm_error_text(comm);

			return *text ? text : "a communicator has been revoked or aborted";
		}
	}
	return weft_thread_warning();
}

/*
 * When one call of a group fails, the group's other communicators are left in mid-call, so they
 * fail too. The application may exit or reuse its buffers as soon as it has the error. So the error
 * messages get a moment to leave, and the FIFOs give up those buffers.
 */
WEFT_COLD static void fail_group(struct weft_comm *comms, int err)
{
	/*
	 * -ECANCELED would make them look revoked, and ncclCommGetAsyncError() would say success.
	 */
	int failure = err == -ECANCELED ? -EPERM : err;
	char cause[WEFT_LINE_BYTES];

	weft_text_copy(cause, sizeof(cause), cause_of_failure(comms));
	for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group)
		weft_comm_fail(comm, failure, "a call of its group has failed: %s", cause);
	if (err != -ECANCELED || comms->run.next_in_group)
		weft_mailboxes_flush_errors();
	for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group) {
		weft_netdevs_abandon(comm->netdevs);
		weft_fifos_revoke_zcopy(comm);
	}
}

int weft_exec_run(struct weft_call *calls, size_t count)
{
	struct weft_comm *comms = lock_group(calls, count);
	int err;

	if (calls->comm->gpu)
		err = weft_gpu_run(calls, count, comms);
	else
		err = weft_cpu_run(calls, count, comms);
	if (err)
		fail_group(comms, err);
	unlock_group(comms);
	return err;
}

static bool any_has_error(const struct weft_comm *comms)
{
	while (comms && !weft_comm_error(comms))
		comms = comms->run.next_in_group;
	return comms != NULL;
}

int weft_exec_run_one_sided(struct weft_call *calls, size_t count)
{
	struct weft_comm *comms = lock_group(calls, count);
	bool is_refused;
	int err = 0;

	for (size_t i = 0; !err && i < count; i++)
		err = weft_windows_prepare(&calls[i]);
	is_refused = err && !any_has_error(comms);
	if (!err) {
		weft_windows_sort(calls, count);
		err = calls->comm->gpu ? weft_gpu_run_one_sided(calls, count, comms)
				       : weft_cpu_run_one_sided(calls, count, comms);
	}
	if (err && !is_refused)
		fail_group(comms, err);
	unlock_group(comms);
	return err;
}

double weft_exec_estimate(struct weft_call *call)
{
	bool zcopy_capable = call->comm->cpu && weft_cpu_is_zcopy_capable(call->comm);

	return weft_select_algorithm(call, zcopy_capable).microseconds;
}

/*
 * Some disagreements make no rank wait: two ranks that both take themselves for a broadcast's root
 * only send. If any ranks disagree then two neighbours do, so it is enough to probe the neighbours.
 */
void weft_exec_audit(struct weft_comm *comm)
{
	struct weft_comm_run_state *run = &comm->run;

	if (comm->graph.ranks < 2 || !weft_lock_try_acquire(&run->lock))
		return;
	if (run->audited_collectives != comm->call_log.collectives &&
	    weft_now() - run->audited_at > AUDIT_INTERVAL_NS) {
		run->audited_collectives = comm->call_log.collectives;
		run->audited_at = weft_now();
		weft_comm_compare_calls(comm, weft_comm_rank_at(comm, -1), 0);
		weft_comm_compare_calls(comm, weft_comm_rank_at(comm, 1), 0);
	}
	release_run_lock(comm);
}

int weft_exec_register(struct weft_comm *comm, const void *memory, size_t bytes, void **handle)
{
	bool is_new;
	int err = weft_user_reg_add(comm->user_regs, memory, bytes, handle, &is_new);

	if (!err && is_new && comm->gpu)
		weft_gpu_ipc_register(comm, memory, bytes);
	return err;
}

int weft_exec_deregister(struct weft_comm *comm, const void *handle)
{
	struct weft_user_buffer removed;
	int err = weft_user_reg_drop(comm->user_regs, handle, &removed);

	if (err)
		return err;
	if (removed.serial && comm->gpu)
		weft_gpu_deregister(comm, removed.memory, removed.bytes);
	/* Releasing the lock deregisters the MRs. If a call is running, its thread does that. */
	if (weft_lock_try_acquire(&comm->run.lock))
		release_run_lock(comm);
	return 0;
}

/* If a call is running, what the window has mapped stays until the next is deregistered. */
int weft_exec_deregister_window(struct weft_comm *comm, const void *handle)
{
	void *registration;
	int err = weft_window_deregister(comm, handle, &registration);

	if (err)
		return err;
	if (weft_lock_try_acquire(&comm->run.lock)) {
		weft_windows_sweep(comm);
		release_run_lock(comm);
	}
	return registration ? weft_exec_deregister(comm, registration) : 0;
}

int weft_exec_preconnect(struct weft_comm *comm)
{
	int err;

	lock_alone(comm);
	err = weft_gpu_preconnect(comm);
	release_run_lock(comm);
	return err;
}

static int set_suspended(struct weft_comm *comm, bool suspended)
{
	int err;

	if (!comm->gpu)
		return 0;
	lock_alone(comm);
	err = weft_gpu_set_suspended(comm, suspended);
	if (err)
		weft_comm_fail(comm, err, "it could not be %s: %s",
			       suspended ? "suspended" : "resumed", weft_thread_cause(err));
	release_run_lock(comm);
	return err;
}

int weft_exec_suspend(struct weft_comm *comm)
{
	return set_suspended(comm, true);
}

int weft_exec_resume(struct weft_comm *comm)
{
	return set_suspended(comm, false);
}

struct weft_memory_use weft_exec_memory_use(struct weft_comm *comm)
{
	struct weft_memory_use use = { 0 };

	if (comm->gpu)
		weft_gpu_count_memory(comm, &use.suspendable, &use.persistent);
	return use;
}
