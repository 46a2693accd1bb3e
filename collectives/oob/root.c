#include "collectives/oob/root.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/log.h"
#include "collectives/oob/office.h"

#define ID_MAGIC 0x49464557u /* "WEFI" */

/* A root is a few words once it has served, and is kept to tell a latecomer so. */
struct root {
	struct weft_mailbox box;
	bool fixed;
	int ranks, present;
	struct weft_check_in *guests; /* by rank; a count of 0 marks one that has not come */
	char refusal[sizeof(((struct weft_welcome *)0)->refusal)];
};

static void answer(struct root *root, const struct weft_check_in *guest,
		   const struct weft_welcome *welcome)
{
	const struct weft_envelope envelope = { guest->address,
						guest->name,
						guest->rank,
						WEFT_ROOT,
						WEFT_TAG(WEFT_WELCOME_IN, 0),
						weft_office.config->connect_timeout,
						false };

	weft_mailbox_send(&root->box, &envelope, welcome, sizeof(*welcome));
}

static void answer_all(struct root *root)
{
	struct weft_welcome welcome = { 0 };
	int ranks = root->ranks;

	memcpy(welcome.refusal, root->refusal, sizeof(welcome.refusal));
	if (getrandom(welcome.secret, sizeof(welcome.secret), 0) < 0)
		snprintf(welcome.refusal, sizeof(welcome.refusal), "the root cannot draw a secret");
	for (int rank = 0; root->guests && rank < ranks; rank++) {
		for (int round = 0; 1 << round < ranks; round++) {
			welcome.below[round] =
				root->guests[(rank + ranks - (1 << round)) % ranks].address;
			welcome.above[round] = root->guests[(rank + (1 << round)) % ranks].address;
		}
		if (root->guests[rank].ranks)
			answer(root, &root->guests[rank], &welcome);
	}
	free(root->guests);
	root->guests = NULL;
	root->present = 0;
	if (!root->fixed && !*root->refusal)
		snprintf(root->refusal, sizeof(root->refusal),
			 "the unique id has been used; each communicator needs its own");
}

static void admit(struct root *root, const struct weft_check_in *guest)
{
	if (!root->guests) {
		root->ranks = guest->ranks;
		root->guests = calloc((size_t)root->ranks, sizeof(*root->guests));
	}
	if (!root->guests)
		snprintf(root->refusal, sizeof(root->refusal), "the root is out of memory");
	else if (guest->ranks != root->ranks)
		snprintf(root->refusal, sizeof(root->refusal),
			 "rank %d counts %d ranks, and another rank %d", guest->rank, guest->ranks,
			 root->ranks);
	else if (root->guests[guest->rank].ranks)
		snprintf(root->refusal, sizeof(root->refusal),
			 "two callers say that they are rank %d", guest->rank);
	else
		root->guests[guest->rank] = *guest;
}

static bool hear(struct weft_mailbox *box, const struct weft_letter *letter)
{
	struct root *root = WEFT_CONTAINER_OF(box, struct root, box);
	struct weft_welcome refusal = { 0 };
	struct weft_check_in guest;

	if (letter->tag != WEFT_TAG(WEFT_CHECK_IN, 0) || letter->len != sizeof(guest))
		return false;
	memcpy(&guest, letter->bytes, sizeof(guest));
	if (guest.ranks > WEFT_MAX_RANKS || guest.rank < 0 || guest.rank >= guest.ranks)
		return false;
	if (!*root->refusal)
		admit(root, &guest);
	memcpy(refusal.refusal, root->refusal, sizeof(root->refusal));
	if (*root->refusal)
		answer(root, &guest, &refusal);
	if (*root->refusal || ++root->present == root->ranks)
		answer_all(root);
	return false;
}

/* The others find that out in the all-gather. */
static void bounce(struct weft_mailbox *box, int rank, uint64_t tag, int err)
{
	(void)box;
	(void)tag;
	weft_log(WEFT_INFO, WEFT_LOG_INIT, -err, "rank %d checked in, and cannot be answered",
		 rank);
}

static int open_root(const struct weft_id *id)
{
	struct root *root = calloc(1, sizeof(*root));

	if (!root)
		return weft_fail(ENOMEM, "cannot make a unique id");
	root->box.name = (struct weft_name){ { id->secret[0], id->secret[1] }, WEFT_ROOT };
	root->box.hear = hear;
	root->box.bounce = bounce;
	root->fixed = id->fixed;
	weft_mailbox_open(&root->box);
	return 0;
}

static int fixed_id(const struct weft_config *config, struct weft_id *id, union weft_addr *addrs)
{
	const char *why = "it has no port";
	int count = weft_addr_resolve(config->comm_id, 0, addrs, WEFT_POST_DOORS, &why);

	if (!count || !weft_addr_port(addrs))
		return weft_refuse(EINVAL, "NCCL_COMM_ID=%s is not host:port: %s", config->comm_id,
				   why);
	*id = (struct weft_id){
		ID_MAGIC, WEFT_LETTER_VERSION, { weft_addr_port(addrs) }, .fixed = true
	};
	for (int i = 0; i < count; i++)
		weft_address_add(&id->address, &addrs[i]);
	return count;
}

int weft_id_make(const struct weft_config *config, struct weft_id *id)
{
	union weft_addr addrs[WEFT_POST_DOORS];
	int err;

	if (*config->comm_id) {
		err = fixed_id(config, id, addrs);
		return WEFT_MIN(err, 0);
	}
	*id = (struct weft_id){ .magic = ID_MAGIC, .version = WEFT_LETTER_VERSION };
	if (getrandom(id->secret, sizeof(id->secret), 0) < 0)
		return weft_fail(errno, "cannot draw a secret for a unique id");
	err = weft_post_open(&id->address);
	return err ? err : open_root(id);
}

static int open_fixed_root(const struct weft_config *config, const struct weft_id *id,
			   const union weft_addr *addrs, int count)
{
	static uint64_t opened; /* its port */
	int err = -EADDRNOTAVAIL;

	pthread_mutex_lock(&weft_office.lock);
	for (int i = 0; err && i < count; i++)
		err = weft_post_listen(&addrs[i]);
	if (err)
		err = weft_fail(-err,
				"rank 0 cannot listen at NCCL_COMM_ID=%s, which must be a free "
				"port of its host",
				config->comm_id);
	else if (opened != id->secret[0] && !(err = open_root(id)))
		opened = id->secret[0];
	pthread_mutex_unlock(&weft_office.lock);
	return err;
}

int weft_id_parse(const struct weft_config *config, const void *bytes, int rank, struct weft_id *id)
{
	union weft_addr addrs[WEFT_POST_DOORS];
	struct weft_address own;
	int count = weft_post_open(&own);

	if (!count && *config->comm_id)
		count = fixed_id(config, id, addrs);
	if (count)
		return count < 0 ? count : rank ? 0 : open_fixed_root(config, id, addrs, count);
	memcpy(id, bytes, offsetof(struct weft_id, fixed));
	id->fixed = false;
	if (id->magic != ID_MAGIC || id->version != WEFT_LETTER_VERSION)
		return weft_refuse(EINVAL,
				   "the unique id is not from this release of Weft: pass every "
				   "rank the 128 bytes from one call of ncclGetUniqueId");
	return 0;
}
