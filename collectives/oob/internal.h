/* What the files of oob/ share: the wire format of a message, the process's state, and its lock. */
#ifndef WEFT_COLLECTIVES_OOB_INTERNAL_H
#define WEFT_COLLECTIVES_OOB_INTERNAL_H

#include "base/assert.h"
#include "base/loop.h"
#include "collectives/oob/oob.h"

#define WEFT_OOB_MAGIC 0x4c464557u /* "WEFL" */
#define WEFT_OOB_VERSION 1

/*
 * The header that precedes a message's bytes. The receiver replies with one byte, an enum
 * weft_oob_ack, and keeps the connection open until the sender has closed it.
 */
struct weft_oob_hdr {
	uint32_t magic, version;
	struct weft_mailbox_name name;
	uint64_t tag;
	uint64_t serial; /* identifies a message that is sent again because its ack was lost */
	int32_t from;
	uint32_t len;
};

enum weft_oob_ack {
	WEFT_OOB_DELIVERED = 'D',
	WEFT_OOB_NO_MAILBOX = 'N',
};

/* The first weft_oob_open() writes these fields under the oob lock. They are then constant. */
extern struct weft_oob_process {
	struct weft_loop *loop; /* the oob thread */
	const struct weft_config *config;
	uint32_t link_scope; /* the interface for link-local addresses */
} weft_oob;

/*
 * The oob lock guards the lists of mailboxes, listeners and outgoing messages, and is held while a
 * mailbox's operations run. It is recursive, since those operations may send.
 */
void weft_oob_lock(void);
void weft_oob_unlock(void);
/* Whether the calling thread holds the oob lock. Use it only inside WEFT_ASSERT(). */
bool weft_oob_is_locked(void);

/* Whether an open mailbox has the given name. */
bool weft_mailbox_exists(const struct weft_mailbox_name *name);
/*
 * Give a message to the mailbox that its header names, unless the message is a duplicate. If the
 * mailbox queues the message, *msg becomes NULL. Only the oob thread calls this.
 */
enum weft_oob_ack weft_mailbox_deliver(const struct weft_oob_hdr *hdr, struct weft_oob_msg **msg);

/* Detach a closing mailbox from the messages that it is still sending. Needs the oob lock. */
void weft_oob_detach_sends(const struct weft_mailbox *mailbox);

#endif
