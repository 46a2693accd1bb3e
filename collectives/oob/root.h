/*
 * The meeting point that a unique id names. Each rank checks in there, and is told only the
 * addresses of the ranks that it exchanges with in a logarithmic all-gather.
 */
#ifndef WEFT_COLLECTIVES_ROOT_H
#define WEFT_COLLECTIVES_ROOT_H

#include "base/hash.h"
#include "collectives/oob/post.h"

#define WEFT_MAX_RANKS 65536
#define WEFT_ROUNDS 16
#define WEFT_ROOT (-1) /* as a rank and a member */

struct weft_id {
	uint32_t magic, version;
	uint64_t secret[2];
	struct weft_address address;
	bool fixed; /* by NCCL_COMM_ID, so rank 0 opens it, and keeps it for later communicators */
};

struct weft_check_in {
	int32_t ranks, rank;
	struct weft_address address;
	struct weft_name name;
};

struct weft_welcome {
	char refusal[160];                                          /* empty if all is well */
	uint64_t secret[2];                                         /* the communicator's */
	struct weft_address below[WEFT_ROUNDS], above[WEFT_ROUNDS]; /* by each power of two */
};

int weft_id_make(const struct weft_config *config, struct weft_id *id);
/* Take any bytes for an id; with NCCL_COMM_ID, that is used instead. Rank 0 opens a fixed root. */
int weft_id_parse(const struct weft_config *config, const void *bytes, int rank,
		  struct weft_id *id);

#endif
