/*
 * Children of a communicator, by ncclCommSplit and ncclCommShrink. Every rank of a child derives
 * the same secret from its parent's, and copies its peers from its parent's, so no root is needed.
 */
#include <stdlib.h>

#include "base/hash.h"
#include "collectives/init/setup.h"

/* One rank's arguments to ncclCommSplit. A shrink has color and key 0. */
struct split_entry {
	int32_t color, key, parent_rank;
};

/*
 * How often a parent has been shrunk to one set of ranks. Only those ranks know of these shrinks.
 */
struct weft_shrink {
	struct weft_shrink *next;
	uint64_t survivors; /* a hash of the set */
	unsigned count;
};

/*
 * `entries` lists the child's ranks in order. `salt` tells apart the children that one parent has
 * with the same ranks.
 */
static int set_up_child(struct weft_comm *parent, uint64_t salt, const struct split_entry *entries,
			int ranks, struct weft_comm *child)
{
	uint64_t secret[2];
	int rank = 0, err;

	while (entries[rank].parent_rank != parent->rank)
		rank++;
	err = weft_comm_set_ranks(child, ranks, rank);
	if (err)
		return err;
	for (int i = 0; i < ranks; i++)
		child->peers[i] = parent->peers[entries[i].parent_rank];
	for (int i = 0; i < 2; i++)
		secret[i] = weft_hash(parent->oob.mailbox.name.secret[i] + salt, entries,
				      (size_t)ranks * sizeof(*entries));
	err = weft_comm_place_ranks(child);
	if (!err)
		err = weft_comm_oob_open(child, secret, parent);
	if (err)
		return err;
	child->oob.parent = parent;
	err = weft_comm_negotiate(child);
	child->oob.parent = NULL;
	return err;
}

static int compare_by_color_and_key(const void *left, const void *right)
{
	const struct split_entry *a = left, *b = right;

	if (a->color != b->color)
		return a->color < b->color ? -1 : 1;
	if (a->key != b->key)
		return a->key < b->key ? -1 : 1;
	return a->parent_rank - b->parent_rank;
}

int weft_comm_split(struct weft_comm *parent, int color, int key, struct weft_comm *child)
{
	int ranks = parent->graph.ranks, lower_colors = 0, same_color = 0, err;
	struct split_entry *entries = calloc((size_t)ranks, sizeof(*entries));

	if (!entries)
		return weft_fail(ENOMEM, "cannot split %d ranks", ranks);
	entries[parent->rank] = (struct split_entry){ color, key, parent->rank };
	err = weft_comm_allgather(parent, entries, sizeof(*entries));
	for (int rank = 0; rank < ranks; rank++) {
		entries[rank].parent_rank = rank;
		if (entries[rank].color < color)
			lower_colors++;
		else if (entries[rank].color == color)
			same_color++;
	}
	qsort(entries, (size_t)ranks, sizeof(*entries), compare_by_color_and_key);
	if (!err && child) {
		child->oob.needs_parent = true;
		err = set_up_child(parent, atomic_load(&parent->oob.allgathers),
				   entries + lower_colors, same_color, child);
	}
	free(entries);
	return err ? err : weft_comm_oob_wait_sent(parent);
}

/*
 * Returns how many shrinks to these survivors there have been with this one, or 0 without memory.
 */
static unsigned count_shrink(struct weft_comm *parent, const struct split_entry *entries,
			     int survivors)
{
	uint64_t hash = weft_hash(0, entries, (size_t)survivors * sizeof(*entries));
	struct weft_shrink *shrink = parent->shrinks;

	while (shrink && shrink->survivors != hash)
		shrink = shrink->next;
	if (!shrink && (shrink = malloc(sizeof(*shrink)))) {
		*shrink = (struct weft_shrink){ parent->shrinks, hash, 0 };
		parent->shrinks = shrink;
	}
	return shrink ? ++shrink->count : 0;
}

void weft_shrinks_free(struct weft_shrink *shrinks)
{
	for (struct weft_shrink *next; shrinks; shrinks = next) {
		next = shrinks->next;
		free(shrinks);
	}
}

/* The parent sends nothing, since it may have failed and the excluded ranks may be gone. */
int weft_comm_shrink(struct weft_comm *parent, const bool *excluded, struct weft_comm *child)
{
	struct split_entry *entries = calloc((size_t)parent->graph.ranks, sizeof(*entries));
	uint64_t salt;
	int survivors = 0, err;

	if (!entries)
		return weft_fail(ENOMEM, "cannot shrink %d ranks", parent->graph.ranks);
	for (int rank = 0; rank < parent->graph.ranks; rank++)
		if (!excluded[rank])
			entries[survivors++].parent_rank = rank;
	/* The salt of a split has only 32 bits, so no shrink gets the same one. */
	weft_lock_acquire(&parent->shrinks_lock);
	salt = (uint64_t)count_shrink(parent, entries, survivors) << 32;
	weft_lock_release(&parent->shrinks_lock);
	if (salt)
		err = set_up_child(parent, salt, entries, survivors, child);
	else
		err = weft_fail(ENOMEM, "cannot shrink %d ranks", parent->graph.ranks);
	free(entries);
	return err;
}
