/*
 * A communicator's windows and signals, which ncclPutSignal, ncclSignal and ncclWaitSignal use.
 *
 * The nth window of each rank has the same name, its number. Registering one waits for nobody. The
 * first put to a rank's window asks that rank about it, and a thread there (weft-window) answers.
 * Where the window can be mapped, a put is a copy. Otherwise both ranks then register their windows
 * with the RMA table, which carries the put.
 *
 * A rank has a signal word for each context, signal and origin, which counts what has arrived. The
 * words are in host memory that the other ranks of the host map. Beside each word is a private
 * count of what has been waited for.
 *
 * Both executors run the same operations (struct weft_window_op), in batches.
 */
#ifndef WEFT_COLLECTIVES_WINDOW_WINDOWS_H
#define WEFT_COLLECTIVES_WINDOW_WINDOWS_H

#include "collectives/comm/comm.h"
#include "device/work.h"

struct weft_window;

/* What another rank of the host needs to map a window. It goes on the wire. */
struct weft_window_share {
	uint64_t words[16];
};

struct weft_window_mapping {
	char *memory; /* where the executor finds the window */
	void *base;   /* to unmap, or NULL */
	size_t bytes; /* from the base */
};

/* How an executor reaches memory. Only failures to allocate or to pin are logged. */
struct weft_window_ops {
	/* On the weft-window thread. Returns false if the memory cannot be mapped. */
	bool (*share)(struct weft_comm *comm, void *memory, size_t bytes,
		      struct weft_window_share *share);
	/* These two need the run lock. */
	bool (*map)(struct weft_comm *comm, int rank, const struct weft_window_share *share,
		    size_t bytes, struct weft_window_mapping *mapping);
	void (*unmap)(struct weft_comm *comm, const struct weft_window_mapping *mapping);

	/* Only a GPU has the rest. */

	/* Run a step of the weft-window thread with the GPU current. */
	int (*on_device)(struct weft_comm *comm, int (*step)(struct weft_comm *comm));
	/* Whether a NIC's write to the GPU may be overtaken by its later write to the host. */
	bool (*needs_flush)(const struct weft_comm *comm);
	void (*unshare)(const struct weft_window_share *share);
	/* From here on they need the run lock, or a communicator that is being destroyed. */
	bool (*can_map)(const struct weft_comm *comm, int rank);
	/* In place of unmap(): keep the mapping until the communicator's kernels have ended. */
	void (*keep_mapping)(struct weft_comm *comm, const struct weft_window_mapping *mapping);
	/* What has been launched by now has ended once `ended` has reached this call's `begun`. */
	void (*count_launches)(const struct weft_comm *comm, uint64_t *begun, uint64_t *ended);
	/* Give the address for kernels of a mapping of host memory. On success it is taken over. */
	int (*pin)(struct weft_comm *comm, void *host, size_t bytes, void **address);
	/* Allocate zeros that last as long as the communicator. */
	int (*allocate)(struct weft_comm *comm, size_t bytes, void **memory);
};

/* Returns NULL if there is no memory. */
struct weft_windows *weft_windows_create(const struct weft_window_ops *ops);
/* Set-up has ended. */
void weft_windows_configure(struct weft_comm *comm);
/* Before the communicator ends: wait a while for its part in gathering the RMA table's handles. */
void weft_windows_await_gathering(struct weft_comm *comm);
/* End the weft-window thread. Call this before the mailbox is closed. */
void weft_windows_stop(struct weft_comm *comm);
/* Call this after the mailbox is closed, and before the executor is. */
void weft_windows_destroy(struct weft_comm *comm);

/* On the service thread: a message of type WEFT_OOB_WINDOW_HANDLES or later. As for on_msg(). */
bool weft_windows_on_msg(struct weft_comm *comm, const struct weft_oob_msg *msg);

/* Any thread may use the functions from here to weft_windows_locate(). */

/* The window keeps `registration` for the caller. */
int weft_window_register(struct weft_comm *comm, void *memory, size_t bytes, bool is_symmetric,
			 void *registration, struct weft_window **out);
/* Afterwards no put writes to the window. On a GPU, one that has begun to copy still ends. */
int weft_window_deregister(struct weft_comm *comm, const void *handle, void **registration);
int weft_window_get_memory(struct weft_comm *comm, const void *handle, void **memory);
/* Whether signals can be used: a window has been registered, or the config has rmaEagerInit. */
bool weft_windows_have_signals(struct weft_comm *comm);
/* Fill in the windows of a put, from the target's handle and from its input and its size. */
int weft_windows_locate(struct weft_call *call, const void *handle);

/* The rest need the run lock, unless they say otherwise. */

/* Unmap what deregistered windows have mapped, unless a kernel may still use it. */
void weft_windows_sweep(struct weft_comm *comm);
/*
 * Choose a call's path, which may wait for its peer. Unless that peer has gone, an error
 * leaves the communicator as it was.
 */
int weft_windows_prepare(struct weft_call *call);

/* The calls of one communicator that have yet to go into a batch. */
struct weft_window_cursor {
	const struct weft_call *next, *end;
	uint64_t offset; /* in the next call's bytes */
};

/*
 * Sort a group's calls by communicator, and into the order in which they run. Those of a context
 * keep their order.
 */
void weft_windows_sort(struct weft_call *calls, size_t count);
struct weft_window_cursor weft_windows_first(const struct weft_comm *comm,
					     const struct weft_call *calls, size_t count);
/* Fill a batch with the next operations that can run side by side. Returns how many they are. */
unsigned weft_windows_next_batch(struct weft_window_cursor *cursor,
				 struct weft_window_op ops[WEFT_WINDOW_OPS]);

/* A batch's operations of the kind WEFT_WINDOW_POST, on their way through the RMA table. */
struct weft_window_posts {
	const struct weft_window_op *ops;
	unsigned count, posted, finished; /* of all the operations */
	void *requests[WEFT_WINDOW_OPS];
};

/*
 * Post and test. They are done when `finished` reaches `count`, and a failure fails the
 * communicator. Returns whether any got further. On a GPU the proxy thread calls this.
 */
bool weft_windows_advance(struct weft_comm *comm, struct weft_window_posts *posts);
/* Serve as a target, if the RMA table is connected. Returns whether it is. Any thread may. */
bool weft_windows_progress(struct weft_comm *comm);

/* Fail the communicator, since a put has found its window deregistered. Any thread may. */
void weft_windows_fail_gone(struct weft_comm *comm, int rank);

/* For an executor's map(): map part of a rank's heap, or of its file of signals. */
struct weft_heap_place;
bool weft_windows_map_file(const struct weft_comm *comm, int rank,
			   const struct weft_heap_place *place, size_t bytes,
			   struct weft_window_mapping *mapping);

#endif
