/*
 * Growing a communicator. Its members find out which of them has the unique id. Then they and the
 * newcomers rendezvous at its root, as the ranks of any new communicator do.
 */
#include <stdlib.h>

#include "collectives/init/init.h"

/* A member's id. Of those of all members, the one with the highest claim is used. */
struct grow_entry {
	struct weft_unique_id id;
	uint64_t claim; /* an enum grow_claim */
};

enum grow_claim {
	CLAIM_NONE,
	CLAIM_MADE,   /* by ncclCommGetUniqueId, perhaps for a grow that never came */
	CLAIM_PASSED, /* to ncclCommGrow */
};

static int choose_id(const struct grow_entry *entries, int ranks, struct weft_unique_id *id)
{
	const struct grow_entry *best = entries;

	for (int rank = 1; rank < ranks; rank++)
		if (entries[rank].claim > best->claim)
			best = &entries[rank];
	if (best->claim == CLAIM_NONE)
		return weft_refuse(EPERM, "ncclCommGrow: no member has a unique id. One must call "
					  "ncclCommGetUniqueId for each grow");
	for (int rank = 0; rank < ranks; rank++)
		if (entries[rank].claim == best->claim &&
		    memcmp(entries[rank].id.secret, best->id.secret, sizeof(id->secret)) != 0)
			return weft_refuse(EPERM,
					   "ncclCommGrow: ranks %d and %d have different unique "
					   "ids. Pass only the one that the new ranks have",
					   (int)(best - entries), rank);
	*id = best->id;
	return 0;
}

static int agree_on_id(struct weft_comm *smaller, unsigned allgather,
		       const struct weft_unique_id *passed, const struct weft_unique_id *made,
		       struct weft_unique_id *id)
{
	struct grow_entry *entries = calloc((size_t)smaller->graph.ranks, sizeof(*entries));
	int err;

	if (!entries)
		return weft_fail(ENOMEM, "cannot grow %d ranks", smaller->graph.ranks);
	if (weft_unique_id_is_valid(passed))
		entries[smaller->rank] = (struct grow_entry){ *passed, CLAIM_PASSED };
	else if (weft_unique_id_is_valid(made))
		entries[smaller->rank] = (struct grow_entry){ *made, CLAIM_MADE };
	err = weft_comm_run_allgather(smaller, allgather, entries, sizeof(*entries));
	if (!err)
		err = choose_id(entries, smaller->graph.ranks, id);
	free(entries);
	return err;
}

int weft_comm_grow(struct weft_comm *smaller, unsigned allgather,
		   const struct weft_unique_id *passed, const struct weft_unique_id *made,
		   struct weft_comm *grown)
{
	struct weft_unique_id id = *passed;
	int err = smaller ? agree_on_id(smaller, allgather, passed, made, &id) : 0;

	/* The id has a root of its own, so rank 0 must not open the one of NCCL_COMM_ID. */
	*grown->options.config.comm_id = '\0';
	return err ? err : weft_comm_join(grown, &id, 1);
}
