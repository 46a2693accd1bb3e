/*
 * The target's end of an RMA connection. It places the fragments of puts in the memory that slots
 * expose, and finds out which records have everything before them in place and visible.
 */
#ifndef WEFT_NET_DATA_TARGET_H
#define WEFT_NET_DATA_TARGET_H

#include "net/data/rx.h"
#include "net/wire/record.h"

/* Its holder zeroes it and sets `task`, and keeps it until weft_target_shut_down(). */
struct weft_target {
	/* An arrival sets this flag, and kicks the task if it was clear. The holder clears it. */
	_Atomic bool active;
	struct weft_task *task;

	/* Wrapping counts of records, with reported <= consumed <= visible <= complete. */
	uint32_t reported, consumed, visible;
	uint32_t complete; /* These have arrived, and so has everything before them. */

	struct weft_req *flush; /* If it is open, it will make the records up to flushed visible. */
	uint32_t flushed;
	unsigned flush_slot;                  /* A slot of GPU memory, which a flush reads. */
	unsigned flushing, unflushed;         /* The ports that have written GPU memory, as bits. */
	struct weft_gpu_copy *_Atomic staged; /* Lanes add their copies to GPU memory here. */
	struct weft_gpu_copy *copying;        /* The connection's driver moves them here. */
	/* The connection's error may be an earlier one, such as the peer's close. */
	bool copy_failed;

	/* For each place in the ring: the fragments that have arrived, and a bit for the record. */
	_Atomic uint32_t arrived[WEFT_RECORDS];
	_Atomic uint8_t template_of[WEFT_RECORDS]; /* It is 0 for a record that is in the ring. */
	struct weft_record templates[WEFT_TEMPLATES];
	struct weft_record_ring *ring; /* The holder sets it before it exposes the ring's slot. */
};

/* Upcalls, as those of data/recv.h. */
int weft_target_get_dest(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len,
			 struct weft_frag_dest *dest);
int weft_target_on_frag(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len);

/* Let puts reach memory through a slot that is closed, and queue its credit. */
void weft_target_expose(struct weft_conn *conn, unsigned slot, int32_t tag, void *data, size_t len,
			const struct weft_mr *mr);
/*
 * Stop touching the slot's memory, though an adapter goes on until the key is dead, and a copy that
 * is under way is only abandoned. Later fragments are counted and dropped. This sends no credit.
 */
void weft_target_close_slot(struct weft_conn *conn, unsigned slot);
/* Tell the origin that the region of a closed slot is deregistered. */
void weft_target_revoke(struct weft_conn *conn, unsigned slot, int32_t tag);

/* Find the records that have become visible. */
void weft_target_advance(struct weft_conn *conn);
/* Test a copy to or from the target's GPU memory. A failure fails the connection. */
bool weft_target_copy_is_done(struct weft_conn *conn, struct weft_gpu_copy *copy);
/* Whether it waits for its own host, and so needs to be advanced even if nothing arrives. */
bool weft_target_is_busy(const struct weft_target *target);
/* Look at the oldest visible record, which the origin may still overwrite; or get NULL. */
const struct weft_record *weft_target_peek(const struct weft_target *target);
/* Take the oldest visible record. Returns false if there is none. */
bool weft_target_consume(struct weft_conn *conn, struct weft_record *record);

/* Fence the connection, and make it let go of the target and of all memory. */
void weft_target_shut_down(struct weft_conn *conn);

#endif
