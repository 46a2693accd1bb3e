/*
 * Unique ids, and the root: the mailbox that a unique id names, at which the ranks of a new
 * communicator rendezvous. Each rank sends the root a join request. When all have done so, the root
 * gives each rank only the addresses that it needs for a logarithmic all-gather.
 */
#ifndef WEFT_COLLECTIVES_OOB_ROOT_H
#define WEFT_COLLECTIVES_OOB_ROOT_H

#include "base/hash.h"
#include "collectives/oob/oob.h"

#define WEFT_MAX_RANKS 65536
#define WEFT_ALLGATHER_ROUNDS 16 /* log2 of WEFT_MAX_RANKS */
#define WEFT_OOB_ROOT (-1)       /* stands for the root, as a rank and as a member */
#define WEFT_REFUSAL_BYTES 160

struct weft_unique_id {
	uint32_t magic, version;
	uint64_t secret[2];
	struct weft_oob_addr addr;
	/*
	 * The id comes from NCCL_COMM_ID. Rank 0 then opens the root, and keeps it for later
	 * communicators. This field is not part of an ncclUniqueId.
	 */
	bool fixed;
};

struct weft_join_request {
	int32_t ranks, rank;
	struct weft_oob_addr addr;
	struct weft_mailbox_name name; /* of the mailbox that is to get the reply */
};

struct weft_join_reply {
	char refusal[WEFT_REFUSAL_BYTES]; /* why the rank cannot join; empty if it can */
	uint64_t secret[2];               /* of the new communicator */
	/* Entry i has the address of the rank that is 2^i below, or above, the receiver. */
	struct weft_oob_addr below[WEFT_ALLGATHER_ROUNDS], above[WEFT_ALLGATHER_ROUNDS];
};

/* Make an id. Unless NCCL_COMM_ID fixes the id, this opens its root in the calling process. */
int weft_unique_id_create(const struct weft_config *config, struct weft_unique_id *id);
/*
 * Check the bytes of an ncclUniqueId, which may be anything, and give the id. If NCCL_COMM_ID is
 * set, the id comes from there and the bytes are ignored; rank 0 then opens the root.
 */
int weft_unique_id_parse(const struct weft_config *config, const void *bytes, int rank,
			 struct weft_unique_id *id);

#endif
