/* How ranks find each other: through a root at first, and through their parent after that. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "collectives/bootstrap/terms.h"
#include "collectives/gpu/executor.h"

/* A revoked communicator can still be split. */
static int obstacle(const struct weft_comm *comm)
{
	int err = atomic_load(&comm->err);

	return err == -ECANCELED && !atomic_load(&comm->aborted) ? 0 : err;
}

/* The root is asked after with an empty check-in, which it ignores. */
static int await_from(struct weft_comm *comm, int from, uint64_t tag,
		      const struct weft_envelope *root, struct weft_letter **out)
{
	struct weft_wait wait = { 0 };

	while (!(*out = weft_mailbox_take(&comm->box, from, tag))) {
		int err = obstacle(comm);

		if (err)
			return err;
		if (!weft_wait_pause(&wait, true))
			continue;
		if (!root)
			weft_comm_ask(comm, from, -1, &wait);
		else if (!atomic_load(&comm->box.unsent))
			weft_mailbox_send(&comm->box, root, "", 0);
	}
	return 0;
}

int weft_comm_await(struct weft_comm *comm, int from, uint64_t tag, struct weft_letter **out)
{
	return await_from(comm, from, tag, NULL, out);
}

int weft_comm_await_delivery(struct weft_comm *comm)
{
	int err = 0;

	while (atomic_load(&comm->box.unsent) && !(err = obstacle(comm)))
		usleep(100);
	return err;
}

static int await_letter(struct weft_comm *comm, int from, uint64_t tag,
			const struct weft_envelope *root, void *bytes, size_t len)
{
	struct weft_letter *letter;
	int err = await_from(comm, from, tag, root, &letter);
	bool fits;

	if (err)
		return err;
	fits = letter->len == len;
	if (fits)
		memcpy(bytes, letter->bytes, len);
	free(letter);
	return fits ? 0
		    : weft_comm_fail(comm, -EPERM,
				     "rank %d is making another communicator than rank %d", from,
				     comm->rank);
}

/* Bruck's all-gather. */
int weft_comm_gather(struct weft_comm *comm, void *all, size_t size)
{
	size_t ranks = (size_t)comm->graph.ranks, rank = (size_t)comm->rank;
	char *items = malloc(ranks * size); /* from this rank's on */
	unsigned number = comm->gathers++;
	int err = 0;

	if (!items)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory to gather %zu ranks",
				      ranks);
	memcpy(items, (char *)all + rank * size, size);
	for (size_t have = 1; !err && have < ranks; have *= 2) {
		uint64_t tag = WEFT_TAG(WEFT_GATHERING, (uint64_t)number << 20 | have);
		size_t len = WEFT_MIN(have, ranks - have) * size;

		err = weft_comm_send(comm, (int)((rank + ranks - have) % ranks), tag, items, len);
		if (!err)
			err = await_letter(comm, (int)((rank + have) % ranks), tag, NULL,
					   items + have * size, len);
	}
	for (size_t i = 1; !err && i < ranks; i++)
		memcpy((char *)all + (rank + i) % ranks * size, items + i * size, size);
	free(items);
	return err ? err : weft_comm_await_delivery(comm);
}

static int describe_self(const struct weft_comm *comm, struct weft_peer *self)
{
	weft_peer_locate(&comm->config, self);
	self->member = comm->rank;
	if (comm->gpu)
		weft_gpu_describe(comm, self);
	return weft_post_open(&self->address);
}

static int check_in(struct weft_comm *comm, const struct weft_id *id, struct weft_welcome *welcome)
{
	struct weft_envelope root = { id->address,
				      { { id->secret[0], id->secret[1] }, WEFT_ROOT },
				      WEFT_ROOT,
				      comm->rank,
				      WEFT_TAG(WEFT_CHECK_IN, 0),
				      comm->config.connect_timeout,
				      id->fixed };
	struct weft_check_in own = {
		comm->graph.ranks, comm->rank, comm->peers[comm->rank].address, { { 0 }, 0 }
	};
	int err;

	if (getrandom(own.name.secret, sizeof(own.name.secret), 0) < 0)
		return weft_fail(errno, "cannot draw a secret");
	weft_comm_listen(comm, own.name.secret, 0);
	err = weft_mailbox_send(&comm->box, &root, &own, sizeof(own));
	root.patient = false;
	if (!err)
		err = await_letter(comm, WEFT_ROOT, WEFT_TAG(WEFT_WELCOME_IN, 0), &root, welcome,
				   sizeof(*welcome));
	weft_text_sanitize(welcome->refusal, sizeof(welcome->refusal));
	return !err && *welcome->refusal ? weft_comm_fail(comm, -EPERM, "%s", welcome->refusal)
					 : err;
}

/* The post office reads the neighbours' entries meanwhile, so only the rest of those is written. */
static int learn_peers(struct weft_comm *comm)
{
	struct weft_peer *all = calloc((size_t)comm->graph.ranks, sizeof(*all));
	int err;

	if (!all)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for the list of ranks");
	all[comm->rank] = comm->peers[comm->rank];
	err = weft_comm_gather(comm, all, sizeof(*all));
	for (int rank = 0; !err && rank < comm->graph.ranks; rank++) {
		struct weft_peer *peer = &comm->peers[rank];

		if (!peer->address.doors[0].port)
			peer->address = all[rank].address;
		peer->pid = all[rank].pid;
		peer->host = all[rank].host;
		peer->cores = all[rank].cores;
		peer->machine = all[rank].machine;
		peer->process = all[rank].process;
		memcpy(peer->gpu, all[rank].gpu, sizeof(peer->gpu));
		weft_text_sanitize(peer->gpu, sizeof(peer->gpu));
		peer->memory = all[rank].memory;
		memcpy(peer->name, all[rank].name, sizeof(peer->name));
		weft_text_sanitize(peer->name, sizeof(peer->name));
	}
	free(all);
	return err;
}

int weft_comm_join(struct weft_comm *comm, const struct weft_id *id)
{
	int ranks = comm->graph.ranks, rank = comm->rank;
	struct weft_welcome welcome = { 0 };
	int err = describe_self(comm, &comm->peers[rank]);

	if (!err)
		err = check_in(comm, id, &welcome);
	if (err)
		return err;
	for (int i = 0; i < ranks; i++)
		comm->peers[i].member = i;
	for (int round = 0; 1 << round < ranks; round++) {
		comm->peers[(rank + ranks - (1 << round)) % ranks].address = welcome.below[round];
		comm->peers[(rank + (1 << round)) % ranks].address = welcome.above[round];
	}
	weft_comm_listen(comm, welcome.secret, rank);
	weft_comm_show(comm);
	atomic_store(&comm->ranks_known, ranks);
	err = learn_peers(comm);
	if (!err)
		err = weft_comm_arrange(comm);
	return err ? err : weft_comm_agree(comm);
}

struct claim {
	int32_t color, key, rank;
};

/* Every rank of a child derives the same secret from its parent's, so no root is needed. */
static int descend(struct weft_comm *parent, uint64_t salt, const struct claim *claims, int count,
		   struct weft_comm *child)
{
	uint64_t secret[2];
	int rank = 0, err;

	while (claims[rank].rank != parent->rank)
		rank++;
	err = weft_comm_size(child, count, rank);
	if (err)
		return err;
	for (int i = 0; i < count; i++)
		child->peers[i] = parent->peers[claims[i].rank];
	for (int i = 0; i < 2; i++)
		secret[i] = weft_hash(parent->box.name.secret[i] + salt, claims,
				      (size_t)count * sizeof(*claims));
	if ((err = weft_comm_arrange(child)))
		return err;
	weft_comm_listen(child, secret, child->peers[rank].member);
	weft_comm_show(child);
	atomic_store(&child->ranks_known, count);
	return weft_comm_agree(child);
}

static int by_color_and_key(const void *left, const void *right)
{
	const struct claim *a = left, *b = right;

	if (a->color != b->color)
		return a->color < b->color ? -1 : 1;
	return a->key != b->key ? (a->key < b->key ? -1 : 1) : a->rank - b->rank;
}

int weft_comm_split(struct weft_comm *parent, int color, int key, struct weft_comm *child)
{
	int ranks = parent->graph.ranks, first = 0, count = 0, err;
	struct claim *claims = calloc((size_t)ranks, sizeof(*claims));

	if (!claims)
		return weft_fail(ENOMEM, "cannot split %d ranks", ranks);
	claims[parent->rank] = (struct claim){ color, key, parent->rank };
	err = weft_comm_gather(parent, claims, sizeof(*claims));
	for (int rank = 0; rank < ranks; rank++) {
		claims[rank].rank = rank;
		first += claims[rank].color < color;
		count += claims[rank].color == color;
	}
	qsort(claims, (size_t)ranks, sizeof(*claims), by_color_and_key);
	if (!err && child)
		err = descend(parent, parent->gathers, claims + first, count, child);
	free(claims);
	return err;
}

int weft_comm_shrink(struct weft_comm *parent, const bool *excluded, struct weft_comm *child)
{
	struct claim *claims = calloc((size_t)parent->graph.ranks, sizeof(*claims));
	int count = 0, err;

	if (!claims)
		return weft_fail(ENOMEM, "cannot shrink %d ranks", parent->graph.ranks);
	for (int rank = 0; rank < parent->graph.ranks; rank++)
		if (!excluded[rank])
			claims[count++].rank = rank;
	err = descend(parent, (uint64_t)++parent->children << 32, claims, count, child);
	free(claims);
	return err;
}
