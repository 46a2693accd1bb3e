/* The process's mailboxes, what is left of closed ones, and the oob lock that guards both. */
#include "collectives/oob/mailbox.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"

#define REMEMBERED_CLOSES 1024
#define FLUSH_NS WEFT_SEC

/* What precedes a message's bytes. A bounce has the tag of the message that it returns. */
struct envelope {
	struct weft_mailbox_name to, from;
	uint64_t parent_secret[2];
	uint64_t tag;
	int32_t to_rank, from_rank;
	uint32_t bounce; /* WEFT_OOB_CLOSED or WEFT_OOB_NOT_OPEN, or 0 */
	uint32_t zero;
};

/* The lock is held while a mailbox's operations run. */
static pthread_mutex_t oob_lock = PTHREAD_MUTEX_INITIALIZER;
static struct mailbox_table {
	void *tree; /* a tsearch() tree, by name */
	LIST_HEAD(, weft_mailbox) all;
	unsigned closes;
	struct closed_mailbox {
		struct weft_mailbox_name name;
		struct weft_error_msg *error; /* or NULL */
	} closed[REMEMBERED_CLOSES];          /* a ring */
} table;
static _Atomic int errors_in_flight;

WEFT_IN_FORKED_CHILD(forget_mailboxes)
{
	pthread_mutex_init(&oob_lock, NULL);
	table.tree = NULL;
	LIST_INIT(&table.all);
	errors_in_flight = 0;
}

/* A mailbox starts with its name, so the name alone serves as a key. */
static int compare_names(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(struct weft_mailbox_name));
}

static struct weft_mailbox *find_mailbox(const struct weft_mailbox_name *name)
{
	struct weft_mailbox **found = tfind(name, &table.tree, compare_names);

	return found ? *found : NULL;
}

static struct weft_mailbox *find_parent(const uint64_t secret[2], uint64_t member)
{
	return find_mailbox(&(struct weft_mailbox_name){ { secret[0], secret[1] }, member });
}

static const struct closed_mailbox *find_closed(const struct weft_mailbox_name *name)
{
	for (unsigned i = 0; i < WEFT_MIN(table.closes, REMEMBERED_CLOSES); i++)
		if (!compare_names(&table.closed[i].name, name))
			return &table.closed[i];
	return NULL;
}

static bool is_error(const struct envelope *envelope)
{
	return weft_oob_tag_type(envelope->tag) == WEFT_OOB_ERROR;
}

static bool holds_flush(const struct envelope *envelope)
{
	return is_error(envelope) && weft_oob_tag_number(envelope->tag) != WEFT_ERROR_TO_LOST_RANK;
}

static int post(const struct weft_oob_addr *to, const struct envelope *envelope, const void *bytes,
		size_t len)
{
	char *whole = malloc(sizeof(*envelope) + len);
	int err;

	if (!whole)
		return weft_fail(ENOMEM, "cannot send %zu bytes to rank %d", len,
				 envelope->to_rank);
	memcpy(whole, envelope, sizeof(*envelope));
	if (len)
		memcpy(whole + sizeof(*envelope), bytes, len);
	weft_mailboxes_hold_flush(true);
	err = weft_oob_send(to, whole, sizeof(*envelope) + len);
	if (err || !holds_flush(envelope))
		weft_mailboxes_hold_flush(false);
	return err;
}

int weft_mailbox_send(struct weft_mailbox *mailbox, const struct weft_mailbox_addr *to,
		      struct weft_oob_sent sent, const void *bytes, size_t len)
{
	const struct envelope envelope = {
		.to = to->name,
		.from = mailbox->name,
		.parent_secret = { mailbox->parent_secret[0], mailbox->parent_secret[1] },
		.tag = sent.tag,
		.to_rank = sent.to,
		.from_rank = mailbox->rank,
	};
	int setup = weft_oob_tag_is_setup(sent.tag), err;

	mailbox->sending_setup += setup;
	err = post(&to->process, &envelope, bytes, len);
	if (err)
		mailbox->sending_setup -= setup;
	return err;
}

/* Only a sender that goes on to wait is told that its message has found no mailbox. */
static void bounce(const struct weft_oob_addr *sender, const struct envelope *original,
		   enum weft_oob_fate fate, const struct weft_error_msg *error)
{
	struct envelope envelope = { .to = original->from,
				     .from = original->to,
				     .tag = weft_oob_tag(WEFT_OOB_ERROR, 0),
				     .to_rank = original->from_rank,
				     .from_rank = original->to_rank };

	if (weft_oob_tag_type(original->tag) > WEFT_OOB_PROBE)
		return;
	if (error)
		post(sender, &envelope, error, sizeof(*error));
	envelope.tag = original->tag;
	envelope.bounce = fate;
	post(sender, &envelope, NULL, 0);
}

static void deliver(struct weft_mailbox *mailbox, struct weft_oob_msg *msg)
{
	if (!mailbox->ops->on_msg(mailbox, msg)) {
		free(msg);
		return;
	}
	TAILQ_INSERT_TAIL(&mailbox->queue, msg, link);
	mailbox->queued++;
	weft_sem_post(&mailbox->changed);
}

static struct weft_oob_msg *make_msg(const struct weft_oob_addr *sender,
				     const struct envelope *envelope, size_t len)
{
	struct weft_oob_msg *msg = malloc(sizeof(*msg) + len);

	if (!msg) {
		weft_warn("there is no memory for a message of %zu bytes from rank %d", len,
			  envelope->from_rank);
		return NULL;
	}
	*msg = (struct weft_oob_msg){ .to = envelope->to,
				      .sender = { *sender, envelope->from },
				      .tag = envelope->tag,
				      .from = envelope->from_rank,
				      .len = (uint32_t)len };
	memcpy(msg->bytes, envelope + 1, len);
	return msg;
}

/* A child cannot be made once its parent has closed, so until then the rank may only be late. */
static void route(const struct weft_oob_addr *sender, const struct envelope *envelope, size_t len)
{
	struct weft_mailbox *mailbox = find_mailbox(&envelope->to), *parent = NULL;
	const struct closed_mailbox *closed = mailbox ? NULL : find_closed(&envelope->to);
	struct weft_oob_msg *msg = NULL;

	if (!mailbox && !closed)
		parent = find_parent(envelope->parent_secret, envelope->to.member);
	if (mailbox || (parent && (weft_oob_tag_is_setup(envelope->tag) || is_error(envelope))))
		msg = make_msg(sender, envelope, len);
	else
		bounce(sender, envelope, parent ? WEFT_OOB_NOT_OPEN : WEFT_OOB_CLOSED,
		       closed ? closed->error : NULL);
	if (msg && mailbox)
		deliver(mailbox, msg);
	else if (msg)
		TAILQ_INSERT_TAIL(&parent->early, msg, link);
}

static void on_msg(const struct weft_oob_addr *sender, void *bytes, size_t len)
{
	const struct envelope *envelope = bytes;
	struct weft_mailbox *mailbox;

	pthread_mutex_lock(&oob_lock);
	if (len >= sizeof(*envelope) && !envelope->bounce)
		route(sender, envelope, len - sizeof(*envelope));
	else if (len == sizeof(*envelope) && (mailbox = find_mailbox(&envelope->to)))
		mailbox->ops->on_fate(
			mailbox, (struct weft_oob_sent){ envelope->from_rank, envelope->tag },
			envelope->bounce == WEFT_OOB_NOT_OPEN ? WEFT_OOB_NOT_OPEN : WEFT_OOB_CLOSED,
			"");
	pthread_mutex_unlock(&oob_lock);
	free(bytes);
}

/* Returns NULL if the mailbox has closed, or if the message is a bounce and has none. */
static struct weft_mailbox *sender_of(const struct envelope *envelope, struct weft_oob_sent *sent)
{
	*sent = (struct weft_oob_sent){ envelope->to_rank, envelope->tag };
	return envelope->bounce ? NULL : find_mailbox(&envelope->from);
}

static void count_off(struct weft_mailbox *mailbox, const struct envelope *envelope)
{
	if (holds_flush(envelope))
		weft_mailboxes_hold_flush(false);
	if (mailbox && weft_oob_tag_is_setup(envelope->tag) && !--mailbox->sending_setup)
		weft_sem_post(&mailbox->changed);
}

static void tell_fate(const struct envelope *envelope, enum weft_oob_fate fate, const char *why)
{
	struct weft_mailbox *mailbox;
	struct weft_oob_sent sent;

	pthread_mutex_lock(&oob_lock);
	mailbox = sender_of(envelope, &sent);
	if (mailbox)
		mailbox->ops->on_fate(mailbox, sent, fate, why);
	if (fate != WEFT_OOB_SUSPENDED)
		count_off(mailbox, envelope);
	pthread_mutex_unlock(&oob_lock);
}

static void on_sent(const void *bytes, int err, const char *why)
{
	if (err)
		tell_fate(bytes, err == -ESRCH ? WEFT_OOB_EXITED : WEFT_OOB_UNDELIVERABLE, why);
	else
		tell_fate(bytes, WEFT_OOB_DELIVERED, why);
}

static void on_suspended(const void *bytes)
{
	tell_fate(bytes, WEFT_OOB_SUSPENDED, "");
}

static bool on_no_path(const void *bytes, const struct weft_oob_outage *outage)
{
	struct weft_mailbox *mailbox;
	struct weft_oob_sent sent;
	bool wanted;

	pthread_mutex_lock(&oob_lock);
	mailbox = sender_of(bytes, &sent);
	wanted = mailbox && mailbox->ops->on_no_path(mailbox, sent, outage);
	if (!wanted)
		count_off(mailbox, bytes);
	pthread_mutex_unlock(&oob_lock);
	return wanted;
}

static void on_other_version(const char *text)
{
	struct weft_mailbox *mailbox;

	pthread_mutex_lock(&oob_lock);
	LIST_FOREACH(mailbox, &table.all, link)
		if (mailbox->ops->on_other_version)
			mailbox->ops->on_other_version(mailbox, text);
	pthread_mutex_unlock(&oob_lock);
}

static const struct weft_oob_ops upcalls = { on_msg, on_sent, on_no_path, on_suspended,
					     on_other_version };

int weft_mailboxes_listen(struct weft_oob_addr *own)
{
	return weft_oob_open(&upcalls, own);
}

static void deliver_early_msgs(struct weft_mailbox *mailbox, struct weft_mailbox *parent)
{
	for (struct weft_oob_msg *msg = TAILQ_FIRST(&parent->early), *next; msg; msg = next) {
		next = TAILQ_NEXT(msg, link);
		if (compare_names(&msg->to, &mailbox->name))
			continue;
		TAILQ_REMOVE(&parent->early, msg, link);
		deliver(mailbox, msg);
	}
}

int weft_mailbox_open(struct weft_mailbox *mailbox)
{
	struct weft_mailbox **entry, *parent;
	int err = 0;

	mailbox->queued = mailbox->sending_setup = 0;
	mailbox->changed = (struct weft_sem){ 0 };
	TAILQ_INIT(&mailbox->queue);
	TAILQ_INIT(&mailbox->early);
	pthread_mutex_lock(&oob_lock);
	entry = tsearch(mailbox, &table.tree, compare_names);
	if (!entry || *entry != mailbox)
		err = entry ? -EEXIST : -ENOMEM;
	else
		LIST_INSERT_HEAD(&table.all, mailbox, link);
	parent = err ? NULL : find_parent(mailbox->parent_secret, mailbox->name.member);
	if (parent)
		deliver_early_msgs(mailbox, parent);
	pthread_mutex_unlock(&oob_lock);
	return err;
}

static void free_msgs(struct weft_oob_msg_list *list)
{
	for (struct weft_oob_msg *msg = TAILQ_FIRST(list), *next; msg; msg = next) {
		next = TAILQ_NEXT(msg, link);
		free(msg);
	}
}

void weft_mailbox_close(struct weft_mailbox *mailbox, const struct weft_error_msg *error)
{
	struct closed_mailbox *closed;

	pthread_mutex_lock(&oob_lock);
	tdelete(mailbox, &table.tree, compare_names);
	LIST_REMOVE(mailbox, link);
	closed = &table.closed[table.closes++ % REMEMBERED_CLOSES];
	free(closed->error);
	*closed = (struct closed_mailbox){ mailbox->name, error ? malloc(sizeof(*error)) : NULL };
	if (closed->error)
		*closed->error = *error;
	pthread_mutex_unlock(&oob_lock);
	free_msgs(&mailbox->queue);
	free_msgs(&mailbox->early);
}

struct weft_oob_msg *weft_mailbox_take(struct weft_mailbox *mailbox, int from, uint64_t tag)
{
	struct weft_oob_msg *msg;

	if (!atomic_load(&mailbox->queued))
		return NULL;
	pthread_mutex_lock(&oob_lock);
	TAILQ_FOREACH(msg, &mailbox->queue, link)
		if (msg->from == from && msg->tag == tag)
			break;
	if (msg) {
		TAILQ_REMOVE(&mailbox->queue, msg, link);
		mailbox->queued--;
	}
	pthread_mutex_unlock(&oob_lock);
	return msg;
}

void weft_mailbox_wait(struct weft_mailbox *mailbox, uint64_t timeout_ns)
{
	weft_sem_wait_for(&mailbox->changed, timeout_ns);
	while (weft_sem_wait_for(&mailbox->changed, 0))
		;
}

void weft_mailboxes_hold_flush(bool hold)
{
	errors_in_flight += hold ? 1 : -1;
}

void weft_mailboxes_flush_errors(void)
{
	uint64_t start = weft_now();

	while (atomic_load(&errors_in_flight) > 0 && weft_now() - start < FLUSH_NS)
		usleep(200);
}

int weft_oob_timeout(const struct weft_config *config, const struct weft_oob_outage *outage,
		     const char **setting)
{
	*setting = outage->had_contact ? "WEFT_RETRY_TIMEOUT" : "WEFT_CONNECT_TIMEOUT";
	return outage->had_contact ? config->retry_timeout : config->connect_timeout;
}
