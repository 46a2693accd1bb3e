/* The weft-window thread, which answers the ranks that put to this one. */
#include <stdlib.h>
#include <time.h>

#include "base/loop.h"
#include "collectives/comm/error.h"
#include "collectives/window/state.h"

#define GATHER_NAP_NS (100 * WEFT_MSEC)
#define PLUGIN_NAP_NS (100 * WEFT_USEC)
#define RETURN_WAIT_NS (20 * WEFT_MSEC)
/* After an abort, a plugin's table has this long to give the thread back. */
#define ABANDON_AFTER_NS (150 * WEFT_MSEC)

void weft_windows_await_return(struct weft_windows *windows)
{
	struct timespec until = weft_deadline(RETURN_WAIT_NS);

	pthread_cond_timedwait(&windows->returned, &windows->lock, &until);
}

/* The lock is held, but is let go while the executor shares the memory. */
static void offer_mapping(struct weft_comm *comm, struct weft_window *window,
			  struct weft_window_reply *reply)
{
	struct weft_windows *windows = comm->windows;

	if (!window->is_shared) {
		bool is_shared;

		windows->borrowed = window;
		pthread_mutex_unlock(&windows->lock);
		is_shared =
			windows->ops->share(comm, window->memory, window->bytes, &window->share);
		pthread_mutex_lock(&windows->lock);
		window->is_shared = is_shared;
		weft_windows_give_back(windows);
	}
	if (window->is_shared && !window->is_gone && weft_window_take_guard(windows, window)) {
		reply->guard = window->guard;
		reply->share = window->share;
	}
}

/* Fill in the reply, or return false if the query has to wait. Needs the lock. */
static bool look_up(struct weft_comm *comm, const struct weft_window_query *query,
		    struct weft_window_reply *reply)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window *window = weft_windows_find(windows, query->number);

	if (query->number > windows->count) {
		reply->answer = WEFT_WINDOW_OUT_OF_ORDER;
		return query->symmetric && query->symmetric <= windows->symmetric_count;
	}
	if (query->number && (!window || window->symmetric != query->symmetric)) {
		reply->answer = window ? WEFT_WINDOW_OUT_OF_ORDER : WEFT_WINDOW_GONE;
		return true;
	}
	reply->bytes = window ? window->bytes : 0;
	if (!query->through_table) {
		if (window)
			offer_mapping(comm, window, reply);
		return true;
	}
	if (atomic_load(&windows->table.has_failed)) {
		reply->answer = WEFT_WINDOW_NO_REGION;
		return true;
	}
	if (atomic_load(&windows->table.regions) <= query->number) {
		if (windows->wanted <= query->number)
			weft_windows_want(comm, query->number + 1);
		return false;
	}
	if (window && window->bytes && !window->region)
		reply->answer = WEFT_WINDOW_NO_REGION;
	return true;
}

static bool is_query(const struct weft_oob_msg *msg)
{
	return weft_oob_tag_type(msg->tag) == WEFT_OOB_WINDOW_QUERY;
}

/* Returns false if no query could be answered. Other threads only append to the inbox. */
static bool answer_one(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window_reply reply;
	struct weft_oob_msg *msg;

	pthread_mutex_lock(&windows->lock);
	TAILQ_FOREACH(msg, &windows->inbox, link) {
		struct weft_window_query query;

		if (!is_query(msg))
			continue;
		memcpy(&query, msg->bytes, sizeof(query));
		reply = (struct weft_window_reply){ .contexts = comm->options.rma_contexts,
						    .signals = comm->options.rma_signals,
						    .guard = -1,
						    .page = windows->page_place };
		if (look_up(comm, &query, &reply))
			break;
	}
	if (msg)
		TAILQ_REMOVE(&windows->inbox, msg, link);
	pthread_mutex_unlock(&windows->lock);
	if (!msg)
		return false;
	weft_comm_oob_send(comm, msg->from,
			   weft_oob_tag(WEFT_OOB_WINDOW_REPLY, weft_oob_tag_number(msg->tag)),
			   &reply, sizeof(reply));
	free(msg);
	return true;
}

static int serve(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	bool was_asked;
	int err;

	weft_window_table_advance(comm);
	pthread_mutex_lock(&windows->lock);
	was_asked = windows->was_asked;
	pthread_mutex_unlock(&windows->lock);
	err = was_asked ? weft_windows_open_signals(comm) : 0;
	while (was_asked && !err && answer_one(comm))
		;
	return err;
}

static void wait_for_work(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	const struct weft_window_table *table = &windows->table;
	bool polls = atomic_load(&table->regions) && !weft_rmadev_is_own(table->rmadev);
	bool gathers = table->gathered && !atomic_load(&table->has_handles);

	if (weft_comm_error(comm) || !(polls || gathers)) {
		weft_sem_wait(&windows->wakeup);
		return;
	}
	do {
		if (polls)
			weft_windows_progress(comm);
	} while (!weft_sem_wait_for(&windows->wakeup, polls ? PLUGIN_NAP_NS : GATHER_NAP_NS) &&
		 polls && !weft_comm_error(comm));
}

static bool is_stopping(struct weft_windows *windows)
{
	bool stopping;

	pthread_mutex_lock(&windows->lock);
	stopping = windows->is_stopping;
	pthread_mutex_unlock(&windows->lock);
	return stopping;
}

/* A rank that has been set up sooner may ask before this one has been. */
static void *server_main(void *arg)
{
	struct weft_comm *comm = arg;
	struct weft_windows *windows = comm->windows;

	while (!is_stopping(windows)) {
		if (atomic_load(&comm->liveness.set_up_at) && !weft_comm_error(comm)) {
			int err = windows->ops->on_device ? windows->ops->on_device(comm, serve)
							  : serve(comm);

			if (err)
				weft_comm_fail(comm, err, "cannot answer a put: %s",
					       weft_thread_cause(err));
		}
		wait_for_work(comm);
	}
	pthread_mutex_lock(&windows->lock);
	windows->has_ended = true;
	pthread_cond_broadcast(&windows->returned);
	pthread_mutex_unlock(&windows->lock);
	return NULL;
}

int weft_windows_wake(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	int err = 0;

	if (!windows->has_thread && !windows->is_stopping) {
		err = weft_thread_create(&windows->thread, "weft-window", server_main, comm);
		windows->has_thread = !err;
	}
	weft_sem_post(&windows->wakeup);
	return -err;
}

int weft_windows_want(struct weft_comm *comm, uint32_t regions)
{
	comm->windows->gathers = true;
	comm->windows->wanted = WEFT_MAX(comm->windows->wanted, regions);
	return weft_windows_wake(comm);
}

/* Needs the lock. */
static int accept_msg(struct weft_windows *windows, const struct weft_oob_msg *msg)
{
	struct weft_oob_msg *copy;
	uint32_t wanted;

	if (weft_oob_tag_type(msg->tag) == WEFT_OOB_WINDOW_WANTED) {
		memcpy(&wanted, msg->bytes, sizeof(wanted));
		windows->wanted_by_others = WEFT_MAX(windows->wanted_by_others, wanted);
	} else {
		copy = malloc(sizeof(*msg) + msg->len);
		if (!copy)
			return -ENOMEM;
		memcpy(copy, msg, sizeof(*msg) + msg->len);
		TAILQ_INSERT_TAIL(&windows->inbox, copy, link);
	}
	if (is_query(msg))
		windows->was_asked = true;
	else
		windows->gathers = true;
	return 0;
}

bool weft_windows_on_msg(struct weft_comm *comm, const struct weft_oob_msg *msg)
{
	unsigned type = weft_oob_tag_type(msg->tag);
	int err;

	if (type == WEFT_OOB_WINDOW_REPLY)
		return msg->len == sizeof(struct weft_window_reply);
	if (type > WEFT_OOB_WINDOW_REPLY ||
	    (type == WEFT_OOB_WINDOW_QUERY && msg->len != sizeof(struct weft_window_query)) ||
	    (type == WEFT_OOB_WINDOW_WANTED && msg->len != sizeof(uint32_t)))
		return false;
	pthread_mutex_lock(&comm->windows->lock);
	err = accept_msg(comm->windows, msg);
	if (!err)
		err = weft_windows_wake(comm);
	pthread_mutex_unlock(&comm->windows->lock);
	if (err)
		weft_comm_fail(comm, err, "cannot answer rank %d about its windows: %s", msg->from,
			       strerror(-err));
	return false;
}

/* The thread may enter a plugin at any time until it has ended, so this looks again and again. */
void weft_windows_stop(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	uint64_t aborted_at = 0;
	bool has_thread;

	if (!windows)
		return;
	pthread_mutex_lock(&windows->lock);
	windows->is_stopping = true;
	has_thread = windows->has_thread;
	weft_sem_post(&windows->wakeup);
	while (has_thread && !windows->has_ended && !windows->is_abandoned) {
		if (windows->is_in_plugin && !aborted_at) {
			weft_windows_abort_table(windows);
			aborted_at = weft_now();
		}
		weft_windows_await_return(windows);
		windows->is_abandoned = windows->is_in_plugin && aborted_at &&
					weft_now() - aborted_at > ABANDON_AFTER_NS;
	}
	pthread_mutex_unlock(&windows->lock);
	if (has_thread && !windows->is_abandoned)
		pthread_join(windows->thread, NULL);
	if (!windows->is_abandoned)
		return;
	pthread_detach(windows->thread);
	weft_warn("rank %d: the RMA table of NCCL_NET_PLUGIN still waits for other ranks, and is "
		  "left open",
		  comm->rank);
}
