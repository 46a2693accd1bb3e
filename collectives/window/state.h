/* What the files of window/ share. */
#ifndef WEFT_COLLECTIVES_WINDOW_STATE_H
#define WEFT_COLLECTIVES_WINDOW_STATE_H

#include <pthread.h>

#include "base/semaphore.h"
#include "collectives/fifo/heap.h"
#include "collectives/netplugin/rmadev.h"
#include "collectives/window/windows.h"

#define WEFT_WINDOW_GUARDS 1024 /* Puts to any further windows go through the RMA table. */

#define WEFT_GUARD_CLOSING UINT32_MAX /* in place of a window's number */

/* What the other ranks of the host map. */
struct weft_signal_page {
	struct weft_window_guard guards[WEFT_WINDOW_GUARDS];
	uint64_t words[]; /* by context, signal and origin */
};

/* The body of a WEFT_OOB_WINDOW_QUERY. The reply's tag has the number of the query's. */
struct weft_window_query {
	uint32_t number;    /* 0 to ask only about signals */
	uint32_t symmetric; /* as in struct weft_window */
	uint32_t through_table;
};

enum weft_window_answer {
	WEFT_WINDOW_FOUND,
	WEFT_WINDOW_GONE,         /* It has been deregistered. */
	WEFT_WINDOW_OUT_OF_ORDER, /* The ranks have not registered the same windows. */
	WEFT_WINDOW_NO_REGION,    /* The RMA table has failed, or has refused the memory. */
};

struct weft_window_reply {
	uint32_t answer;
	int32_t contexts, signals; /* of the rank's config */
	int32_t guard;             /* the index of the window's, or -1 if it cannot be mapped */
	uint64_t bytes;
	struct weft_heap_place page; /* Its fd is -1 if it cannot be mapped. */
	struct weft_window_share share;
};

/* What this rank has found out about another rank's window. */
struct weft_remote_window {
	bool is_known;
	uint64_t bytes;
	struct weft_window_mapping mapping; /* Its memory is NULL if puts use the RMA table. */
	struct weft_window_guard *guard;    /* for the executor */
};

struct weft_window {
	struct weft_window *next;
	/* These are constant. */
	char *memory;
	size_t bytes;
	uint32_t number;    /* from 1 */
	uint32_t symmetric; /* its number among the symmetric windows, or 0 if it is not one */
	void *registration;

	/* The lock guards these, and next. */
	bool is_gone;   /* It is being deregistered, or has been. */
	bool is_unused; /* It has been deregistered, and only its mappings are left. */
	bool is_shared;
	int guard; /* or -1 */
	struct weft_window_share share;
	void *region; /* in the RMA table, where it stays while the data lock is held */

	/* The run lock guards these. */
	struct weft_remote_window *remotes; /* by rank, or NULL */
	bool is_retired;
	uint64_t last_launch; /* when it was retired */
};

struct weft_window_peer {
	/* The run lock guards these. */
	bool is_known;
	struct weft_signal_page *page; /* for the executor; NULL if signals use the RMA table */
	struct weft_window_mapping page_mapping; /* unless the executor has taken that over */
};

/* What each rank tells all others of its RMA table. It goes on the wire. */
struct weft_window_handle {
	char handle[WEFT_RMADEV_HANDLE_BYTES];
	enum {
		WEFT_NO_TABLE,
		WEFT_OWN_TABLE,
		WEFT_PLUGINS_TABLE
	} table;
};

/* The RMA table. Only the weft-window thread writes this part. */
struct weft_window_table {
	struct weft_rmadev *rmadev;
	/* The all-gather of handles. Item i is that of this rank plus i. */
	struct weft_window_handle *handles;
	int gathered;             /* how many items it has, or 0 before it has begun */
	struct weft_wait wait;    /* for the next round's message */
	_Atomic bool has_handles; /* The all-gather has ended. */
	bool has_probed;
	uint64_t spare;  /* stands in for a window that cannot be registered */
	uint32_t spread; /* how many regions all ranks have been told to register */
	/*
	 * How many regions have been registered: the signals, and then the windows by their
	 * numbers. A thread that finds this above 0 may use rmadev and signal_region.
	 */
	_Atomic uint32_t regions;
	void *signal_region;
	_Atomic bool has_failed;
	char why[WEFT_LINE_BYTES]; /* It is written before has_failed. */
};

struct weft_windows {
	const struct weft_window_ops *ops;
	/*
	 * The data lock is held for each call that moves data. Its holder may take the other lock.
	 */
	pthread_mutex_t data_lock;
	uint64_t table_bytes; /* that have been posted */

	pthread_mutex_t lock;
	pthread_cond_t returned;  /* The thread has given a window back, or ended. */
	struct weft_window *list; /* the latest first */
	uint32_t count, symmetric_count;
	const struct weft_window *borrowed; /* The thread is using its memory, without the lock. */
	struct weft_oob_msg_list inbox;
	bool gathers;              /* The handles are to be gathered. */
	uint32_t wanted;           /* how many regions are to be registered */
	uint32_t wanted_by_others; /* the most that any rank has said that it wants */
	bool was_asked;
	bool has_thread, is_stopping, has_ended;
	bool is_in_plugin; /* The thread is in a call that may wait for other ranks. */
	bool is_abandoned; /* It has not come back in time, and so all this is never freed. */
	pthread_t thread;
	struct weft_sem wakeup;
	uint32_t abort_flag;
	/* These are constant once `page` is set. */
	struct weft_signal_page *page;
	size_t page_bytes;
	struct weft_heap_place page_place;
	struct weft_window_peer *peers; /* by rank */

	struct weft_window_table table;

	/* The run lock guards the rest. */
	struct weft_signal_page *own_page; /* `page`, for the executor */
	bool gave_page;                    /* The executor unmaps it. */
	/* In the executor's memory, and indexed as a page is: what has been awaited, and sent. */
	uint64_t *awaited, *sent;
	uint64_t queries;
	uint64_t copied_bytes;
};

static inline size_t weft_windows_word_count(const struct weft_comm *comm)
{
	return (size_t)comm->options.rma_contexts * (size_t)comm->options.rma_signals *
	       (size_t)comm->graph.ranks;
}

/* Find a window that has not been deregistered, or return NULL. Needs the lock. */
static inline struct weft_window *weft_windows_find(const struct weft_windows *windows,
						    uint32_t number)
{
	struct weft_window *window = windows->list;

	while (window && window->number > number)
		window = window->next;
	return window && window->number == number && !window->is_gone ? window : NULL;
}

/* The thread is done with the window that it has borrowed. Needs the lock. */
static inline void weft_windows_give_back(struct weft_windows *windows)
{
	windows->borrowed = NULL;
	pthread_cond_broadcast(&windows->returned);
}

/* Make the RMA table give up its waits. */
static inline void weft_windows_abort_table(struct weft_windows *windows)
{
	__atomic_store_n(&windows->abort_flag, 1, __ATOMIC_RELAXED);
}

/* signals.c */

/* Make the page and the peers, unless they exist. */
int weft_windows_open_signals(struct weft_comm *comm);
void weft_windows_close_signals(struct weft_windows *windows);
/* Let other ranks write to the window. Returns false if no guard is free. Needs the lock. */
bool weft_window_take_guard(struct weft_windows *windows, struct weft_window *window);
/* Stop that, and wait a while for those that are writing. */
void weft_window_drop_guard(struct weft_windows *windows, int guard);

/* server.c */

/* Have the thread look for work, and start it if it has to be. Needs the lock. */
int weft_windows_wake(struct weft_comm *comm);
/* Have it register so many regions with the RMA table. Needs the lock. */
int weft_windows_want(struct weft_comm *comm, uint32_t regions);
/* Wait a moment for it to give a window back, or to end. Needs the lock. */
void weft_windows_await_return(struct weft_windows *windows);

/* table.c, on the weft-window thread */

/* Go on with what is wanted: gathering the handles, connecting, and registering. */
void weft_window_table_advance(struct weft_comm *comm);

#endif
