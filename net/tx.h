/* The sending end's state, as send.c and replay.c share it. */
#ifndef WEFT_NET_TX_H
#define WEFT_NET_TX_H

#include "net/conn.h"

struct credit {
	struct weft_ctrl_msg note;
	TAILQ_ENTRY(credit) link;
	bool unused;
};

struct send {
	struct weft_req req;
	SLIST_ENTRY(send) free_link;
	STAILQ_ENTRY(send) link; /* in cutting */
	enum {
		FREE,
		COPIED,
		DIRECT
	} state;
	size_t size;
	uint32_t launch; /* COPIED: done once the home lane has launched this many pieces */
	uint32_t undelivered;
	uint32_t ticket;
	uint32_t piece_len;
	size_t cut; /* how much has been put */
	const char *data;
	char *staged; /* a copy of GPU memory, once a socket has needed it */
	const struct weft_mr *mr;
	/* Stays valid while a piece has not landed, because its receive is then still open. */
	const struct weft_ctrl_msg *credit;
};

/* A message in the replay ring. */
struct kept {
	struct weft_frag_hdr label;
	uint32_t home, len;
	uint32_t end; /* the ring's head after it */
	bool unacked, uncredited;
};

/* A piece on a lane: part of a send, or a kept message. */
struct weft_flight {
	struct send *send;
	union {
		size_t offset;
		struct kept *kept;
	};
	uint32_t len;
};

struct weft_tx {
	SLIST_HEAD(, send) free;
	STAILQ_HEAD(, send) cutting;
	TAILQ_HEAD(, credit) credits; /* unused ones, oldest first */
	uint32_t credits_heard;
	struct weft_trace_request declined; /* the last send that had no credit */
	bool asked;                         /* a WANT is unanswered */
	bool troubled;                      /* a put failed, and a poll will say why */
	/* Counters that wrap: tail <= unpaired <= head. Before unpaired, all have their credit. */
	uint32_t kept_tail, kept_unpaired, kept_head;
	uint32_t ring_tail, ring_head;
	uint32_t kept_at_poll, ring_at_poll;
	/* Pieces of fenced lanes, which go ahead of any new one; NULL if there are none. */
	struct weft_flight *orphans;
	size_t orphans_put, orphan_count;
	struct send sends[WEFT_MAX_SENDS];
	struct credit credit_of_slot[WEFT_SLOTS];
	struct kept kept[WEFT_EAGER_RING_MESSAGES];
	char ring[WEFT_EAGER_RING_BYTES];
};

static inline void weft_tx_put(struct weft_path *path, const struct weft_frag *piece,
			       struct weft_flight flight)
{
	path->flights[path->put++ & path->mask] = flight;
	path->outstanding += piece->len;
	weft_path_count_bytes(path, piece->len);
	if (weft_unlikely(path->lane->ops->post_frag(path->lane, piece)))
		path->conn->tx->troubled = true;
}

WEFT_INLINE void weft_tx_put_piece(struct weft_path *path, struct send *send, size_t offset,
				   uint32_t len)
{
	const struct weft_region *region = send->mr ? send->mr->region : NULL;
	struct weft_frag piece;

	piece.data = offset ? send->data + offset : send->data;
	piece.len = len;
	piece.ack_now = true;
	piece.in_gpu = region && region->gpu;
	if (piece.in_gpu && send->staged && !path->lane->rail->transport->one_sided)
		piece.data = send->staged + offset;
	piece.hdr = (struct weft_frag_hdr){ .offset = offset, .imm = send->ticket };
	piece.remote_addr = send->credit->credit.addr + offset;
	piece.rkey = send->credit->credit.rkeys[path->key];
	piece.lkey = region ? region->pins[path->rail].lkey : 0;
	weft_tx_put(path, &piece, (struct weft_flight){ send, { offset }, len });
}

static inline void weft_tx_put_kept(struct weft_conn *conn, struct kept *kept)
{
	struct weft_frag piece = { .data = conn->tx->ring + kept->home,
				   .len = kept->len,
				   .hdr = kept->label };

	weft_tx_put(conn->paths, &piece, (struct weft_flight){ .kept = kept, .len = kept->len });
}

/* The path's pieces before this count have landed. */
static inline void weft_tx_retire(struct weft_path *path, uint32_t delivered)
{
	while (path->retired != delivered) {
		struct weft_flight *flight = &path->flights[path->retired++ & path->mask];

		path->outstanding -= flight->len;
		if (flight->send)
			flight->send->undelivered--;
		else
			flight->kept->unacked = false;
	}
}

/* The lane on which to put a piece of the send now, or NULL. */
struct weft_path *weft_tx_lane_for(struct weft_conn *conn, struct send *send, uint32_t len);

/* stage.c: make the send's copy, or fail the connection. */
bool weft_stage_send(struct weft_conn *conn, struct send *send);

#endif
