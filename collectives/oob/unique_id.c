#include "collectives/oob/unique_id.h"

#include <sys/random.h>

#include "collectives/oob/root.h"

#define ID_MAGIC 0x49464557u /* "WEFI" */
#define ID_LAYOUT 2

/* The port of NCCL_COMM_ID stands in for the secret. */
static int resolve_fixed_id(const struct weft_config *config, struct weft_unique_id *id)
{
	const char *why;
	uint16_t port;

	*id = (struct weft_unique_id){ .magic = ID_MAGIC, .layout = ID_LAYOUT };
	why = weft_oob_resolve(config->comm_id, &id->addr, &port);
	if (why)
		return weft_refuse(EINVAL, "NCCL_COMM_ID=%s is not host:port: %s", config->comm_id,
				   why);
	id->secret[0] = port;
	return 0;
}

int weft_unique_id_open(const struct weft_config *config, struct weft_unique_id *id)
{
	int err;

	*id = (struct weft_unique_id){ .magic = ID_MAGIC, .layout = ID_LAYOUT };
	if (getrandom(id->secret, sizeof(id->secret), 0) < 0)
		return weft_fail(errno, "cannot draw a secret for a unique id");
	err = weft_mailboxes_listen(&id->addr);
	return err ? err : weft_root_open(id->secret, config, false);
}

int weft_unique_id_create(const struct weft_config *config, struct weft_unique_id *id)
{
	return *config->comm_id ? resolve_fixed_id(config, id) : weft_unique_id_open(config, id);
}

bool weft_unique_id_is_valid(const struct weft_unique_id *id)
{
	return id->magic == ID_MAGIC && id->layout == ID_LAYOUT;
}

int weft_unique_id_check(const struct weft_unique_id *id)
{
	if (weft_unique_id_is_valid(id))
		return 0;
	return weft_refuse(EINVAL,
			   "the unique id is not from this release of Weft: pass every rank "
			   "the 128 bytes from one call of ncclGetUniqueId");
}

/* The mailbox comes first, so that the earliest caller finds it. */
int weft_unique_id_serve(const struct weft_config *config, const struct weft_unique_id *id)
{
	int err = weft_root_open(id->secret, config, true);

	if (err)
		return err;
	err = weft_oob_listen_at(config->comm_id);
	if (err)
		return weft_fail(
			-err,
			"rank 0 cannot listen at NCCL_COMM_ID=%s, which must be a free port of "
			"its host",
			config->comm_id);
	return 0;
}
