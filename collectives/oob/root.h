/*
 * A root: the mailbox that a unique id names, at which the ranks of a new communicator rendezvous.
 * Each rank sends a join request, and probes the root while it waits. When all have joined, the
 * root gives each rank only the addresses that it needs for a logarithmic all-gather.
 *
 * With several ids, each root serves a block of ranks. The first and the last rank of a block also
 * join the roots of the blocks beside theirs, so that every rank learns at least its two
 * neighbours.
 */
#ifndef WEFT_COLLECTIVES_OOB_ROOT_H
#define WEFT_COLLECTIVES_OOB_ROOT_H

#include "collectives/oob/mailbox.h"

#define WEFT_MAX_RANKS 65536
#define WEFT_ALLGATHER_ROUNDS 16 /* log2 of WEFT_MAX_RANKS */

struct weft_join_request {
	int32_t ranks, rank;
	int32_t first, count; /* the root's block */
	/* The rank cannot take part, and an error message that says why follows. */
	int32_t failing;
};

/* Where a rank's mailbox is, apart from the secret that all ranks share. */
struct weft_rank_addr {
	struct weft_oob_addr process;
	uint64_t member;
};

/* Only as many rounds are sent as the root knows: all that the ranks need, or else one. */
struct weft_join_reply {
	uint64_t generation; /* how many communicators the root has made before */
	/* Round i has the ranks that are 2^i below and above the receiver. */
	struct weft_join_round {
		struct weft_rank_addr below, above;
	} rounds[WEFT_ALLGATHER_ROUNDS];
};

#define WEFT_RANK_LIST_BYTES 120

struct weft_join_status {
	int32_t first_missing;
	char missing[WEFT_RANK_LIST_BYTES]; /* as weft_rank_list_format() has them */
};

/*
 * Open a root. One that is `fixed` serves one communicator after another, and may be open already.
 */
int weft_root_open(const uint64_t secret[2], const struct weft_config *config, bool fixed);

/*
 * Name the ranks that has() picks, as in "rank 3" or "ranks 3, 8-11 and 40 more". Returns the
 * lowest, or -1 if there is none.
 */
int weft_rank_list_format(char text[WEFT_RANK_LIST_BYTES], int ranks,
			  bool (*has)(const void *arg, int rank), const void *arg);

#endif
