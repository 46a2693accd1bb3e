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

#define WEFT_WIRE_VERSION 6
/* The end of a sentence. Its arguments are the other end's version and WEFT_WIRE_VERSION. */
#define WEFT_OTHER_VERSION                                                                         \
	"speaks wire version %u and this host %u: install one release of Weft on every host"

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
	 * Its own rails if they are TCP, and otherwise just the host's best interface. Sockets fall
	 * back on every other permitted interface.
	 */
	struct weft_rail *tcp_rails[WEFT_MAX_RAILS];
	int tcp_rail_count;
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
/*
 * Only read the settings, and also check those that NCCL would, for the library. That is all that
 * out-of-band messages need. No adapter is opened yet, so the process may still fork its ranks.
 */
void weft_net_open_settings(weft_logger logger);
/* Open with NCCL's logger. If that will drop warnings, those of base/notice.h are printed. */
void weft_net_open_under_nccl(weft_logger logger);

/*
 * Configure later TCP connections for a caller that has cores for at most `threads` copy threads,
 * and has time to help those threads inside its calls. If `blocking`, it waits for each message
 * before it sends the next. WEFT_TCP_THREADS overrides `threads`.
 */
void weft_net_configure_tcp(int threads, bool blocking);

int weft_device_count(enum weft_view view);
/* Count the first devices of WEFT_PORTS, which weft_device_fuse() has not appended. */
int weft_device_count_physical(void);
/* NULL, with a warning, if there is no such device. */
const struct weft_device *weft_device_get(enum weft_view view, int index);
/* Append to WEFT_PORTS a device made of others. -EOPNOTSUPP if they cannot be fused. */
int weft_device_fuse(const int *members, int count, int *index);
/* Stop counting the appended devices. Their numbers keep working until they are given out again. */
void weft_devices_unfuse(void);
/* Get what was not made a device, and why. Returns NULL past the last. */
const struct weft_skipped *weft_skipped_get(int index);
/* Say why there is no device at all, or how to find that out. */
const char *weft_why_no_device(void);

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

/*
 * Drop open requests, and touch no buffer again. Sends reported done are still delivered, also
 * while the process exits. It does not wait for that.
 */
void weft_conn_close(struct weft_conn *conn);
/*
 * Wait for the peer to acknowledge the sends that were reported done. This is for a caller that
 * may be aborting, so the waits for a series of connections add up to less than a second.
 */
void weft_conn_linger(struct weft_conn *conn);
/*
 * Ask whether the peers of a scope's connections, open or closed, have all that they are owed: the
 * sends that were reported done, and a closed receiver's last counts. Returns 0, -EAGAIN with a
 * peer's name in text, or -ENOTCONN with the reason why something is lost. It logs nothing.
 */
int weft_scope_drain(struct weft_scope *scope, char text[WEFT_LINE_BYTES]);
/* The job of the scope's connections has failed, so the process's exit need not wait for them. */
void weft_scope_abandon(struct weft_scope *scope);
/* The number by which its connections know it, which is never 0. */
uint64_t weft_scope_serial(const struct weft_scope *scope);

/*
 * Make any part of the range usable on every connection of conn's device. A range inside one that
 * is registered shares its pages. One that is not deregistered is released with the process's last
 * connection.
 */
int weft_mr_register(struct weft_conn *conn, const struct weft_range *range, struct weft_mr **out);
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

struct weft_route_bytes {
	const struct weft_rail *rail;
	uint64_t bytes;
	unsigned ifindex; /* The interface that an open socket's data crosses, or else 0. */
};

/*
 * As weft_conn_get_traffic(), but also ask the kernel about each socket, since its routing or ARP
 * may choose an interface other than the lane's rail. That takes some system calls for each.
 */
int weft_conn_get_routes(struct weft_conn *conn, struct weft_route_bytes routes[WEFT_MAX_TRAFFIC]);

/*
 * Out-of-band (oob) messages between processes, with which the library sets its ranks up. They
 * share the connections' port, addresses and knowledge of paths, and survive the same faults. One
 * process's messages to another arrive once and in order. These functions are thread-safe.
 */

#define WEFT_OOB_MAX_BYTES (64u << 20)

/* Where a process listens. It can be sent to other processes as it is. */
struct weft_oob_addr {
	uint8_t bytes[104];
};

/* Why a message is held up. */
struct weft_oob_outage {
	uint64_t lasted_ns;
	bool had_contact;   /* The two processes have reached each other before. */
	bool peer_is_alive; /* Some other connection to the peer works. */
	const char *why;    /* What has been tried. */
};

/* The service thread calls these. They may send. */
struct weft_oob_ops {
	/* A message has arrived. The callee takes over the bytes, which are from malloc(). */
	void (*on_msg)(const struct weft_oob_addr *from, void *bytes, size_t len);
	/*
	 * A message has been delivered, or cannot be for the reason in why. err is 0, -ESRCH if the
	 * process has exited, -EPROTONOSUPPORT or -ENOMEM.
	 */
	void (*on_sent)(const void *bytes, int err, const char *why);
	/* A dial has failed. Returns whether to keep trying. If not, on_sent() does not follow. */
	bool (*on_no_path)(const void *bytes, const struct weft_oob_outage *outage);
	/* The peer's host answers, and for a stall time its process has not taken the message. */
	void (*on_suspended)(const void *bytes);
	/* A process that knows this one's address has called in another version of the protocol. */
	void (*on_other_version)(const char *text);
};

/*
 * Start to listen, unless that has been done, and get the process's address. Every call passes the
 * same ops. After -EADDRINUSE nobody can call this process, but it has an address and can send.
 */
int weft_oob_open(const struct weft_oob_ops *ops, struct weft_oob_addr *own);
/* Get the address of whichever process listens at HOST:PORT. Returns why not, or NULL. */
const char *weft_oob_resolve(const char *text, struct weft_oob_addr *addr, uint16_t *port);
/* Be that process. This logs nothing. */
int weft_oob_listen_at(const char *text);
/*
 * Start to send bytes from malloc(), which this takes over. A process that is named by HOST:PORT is
 * never taken to have exited, since it may not have started.
 */
int weft_oob_send(const struct weft_oob_addr *to, void *bytes, size_t len);

#endif
