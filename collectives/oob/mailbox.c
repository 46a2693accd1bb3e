/* The process's mailboxes, and the lock that guards them. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "collectives/oob/internal.h"

#define REMEMBERED_SERIALS 4096

struct weft_oob_process weft_oob;

static pthread_mutex_t oob_mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Thread_local int lock_depth; /* It is counted only in builds with assertions. */
static LIST_HEAD(, weft_mailbox) mailboxes;

void weft_oob_lock(void)
{
	pthread_mutex_lock(&oob_mutex);
	if (WEFT_ASSERTS)
		lock_depth++;
}

void weft_oob_unlock(void)
{
	WEFT_ASSERT(weft_oob_is_locked());
	if (WEFT_ASSERTS)
		lock_depth--;
	pthread_mutex_unlock(&oob_mutex);
}

bool weft_oob_is_locked(void)
{
	return lock_depth > 0;
}

void weft_mailbox_open(struct weft_mailbox *mailbox, struct weft_mailbox_name name,
		       const struct weft_mailbox_ops *ops)
{
	mailbox->name = name;
	mailbox->ops = ops;
	mailbox->queued = 0;
	mailbox->sending = 0;
	TAILQ_INIT(&mailbox->queue);
	weft_oob_lock();
	LIST_INSERT_HEAD(&mailboxes, mailbox, all_link);
	weft_oob_unlock();
}

void weft_mailbox_close(struct weft_mailbox *mailbox)
{
	struct weft_oob_msg *next;

	weft_oob_lock();
	LIST_REMOVE(mailbox, all_link);
	weft_oob_detach_sends(mailbox);
	weft_oob_unlock();
	for (struct weft_oob_msg *msg = TAILQ_FIRST(&mailbox->queue); msg; msg = next) {
		next = TAILQ_NEXT(msg, link);
		free(msg);
	}
}

struct weft_oob_msg *weft_mailbox_take(struct weft_mailbox *mailbox, int from, uint64_t tag)
{
	struct weft_oob_msg *msg;

	if (!atomic_load(&mailbox->queued) || pthread_mutex_trylock(&oob_mutex))
		return NULL;
	TAILQ_FOREACH(msg, &mailbox->queue, link)
		if (msg->from == from && msg->tag == tag)
			break;
	if (msg) {
		TAILQ_REMOVE(&mailbox->queue, msg, link);
		mailbox->queued--;
	}
	pthread_mutex_unlock(&oob_mutex);
	return msg;
}

static struct weft_mailbox *find_mailbox(const struct weft_mailbox_name *name)
{
	struct weft_mailbox *mailbox;

	WEFT_ASSERT(weft_oob_is_locked());
	LIST_FOREACH(mailbox, &mailboxes, all_link)
		if (!memcmp(&mailbox->name, name, sizeof(*name)))
			break;
	return mailbox;
}

bool weft_mailbox_exists(const struct weft_mailbox_name *name)
{
	bool exists;

	weft_oob_lock();
	exists = find_mailbox(name) != NULL;
	weft_oob_unlock();
	return exists;
}

enum weft_oob_ack weft_mailbox_deliver(const struct weft_oob_hdr *hdr, struct weft_oob_msg **msg)
{
	static uint64_t delivered_serials[REMEMBERED_SERIALS];
	uint64_t *delivered = &delivered_serials[hdr->serial % REMEMBERED_SERIALS];
	struct weft_mailbox *mailbox;

	weft_oob_lock();
	mailbox = find_mailbox(&hdr->name);
	if (mailbox && *delivered != hdr->serial) {
		*delivered = hdr->serial;
		if (mailbox->ops->on_msg(mailbox, *msg)) {
			TAILQ_INSERT_TAIL(&mailbox->queue, *msg, link);
			mailbox->queued++;
			*msg = NULL;
		}
	}
	weft_oob_unlock();
	return mailbox ? WEFT_OOB_DELIVERED : WEFT_OOB_NO_MAILBOX;
}
