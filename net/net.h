/*
 * The transport core: devices, one-way connections, and tagged messages.
 *
 * Functions return 0 or a negative errno, and log a failure once. None waits for a peer: -EAGAIN
 * means "nothing was done; call again". Send, receive and test on one connection belong to one
 * thread at a time; registration may run beside them.
 *
 *   -EMSGSIZE   a send was larger than its receive
 *   -ECANCELED  the request's memory was deregistered
 *   -ENOTCONN   the peer is gone, could not be reached in time, or broke the protocol
 *   -EINVAL     a bad argument
 */
#ifndef WEFT_NET_NET_H
#define WEFT_NET_NET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/log.h"
#include "net/transport.h"

#define WEFT_HANDLE_BYTES 128
#define WEFT_MAX_GROUP 8  /* The most buffers in one receive. */
#define WEFT_MAX_RECVS 32 /* The most open receives on a connection. */
#define WEFT_MAX_SENDS (WEFT_MAX_RECVS * WEFT_MAX_GROUP)
#define WEFT_MAX_MESSAGE ((size_t)1 << 40)
#define WEFT_MAX_RAILS 8         /* The most rails that are fused into one device. */
#define WEFT_MAX_USABLE_RAILS 32 /* The most one-sided rails that a device can fail over among. */
#define WEFT_MAX_DEVICES 128

/* What NCCL takes for one NIC: a rail, or several fused. It lasts as long as the process. */
struct weft_device {
	char name[248];
	/*
	 * The first rail_count rails are its own. If they are one-sided, the host's other rails of
	 * that transport follow as fallbacks, nearest first, up to usable_rails.
	 */
	struct weft_rail *rails[WEFT_MAX_USABLE_RAILS];
	int rail_count, usable_rails;
	/*
	 * Every permitted TCP rail. The first own_tcp_rails are its own rails, or for a one-sided
	 * device just the host's best interface.
	 */
	struct weft_rail *tcp_rails[WEFT_MAX_TCP_RAILS];
	int own_tcp_rails, tcp_rail_count;
	int members[WEFT_MAX_RAILS]; /* The devices that weft_device_fuse() made it of. */
	int member_count;
	int rail_id, plane_id;                  /* As NCCL has them, or WEFT_NO_ID. */
	int mbps;                               /* The sum over its own rails. */
	bool takes_gpu_pointers, takes_dmabufs; /* They are true if all its own rails do. */
};

/* A numbering of the devices. */
enum weft_view {
	WEFT_PORTS, /* For callers that fuse ports themselves, with weft_device_fuse(). */
	WEFT_CARDS, /* For callers that cannot. The RDMA ports of a card come fused. */
};

/* A port or a transport that was not made a device. */
struct weft_skipped {
	char transport[8];
	char name[WEFT_NAME_BYTES];
	char why[WEFT_WHY_BYTES];
};

struct weft_scope;
struct weft_listen;
struct weft_conn;
struct weft_mr;
struct weft_req;

/*
 * Read the settings and find the devices, once per process; it cannot fail, but may find none.
 * Lines go to logger from now on, or with NULL to Weft's own. Call before anything else here.
 */
void weft_net_open(weft_logger logger);
/* Open in a process without NCCL, so that the settings which NCCL would check are checked too. */
void weft_net_open_alone(weft_logger logger);
/* Open with NCCL's logger. If that will drop warnings, those of base/notice.h are printed. */
void weft_net_open_under_nccl(weft_logger logger);

/*
 * Configure later TCP connections for a caller that has cores for at most `threads` copy threads,
 * and has time to help those threads inside its calls. If `blocking`, it waits for each message
 * before it sends the next. WEFT_TCP_THREADS overrides `threads`.
 */
void weft_net_configure_tcp(int threads, bool blocking);

int weft_device_count(enum weft_view view);
/* NULL, with a warning, if there is no such device. */
const struct weft_device *weft_device_get(enum weft_view view, int index);
/* Append to WEFT_PORTS a device made of others. -EOPNOTSUPP if they cannot be fused. */
int weft_device_fuse(const int *members, int count, int *index);
/* Stop counting the appended devices. Their numbers keep working until they are given out again. */
void weft_devices_unfuse(void);
/* Get what was not made a device, and why. Returns NULL past the last. */
const struct weft_skipped *weft_skipped_get(int index);

/*
 * A scope owns listens and half-made connections, so that an abort can free them all. Its calls
 * number devices by view, and its connections get traffic_class, or the fabric's default for -1.
 */
int weft_scope_open(enum weft_view view, int traffic_class, struct weft_scope **out);
/* Does nothing for NULL. */
void weft_scope_close(struct weft_scope *scope);

/* Fill handle, which a sender can then use once. */
int weft_listen_open(struct weft_scope *scope, int device, void *handle, struct weft_listen **out);
/* Get the receiving end. It does not depend on the listen afterwards. */
int weft_listen_accept(struct weft_listen *listen, struct weft_conn **out);
void weft_listen_close(struct weft_listen *listen);

/*
 * Get the sending end. After -EAGAIN, call again with the handle at the same address. A
 * traffic_class of -1 is the scope's.
 */
int weft_conn_connect(struct weft_scope *scope, int device, int traffic_class, const void *handle,
		      struct weft_conn **out);

/* Drop open requests, and touch no buffer again. Sends reported done are still delivered. */
void weft_conn_close(struct weft_conn *conn);

/*
 * Make any part of the range usable on every connection of conn's device. A range inside one that
 * is registered shares its pages. One that is not deregistered is released with the process's last
 * connection.
 */
int weft_mr_register(struct weft_conn *conn, const struct weft_range *range, struct weft_mr **out);
/* Say that a GPU may read any receive into mr before it is done. Call before the first receive. */
void weft_mr_set_polled(struct weft_mr *mr);
/* Ends each connection that has a request open on mr; nothing touches their buffers again. */
void weft_mr_deregister(struct weft_mr *mr);

/*
 * Start a send, which pairs with the oldest unpaired receive of the same tag. Keep the data
 * unchanged until the request is done. mr may be NULL on a TCP device.
 */
int weft_conn_send(struct weft_conn *conn, const void *data, size_t len, int tag,
		   struct weft_mr *mr, struct weft_req **out);

/*
 * From now on, a send of all that is left of a GPU registration, or of 1 GiB of it, may be larger
 * than its receive. Only what fits is sent, and the request reports that size. Call before sending.
 */
void weft_conn_allow_trimming(struct weft_conn *conn);

struct weft_recv_args {
	int count;
	void *const *data;
	const size_t *capacity;
	const int *tags;
	void *const *mrs; /* Each is a struct weft_mr. */
	bool polled;      /* A GPU reads the buffers before the request is done. */
};

/* Start a receive of count messages, which is done when all have come. */
int weft_conn_recv(struct weft_conn *conn, const struct weft_recv_args *args,
		   struct weft_req **out);

/*
 * Have a receiver that has posted nothing leave payloads where they arrive. A GPU must be current.
 * Returns the address there of its weft_unpack_state, or 0, with a warning, if it will not.
 */
uint64_t weft_conn_unpack(struct weft_conn *conn);
/* Say that the GPU has unpacked one more receive. Receives are consumed in the order posted. */
void weft_conn_consumed(struct weft_conn *conn);

/*
 * Make sure that the GPU sees a receive that has just been reported done; lens are the sizes it
 * got. *out is NULL if there is nothing to wait for. Never returns -EAGAIN.
 */
int weft_conn_flush(struct weft_conn *conn, int count, void *const *data, const int *lens,
		    void *const *mrs, struct weft_req **out);

/*
 * Drive req's connection. Returns -EAGAIN while req is open. Once it is done it is freed, and
 * sizes, unless NULL, has the size of each message. As in NCCL's ABI those are ints, so they stop
 * at INT_MAX.
 */
int weft_req_test(struct weft_req *req, int *sizes);

/* Inspecting a connection. Any thread may call these functions while the connection is open. */

const struct weft_device *weft_conn_device(const struct weft_conn *conn);

#define WEFT_MAX_TRAFFIC (WEFT_TRACE_LANES + WEFT_MAX_USABLE_RAILS + WEFT_MAX_TCP_RAILS)

struct weft_rail_bytes {
	const struct weft_rail *rail;
	uint64_t bytes;
};

/*
 * List the payload bytes that each lane has carried on its present rail, and then those that lanes
 * carried on rails which they have since left. A rail may appear several times. Returns the count.
 */
int weft_conn_get_traffic(struct weft_conn *conn, struct weft_rail_bytes traffic[WEFT_MAX_TRAFFIC]);

/* Get a copy of the control lane's socket, only to ask the kernel about it and close it; or -1. */
int weft_conn_dup_ctrl_socket(struct weft_conn *conn);

#endif
