#include "net/rma/progress.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fork.h"
#include "net/rma/origin.h"
#include "net/rma/server.h"

#define SPIN_NS (200 * WEFT_USEC) /* For how long the thread polls after it has found work. */
#define TICK_NS WEFT_MSEC
/* Each tick may take the core from a polling caller, so ticks grow rarer as its polling lasts. */
#define MAX_TICK_NS (10 * WEFT_MSEC)
/* Quiet connections are looked at this often, to find those that have ended. */
#define SWEEP_NS (100 * WEFT_MSEC)
#define FINISH_NS (900 * WEFT_MSEC)
#define FINISH_PAUSE_US 50

static pthread_mutex_t loop_lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_loop *loop;

WEFT_IN_FORKED_CHILD(forget_thread)
{
	pthread_mutex_init(&loop_lock, NULL);
	loop = NULL;
}

/* Returns whether any server has to be polled. A sweep also looks at the idle origins. */
static bool step_servers(struct weft_rma_group *group)
{
	uint64_t now = weft_now_coarse();
	bool sweeps = now >= group->thread.sweep_due, any_active = false;

	if (sweeps)
		group->thread.sweep_due = now + SWEEP_NS;
	for (int rank = 0; sweeps && rank < group->ranks; rank++)
		if (group->peers[rank].origin)
			weft_origin_review(group->peers[rank].origin);
	for (struct weft_server *server = atomic_load(&group->servers); server && group->ranks;
	     server = server->next) {
		if (sweeps || weft_server_is_active(server))
			weft_server_step(server);
		any_active |= weft_server_is_active(server);
	}
	return any_active;
}

static void step_origins(struct weft_rma_group *group, bool skips_tested)
{
	struct weft_rma_origin *next;

	for (struct weft_rma_origin *origin = LIST_FIRST(&group->busy); origin; origin = next) {
		next = LIST_NEXT(origin, link);
		if (!skips_tested || !origin->tested)
			weft_origin_step(origin, NULL);
	}
}

/* Origins come first, so that what the caller has queued leaves before any socket is read. */
static void step_all(struct weft_rma_group *group)
{
	step_origins(group, false);
	step_servers(group);
}

void weft_rma_progress(struct weft_rma_group *group)
{
	atomic_store_explicit(&group->thread.caller_polls, true, memory_order_relaxed);
	weft_lock_acquire(&group->lock);
	step_all(group);
	weft_rma_unlock(group);
}

/* Returns when to run next, or 0 for at once. */
static uint64_t work(struct weft_rma_group *group, uint64_t now)
{
	struct weft_rma_thread *thread = &group->thread;
	uint64_t moves = thread->moves;
	struct weft_rma_origin *origin;
	bool has_work;

	step_origins(group, true);
	has_work = step_servers(group) || !LIST_EMPTY(&group->busy);
	if (now >= thread->tick_due) {
		thread->tick_due = now + TICK_NS;
		LIST_FOREACH(origin, &group->busy, link)
			origin->tested = false;
	}
	if (thread->moves != moves)
		thread->moved_at = now;
	thread->ticking = has_work || thread->has_new_work;
	thread->has_new_work = false;
	if (now - thread->moved_at < SPIN_NS)
		return 0;
	return now + (thread->ticking ? TICK_NS : SWEEP_NS);
}

static void run_task(struct weft_task *task)
{
	struct weft_rma_group *group = WEFT_CONTAINER_OF(task, struct weft_rma_group, thread.task);
	struct weft_rma_thread *thread = &group->thread;
	uint64_t now = weft_now(), due = 0;
	bool closed;

	if (atomic_exchange(&thread->caller_polls, false) && !atomic_load(&thread->closed)) {
		uint64_t nap = (now - thread->unpolled_at) / 8;

		weft_task_wake_at(task, now + WEFT_MIN(WEFT_MAX(nap, TICK_NS), MAX_TICK_NS));
		return;
	}
	thread->unpolled_at = now;
	weft_lock_acquire(&group->lock);
	closed = atomic_load(&thread->closed);
	if (!closed)
		due = work(group, now);
	weft_rma_unlock(group);
	if (closed) {
		weft_task_end(task);
		free(group);
		return;
	}
	weft_task_wake_at(task, due);
	if (!due) {
		weft_task_kick(task);
		sched_yield();
	}
}

int weft_rma_thread_add(struct weft_rma_group *group)
{
	int err = 0;

	pthread_mutex_lock(&loop_lock);
	if (!loop)
		err = weft_loop_start("weft-rma", 0, &loop);
	if (!err)
		weft_task_init(&group->thread.task, loop, run_task);
	pthread_mutex_unlock(&loop_lock);
	return err;
}

void weft_rma_thread_free(struct weft_rma_group *group)
{
	weft_lock_acquire(&group->lock);
	atomic_store(&group->thread.closed, true);
	weft_task_kick(&group->thread.task);
	weft_lock_release(&group->lock);
}

static struct weft_rma_origin *find_user(struct weft_rma_group *group,
					 const struct weft_rma_region *region)
{
	struct weft_rma_origin *origin;

	LIST_FOREACH(origin, &group->busy, link)
		if (weft_origin_uses(origin, region))
			break;
	return origin;
}

/* The target may have acted on an operation whose acknowledgement is still on its way. */
void weft_rma_finish_users(struct weft_rma_group *group, const struct weft_rma_region *region)
{
	uint64_t deadline = weft_now() + FINISH_NS;
	struct weft_rma_origin *origin;

	while (find_user(group, region) && !weft_rma_is_aborted(group) && weft_now() < deadline) {
		step_all(group);
		if (!find_user(group, region))
			break;
		weft_lock_release(&group->lock);
		usleep(FINISH_PAUSE_US);
		weft_lock_acquire(&group->lock);
	}
	while ((origin = find_user(group, region)))
		weft_origin_abort(origin);
}
