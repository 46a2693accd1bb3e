/*
 * The TCP transport, as the files of net-socket/ share it. A rail is a network interface, and an
 * endpoint is a non-blocking socket that carries frames. The caller's thread drives a control lane,
 * and a copy thread drives a worker lane if the process has any.
 */
#ifndef WEFT_NET_SOCKET_TCP_H
#define WEFT_NET_SOCKET_TCP_H

#include <assert.h>
#include <pthread.h>

#include "base/log.h"
#include "base/loop.h"
#include "net/transport.h"

#define WEFT_TCP_MAX_THREADS 16
#define WEFT_TCP_CTRL_FRAMES 64 /* The most frames of control messages that are queued at once. */

enum weft_tcp_frame_kind {
	WEFT_TCP_CTRL = 0x57,  /* Control messages, or none for a bare acknowledgement. */
	WEFT_TCP_FRAG,         /* A fragment, which the next frame that goes back acknowledges. */
	WEFT_TCP_FRAG_ACK_NOW, /* A fragment that is acknowledged at once. */
	WEFT_TCP_BAD_CHECKSUM, /* The last frame of a receiver that has found a checksum wrong. */
};

/* A frame's header on the wire. `len` bytes of payload follow it. */
struct weft_tcp_frame {
	uint16_t kind;
	uint16_t may_be_ll; /* A fragment: weft_may_be_ll() holds for the payload. */
	uint32_t len;
	union {
		struct weft_frag_hdr hdr;
		uint32_t delivered; /* From a receiver: how many fragments have arrived whole. */
	};
	uint32_t payload_checksum;
	/* It covers the fields above, so that none is acted on before it is checked. */
	uint32_t checksum;
};

static_assert(sizeof(struct weft_tcp_frame) == 32, "a frame header has no padding");

struct weft_tcp_queued {
	struct weft_tcp_frame frame;
	const void *payload;
};

/*
 * A ring of frames that wait for the socket. It has one producer and one consumer, which are
 * different threads on the sender of a worker lane.
 */
struct weft_tcp_writer {
	struct weft_tcp_queued *queue;
	uint32_t mask;
	_Atomic uint32_t head, tail;
	uint32_t sealed;      /* The frames before this one have their checksums. */
	size_t written;       /* The bytes of the frame at `tail` that the kernel has taken. */
	size_t batched;       /* The bytes of fragments that were posted since the last write. */
	int err;              /* The first write error, as a negative errno. */
	unsigned ctrl_frames; /* The frames in the ring whose payloads are in ctrl_buf. */
	size_t ctrl_bytes;    /* The used part of ctrl_buf. It is 0 whenever ctrl_frames is. */
	char ctrl_buf[2 * WEFT_CTRL_MSG_BATCH * WEFT_CTRL_MSG_BYTES];
};

struct weft_tcp_reader {
	struct weft_tcp_frame frame;
	bool in_frame; /* `frame` has been read, and its payload is not complete. */
	struct weft_frag_dest dest;
	/* Where a payload is read that is too large for `buf`: dest, or `held`. Otherwise NULL. */
	char *target;
	uint32_t got; /* The bytes that have been read there. */
	char *held;   /* It keeps a large payload from a GPU that polls, until it is checked. */
	uint32_t held_bytes;
	bool ack_due; /* A fragment has asked for an acknowledgement, which is not yet queued. */
	uint32_t last_len;              /* Of the latest fragment. */
	bool expect_large, expect_tiny; /* What the next fragment is taken to be. */
	bool was_empty;                 /* The last read brought nothing new. */
	size_t peeked;          /* Bytes that have been parsed and are still in the socket. */
	unsigned peeks;         /* How many peeks brought those. */
	uint64_t idle_since;    /* When a peek first found no others, or 0. */
	bool renew_delayed_ack; /* A small fragment has come since delay_acks() last ran. */
	uint64_t delayed_at;    /* When TCP_QUICKACK was last cleared. */
	size_t start, end;      /* The bytes of `buf` that have yet to be parsed. */
	char buf[128 * WEFT_KIB];
};

struct weft_tcp_ep {
	struct weft_ep base;
	int fd;
	bool sender, worker, sealed, corked;
	/*
	 * Whether a copy thread drives the endpoint. If so, the socket is read and written under
	 * `lock`, by `task` or by a poll() that helps the thread.
	 */
	bool threaded;
	struct weft_task task;
	pthread_mutex_t lock;
	_Atomic int err;     /* The failure that the copy thread met, for poll() to return. */
	_Atomic bool fenced; /* It is set without the lock, to stop the copy thread. */
	bool closed;         /* The copy thread is to free the endpoint. `lock` guards it. */
	uint64_t polled_at;  /* When the caller last read a worker lane that was idle. */
	struct weft_tcp_writer writer;
	struct weft_tcp_reader reader;
};

/* Whether any frame is queued. The caller need not hold the lock. */
static inline bool weft_tcp_has_frames(const struct weft_tcp_ep *ep)
{
	return atomic_load_explicit(&ep->writer.head, memory_order_acquire) !=
	       atomic_load_explicit(&ep->writer.tail, memory_order_relaxed);
}

/* Whether any frame is queued and can still be written. */
static inline bool weft_tcp_has_backlog(const struct weft_tcp_ep *ep)
{
	return !ep->writer.err && weft_tcp_has_frames(ep);
}

/* send.c */
/* Fill in the fields that follow from the payload, and the checksums. */
void weft_tcp_frame_seal(struct weft_tcp_frame *frame, const void *payload);
void weft_tcp_queue_frag(struct weft_tcp_ep *ep, const struct weft_frag *frag);
/* Queue a frame of `count` messages. Returns 0, -EAGAIN if they do not fit, or a write error. */
int weft_tcp_queue_ctrl(struct weft_tcp_ep *ep, const void *msgs, unsigned count);
/* Receiver: tell the sender that a checksum was wrong, if the socket takes that now. */
void weft_tcp_report_bad_checksum(struct weft_tcp_ep *ep);
/*
 * Write queued frames with one system call. An error is only recorded in the writer, because what
 * the peer sent before it must still be read.
 */
void weft_tcp_write(struct weft_tcp_ep *ep);

/* recv.c */
/*
 * Read with one system call, and make the upcalls. Returns 1 if there may be more to read, 0 if
 * not, or a negative errno.
 */
int weft_tcp_read(struct weft_tcp_ep *ep);

/* copy_thread.c */
/* Return how many copy threads a process with `cores` usable cores has. */
int weft_tcp_pool_size(const struct weft_config *config, int cores);
/* Get a copy thread by its index, and start it on first use. It is thread-safe. */
int weft_tcp_pool_thread(int index, struct weft_loop **out);

/* discover.c */
void weft_tcp_discover(const struct weft_config *config, const struct weft_discovery *discovery);

#endif
