/* What the post office's two halves share. */
#ifndef WEFT_COLLECTIVES_OFFICE_H
#define WEFT_COLLECTIVES_OFFICE_H

#include <pthread.h>

#include "base/loop.h"
#include "collectives/oob/post.h"

#define WEFT_LETTER_MAGIC 0x4c464557u /* "WEFL" */
#define WEFT_LETTER_VERSION 1

/* Precedes a letter's bytes. The answer is one byte, and the reader of the letter hangs up last. */
struct weft_letterhead {
	uint32_t magic, version;
	struct weft_name name;
	uint64_t tag;
	uint64_t serial; /* tells a letter that is sent again, after its answer was lost */
	int32_t from;
	uint32_t len;
};

enum {
	WEFT_DELIVERED = 'D',
	WEFT_NO_MAILBOX = 'N',
};

extern struct weft_office {
	pthread_mutex_t lock; /* recursive; guards the mailboxes, and is held for their calls */
	struct weft_loop *loop;
	const struct weft_config *config;
	uint32_t link_scope; /* the interface for link-local addresses */
} weft_office;

/* outbox.c. With the lock: the mailbox is closing. */
void weft_outbox_disown(const struct weft_mailbox *box);

#endif
