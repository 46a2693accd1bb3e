/* Unique ids. Each names a root (oob/root.h), and has the address of the process that keeps it. */
#ifndef WEFT_COLLECTIVES_OOB_UNIQUE_ID_H
#define WEFT_COLLECTIVES_OOB_UNIQUE_ID_H

#include "collectives/oob/mailbox.h"

/*
 * The 128 bytes of an ncclUniqueId. Later versions keep this layout, so that a rank of another
 * version can still call the root, and all ranks then hear of the two versions.
 */
struct weft_unique_id {
	uint32_t magic, layout;
	uint64_t secret[2];
	struct weft_oob_addr addr;
};

/* Make a random id, and open its root in the calling process. */
int weft_unique_id_open(const struct weft_config *config, struct weft_unique_id *id);
/* Give the id that NCCL_COMM_ID fixes, or else open a new one. */
int weft_unique_id_create(const struct weft_config *config, struct weft_unique_id *id);
/* The bytes of an ncclUniqueId may be anything. The second function logs if they are no id. */
bool weft_unique_id_is_valid(const struct weft_unique_id *id);
int weft_unique_id_check(const struct weft_unique_id *id);
/* Open the root of NCCL_COMM_ID's id, unless it is open. It stays for later communicators. */
int weft_unique_id_serve(const struct weft_config *config, const struct weft_unique_id *id);

static inline struct weft_mailbox_addr weft_unique_id_root(const struct weft_unique_id *id)
{
	return (struct weft_mailbox_addr){ id->addr, { { id->secret[0], id->secret[1] }, 0 } };
}

#endif
