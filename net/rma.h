/*
 * One-sided operations (RMA) among a group of ranks: put, get, signal and flush.
 *
 * Nothing here is collective, and no call waits for a peer unless it says so. A rank connects to
 * another, or to itself, at its first operation on it, and that one connection carries all later
 * ones. The target makes no call: a thread of Weft's serves it whenever its caller does not poll.
 * That thread naps, which can delay a signal by a millisecond, or by 20 after a long poll.
 *
 * A signal takes effect exactly once, and only when every earlier put and signal from the same rank
 * of the group is visible, to the CPU and to a running kernel. Its puts to the same bytes land
 * in their order, and others in any.
 *
 * The functions are thread-safe. They return 0 or a negative errno, and log a failure once:
 *
 *   -EINVAL     a bad argument
 *   -ERANGE     a range is outside its region, or the target has deregistered the region
 *   -ECANCELED  the operation's memory was deregistered, or the abort flag is set
 *   -ENOTCONN   the target is gone, or could not be reached in time
 *   -EFAULT     GPU memory could not be copied
 */
#ifndef WEFT_NET_RMA_H
#define WEFT_NET_RMA_H

#include "net/net.h"

#define WEFT_RMA_MAX_RANKS (1 << 20)

struct weft_rma_group;
struct weft_rma_region;
struct weft_rma_req;

/*
 * Start a group on a device of WEFT_PORTS, and fill its handle of WEFT_HANDLE_BYTES for the other
 * ranks. If the process has loaded a GPU's runtime and the device's adapters cannot reach GPU
 * memory, the group uses TCP.
 */
int weft_rma_open(int device, void *handle, struct weft_rma_group **out);
/*
 * Give the group every rank's handle, once and before any operation. abort_flag may be NULL. Once
 * it is not 0, tests of open requests fail, and no call waits. Only the caller's calls read it.
 */
int weft_rma_join(struct weft_rma_group *group, void *const *handles, int ranks, int rank,
		  const volatile uint32_t *abort_flag);
/*
 * Free the group with its regions and requests. Operations that are still open get about a second
 * to finish. Those that were reported done are still delivered, as for weft_conn_close().
 */
void weft_rma_close(struct weft_rma_group *group);

/* Give later connections a traffic class, or the fabric's default for -1. */
void weft_rma_set_traffic_class(struct weft_rma_group *group, int traffic_class);
/*
 * Before any operation: have weft_scope_drain() and weft_scope_abandon() of a scope answer for what
 * the group has reported done. Closing the group then does not wait for that.
 */
void weft_rma_set_scope(struct weft_rma_group *group, const struct weft_scope *scope);

/*
 * Register memory as the group's next region. All ranks must succeed in the same order, since the
 * nth region of each has the same name. Sizes may differ. An operation waits until its target has
 * registered the region. If signals_only, the memory starts as zeros and only signals change it,
 * which spares a read of GPU memory for each.
 */
int weft_rma_register(struct weft_rma_group *group, const struct weft_range *range,
		      bool signals_only, struct weft_rma_region **out);
/*
 * Afterwards nothing touches the memory, and whatever still arrives for it is dropped. This rank's
 * own operations on it get about a second to finish, and then end their connections.
 */
void weft_rma_deregister(struct weft_rma_region *region);

/* An offset counts from the start of the region on the rank where the bytes are. */
struct weft_rma_op {
	int rank; /* The target. */
	size_t len;
	/* These two may be NULL if len is 0. */
	struct weft_rma_region *local, *remote;
	uint64_t local_offset, remote_offset;
	/* For a put, or NULL: add signal_value to an aligned 64-bit word at the target. */
	struct weft_rma_region *signal;
	uint64_t signal_offset, signal_value;
	/* It may wait for another operation, a test or a poll, which follows at once. */
	bool more;
};

/*
 * Each of these gives a request unless it fails, however many are open. A range at the target is
 * checked at once if the region has been used there before, and otherwise fails the request.
 */

/* It is done when the local bytes may be changed. */
int weft_rma_put(struct weft_rma_group *group, const struct weft_rma_op *op,
		 struct weft_rma_req **out);
/* It sees this rank's earlier puts, and is done when a running kernel could see its bytes. */
int weft_rma_get(struct weft_rma_group *group, const struct weft_rma_op *op,
		 struct weft_rma_req **out);
/* It is done when every earlier operation on the rank has taken effect. */
int weft_rma_flush(struct weft_rma_group *group, int rank, struct weft_rma_req **out);

/*
 * Make progress with the request's target. Returns -EAGAIN while the request is open, and frees it
 * when it returns 0. A request that has failed gives its error until the group is closed.
 */
int weft_rma_test(struct weft_rma_req *req);
/* Make progress with every rank, as origin and as target. */
void weft_rma_progress(struct weft_rma_group *group);
/* Get the first error of any request, or of applying what another rank has sent; or 0. */
int weft_rma_error(struct weft_rma_group *group);

/* As weft_conn_get_routes(), for the connection to a rank or from it, if there is one. */
int weft_rma_get_routes(struct weft_rma_group *group, int rank, bool outgoing,
			struct weft_route_bytes routes[WEFT_MAX_TRAFFIC]);

#endif
