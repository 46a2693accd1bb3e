/*
 * The state of a sending end. data/send.c and data/retransmit.c own it. It is declared in this
 * layer because fencing a lane retires the fragments that the lane has delivered.
 */
#ifndef WEFT_NET_CONN_TX_H
#define WEFT_NET_CONN_TX_H

#include "net/conn/conn.h"

/* The latest credit for one of the receiver's slots. */
struct weft_credit {
	struct weft_ctrl_msg msg;
	TAILQ_ENTRY(weft_credit) link;
	bool unused; /* No send has taken it yet, so it is in the list `credits`. */
};

enum weft_send_kind {
	WEFT_SEND_FREE,
	/* It is in the retransmit ring, and is done once the kernel has it. It may be eager. */
	WEFT_SEND_COPIED,
	/* It has a credit, is read from the caller's buffer, and is done once the peer has it. */
	WEFT_SEND_RENDEZVOUS,
};

struct weft_send {
	struct weft_req req;
	SLIST_ENTRY(weft_send) free_link;
	STAILQ_ENTRY(weft_send) backlog_link;
	enum weft_send_kind kind;
	bool metered; /* It is counted in the meter's open_bytes. */
	size_t size;
	uint32_t done_at_launch; /* COPIED: the control lane's `launched` at which it is done. */
	uint32_t undelivered;    /* RENDEZVOUS: how many of its fragments have not arrived. */
	uint32_t imm;
	uint32_t frag_len;
	size_t posted_bytes;
	uint64_t put_offset; /* Where a put starts in its region. It is 0 for a message. */
	const char *data;
	struct weft_gpu_copy *staged; /* Of GPU memory, once a socket has needed it. */
	const struct weft_mr *mr;
	/*
	 * It stays valid while any fragment is undelivered, because the receive is then still open.
	 * A regrant updates the keys in place, so a retransmitted fragment uses the new ones.
	 */
	const struct weft_ctrl_msg *credit;
};

/* A message in the retransmit ring. Its space is freed once it is acknowledged and credited. */
struct weft_retx {
	struct weft_frag_hdr hdr;
	uint32_t ring_offset, len;
	uint32_t ring_end; /* The value of ring_head after it. */
	bool unacked;
	bool uncredited; /* It was sent eagerly, and the credit of its receive has not yet come. */
};

/* A fragment that is in flight on a lane: part of a rendezvous send, or a whole copied message. */
struct weft_inflight {
	struct weft_send *send; /* It is NULL for a copied message. */
	union {
		size_t offset;
		struct weft_retx *retx;
	};
	uint32_t len;
};

/* A period's averages, over the time in which large sends were open. Rates are in bytes per ns. */
struct weft_reading {
	double rate;
	double device_rate; /* Of all the process's connections on the device. */
	double open_bytes;
};

/* The state of data/meter.c. cm/multipath.c sets period and wants_pacing, and takes readings. */
struct weft_meter {
	uint64_t period; /* In nanoseconds, or 0 to measure nothing. */
	bool wants_pacing;
	bool has_reading;
	struct weft_reading reading;
	uint64_t open_bytes, posted_bytes;
	uint64_t since, device_bytes_then; /* At the last start from idle, or the last end. */
	uint64_t delivered_then;           /* At the last reading. */
	struct weft_meter_sums {
		uint64_t ns, bytes, device_bytes;
		double open_byte_ns;
	} sums;
};

struct weft_tx {
	SLIST_HEAD(, weft_send) free;
	STAILQ_HEAD(, weft_send) backlog;  /* Sends with fragments that no lane could take yet. */
	TAILQ_HEAD(, weft_credit) credits; /* The unused credits, oldest first. */
	uint32_t credits_received;
	struct weft_trace_request
		declined; /* The last send that was declined for lack of credit. */
	enum weft_awaited
		declined_awaits; /* On an RMA connection it may be a get, awaiting data. */
	bool credits_requested;  /* A CREDIT_REQ is unanswered. */
	bool post_failed;        /* post_frag() failed, and the next poll will say why. */
	bool wants_workers;      /* A large message has gone over TCP. */
	bool on_long_path;       /* See cm/long_path.h. */
	unsigned last_lane;      /* In round robin, the lane of the last fragment. */

	/*
	 * Wrapping indices of `retx`, with retx_tail <= retx_uncredited <= retx_head. Every entry
	 * before retx_uncredited has its credit.
	 */
	uint32_t retx_tail, retx_uncredited, retx_head;
	char *ring; /* It is usual_ring, or once the path has been long, a larger one. */
	uint32_t ring_bytes;
	uint32_t ring_tail, ring_head;       /* Wrapping offsets in `ring`. */
	uint32_t retx_at_poll, ring_at_poll; /* The two heads when the socket was last polled. */
	const struct weft_send *last_copied; /* It may be NULL, or have been freed since. */

	/* The undelivered fragments of fenced lanes, which go before any new one; or NULL. */
	struct weft_inflight *requeued;
	size_t requeued_posted, requeued_count;

	struct weft_meter meter;

	struct weft_send sends[WEFT_MAX_SENDS];
	struct weft_credit credit_of_slot[WEFT_SLOTS];
	struct weft_retx retx[WEFT_EAGER_RING_MESSAGES];
	char usual_ring[WEFT_EAGER_RING_BYTES];
};

/* Record that the lane's fragments up to the count `delivered` have arrived. */
static inline void weft_tx_retire(struct weft_lane *lane, uint32_t delivered)
{
	WEFT_ASSERT_LOCKED(lane->conn);
	while (lane->retired != delivered) {
		struct weft_inflight *frag = &lane->inflight[lane->retired++ & lane->inflight_mask];

		lane->outstanding -= frag->len;
		if (frag->send)
			frag->send->undelivered--;
		else
			frag->retx->unacked = false;
	}
}

/* Retire up to a count that may be wrong. Returns false unless it is from retired to posted. */
static inline bool weft_tx_retire_checked(struct weft_lane *lane, uint32_t delivered)
{
	if (delivered - lane->retired > lane->posted - lane->retired)
		return false;
	weft_tx_retire(lane, delivered);
	return true;
}

#endif
