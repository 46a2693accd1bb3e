/*
 * The proxy: a GPU communicator's thread (weft-proxy), which does on the host what kernels cannot.
 * It moves the slots of network links (proxy_net.c), and posts puts (one_sided.c). It also fails
 * the communicator when a kernel reports a fault, and probes the rank that a kernel waits for
 * (proxy_thread.c). It never waits for the GPU.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_PROXY_H
#define WEFT_COLLECTIVES_EXEC_GPU_PROXY_H

#include "base/semaphore.h"
#include "collectives/comm/comm.h"

struct weft_link;
struct weft_link_conn;

/*
 * Only the functions of this header write this part. Other threads share it with the proxy
 * unlocked.
 */
struct weft_proxy {
	struct weft_link
		*_Atomic links;    /* the connected network links; see weft_proxy_drop_links() */
	_Atomic bool wants_wakeup; /* It sleeps, and must be woken for the next launch. */
	_Atomic bool stopping;
	_Atomic bool drops_links; /* It is asked to, and clears this when it has. */
	bool started;             /* The set-up thread sets this field. */
	struct weft_sem wakeup, exited;

	/* Only the proxy thread uses these fields. */
	struct weft_link_conn *active;      /* the rings that have had work lately */
	struct weft_link_conn *last_polled; /* of all rings, which it also looks at in turn */
	bool uses_rma_table;
};

int weft_proxy_start(struct weft_comm *comm);
/* Unless the communicator has stopped, the thread first sends what kernels have left for it. */
void weft_proxy_stop(struct weft_proxy *proxy);
/* Get a rank for which a kernel has left a message that is not yet sent, or -1. Any thread may. */
int weft_proxy_find_unsent(const struct weft_comm *comm);
/* Hand a connected network link to the proxy. Needs the run lock. */
void weft_proxy_add_link(struct weft_comm *comm, struct weft_link *link);

/*
 * Take back all links but CollNet's. Otherwise the list only grows. It needs the run lock, and no
 * other thread may be in weft_proxy_find_unsent().
 */
void weft_proxy_drop_links(struct weft_comm *comm);

/* Call this after the serial of a new launch has been stored. */
static inline void weft_proxy_kick(struct weft_proxy *proxy)
{
	if (atomic_load(&proxy->wants_wakeup) && atomic_exchange(&proxy->wants_wakeup, false))
		weft_sem_post(&proxy->wakeup);
}

struct weft_proxy_pending {
	bool has_unsent; /* A kernel has written messages that are not yet sent in full. */
	bool is_awaited; /* A kernel waits for a message. */
};

/*
 * Advance the network links' rings once, on the proxy thread. Unless `all` is set, it may leave
 * idle ones to later calls. Returns whether any got further, and sets what holds in *pending.
 */
bool weft_proxy_progress_links(struct weft_comm *comm, bool all,
			       struct weft_proxy_pending *pending);

#endif
