/* The TCP lane, as the files of net-socket/ share it. */
#ifndef WEFT_NET_SOCKET_TCP_H
#define WEFT_NET_SOCKET_TCP_H

#include <assert.h>
#include <pthread.h>

#include "base/log.h"
#include "base/loop.h"
#include "net/transport.h"

#define WEFT_TCP_MAX_THREADS 16
#define WEFT_TCP_NOTE_FRAMES 64 /* queued at one time */

enum weft_tcp_kind {
	WEFT_TCP_NOTES = 0x57,  /* len bytes of notes, or none for a bare acknowledgement */
	WEFT_TCP_PIECE,         /* acknowledged with the next frame that goes back anyway */
	WEFT_TCP_AWAITED_PIECE, /* acknowledged at once */
};

/* Precedes len bytes of payload. */
struct weft_tcp_frame {
	uint32_t kind;
	uint32_t len;
	uint32_t landed; /* from the receiver: how many pieces have landed */
	uint32_t zero;
	struct weft_frag_hdr label;
};

static_assert(sizeof(struct weft_tcp_frame) == 32, "a frame header has no padding");

struct weft_tcp_queued {
	struct weft_tcp_frame frame;
	const void *payload;
};

/* One thread queues and one writes; on a threaded sender they differ. */
struct weft_tcp_writer {
	struct weft_tcp_queued *queue;
	uint32_t mask;
	_Atomic uint32_t head, tail;
	size_t written; /* of the frame at tail */
	int err;
	unsigned note_frames;
	size_t note_bytes;
	char notes[2 * WEFT_CTRL_MSG_BATCH * WEFT_CTRL_MSG_BYTES];
};

struct weft_tcp_reader {
	struct weft_tcp_frame frame;
	bool in_frame;
	struct weft_frag_dest spot;
	uint32_t got; /* of the frame's payload */
	bool ack_due;
	bool expect_large, expect_tiny; /* judging by the last piece */
	bool was_empty;                 /* the last read brought nothing new */
	size_t peeked;                  /* bytes already parsed that are still in the socket */
	bool drew_acks;                 /* a small piece has come since ACKs were last delayed */
	uint64_t delayed_at;
	size_t start, end; /* the unparsed bytes of stage */
	char stage[128 * WEFT_KIB];
};

struct weft_tcp_lane {
	struct weft_ep lane;
	int fd;
	bool sender;
	/* A threaded lane is stepped under its lock: by its task, or by a poll() that helps. */
	bool threaded;
	struct weft_task task;
	pthread_mutex_t lock;
	_Atomic int err;
	_Atomic bool fenced;
	bool closed;
	/* For silence(): how much had come from the peer, and since when more has been awaited. */
	uint32_t segments_seen;
	uint64_t awaited_at;
	struct weft_tcp_writer writer;
	struct weft_tcp_reader reader;
};

/* This needs no lock. */
static inline bool weft_tcp_has_frames(const struct weft_tcp_lane *tcp)
{
	return atomic_load_explicit(&tcp->writer.head, memory_order_acquire) !=
	       atomic_load_explicit(&tcp->writer.tail, memory_order_relaxed);
}

static inline bool weft_tcp_backlog(const struct weft_tcp_lane *tcp)
{
	return !tcp->writer.err && weft_tcp_has_frames(tcp);
}

/* write.c */
void weft_tcp_queue_piece(struct weft_tcp_lane *tcp, const struct weft_frag *piece);
int weft_tcp_queue_notes(struct weft_tcp_lane *tcp, const void *notes, unsigned count);
/* One system call. An error is only remembered: what the peer sent before it must still be read. */
void weft_tcp_write(struct weft_tcp_lane *tcp);

/* read.c: one system call. Returns 1 if there may be more, 0 if not, or a negative errno. */
int weft_tcp_read(struct weft_tcp_lane *tcp);

/* pool.c */
int weft_tcp_pool_size(const struct weft_config *config, int cores);
/* The index-th copy thread, started on first use. Thread-safe. */
int weft_tcp_pool_thread(int index, struct weft_loop **out);

/* links.c: have the rail follow its interface's state. Only while surveying. */
void weft_tcp_follow_link(struct weft_rail *rail);

/* survey.c */
void weft_tcp_survey(const struct weft_config *config, const struct weft_discovery *survey);

#endif
