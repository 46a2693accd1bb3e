#include "net/oob/channel.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/hash.h"
#include "base/notice.h"
#include "base/trace.h"
#include "net/dev/device.h"
#include "net/oob/link.h"
#include "net/sock/dial.h"
#include "net/sock/local.h"
#include "net/sock/remote.h"
#include "net/sock/thread.h"

/* Any path will do for short messages, so the first gets only a short head start. */
#define STAGGER_NS (20 * WEFT_MSEC)
#define MAX_LINKS 1024
#define LINKS_PER_CHANNEL 3
/* For this long after a peer has been found gone, further messages fail without a dial. */
#define GONE_NS WEFT_SEC

TAILQ_HEAD(link_list, weft_oob_link);

struct weft_oob_channel {
	/* The process's id, or for one that is named by its port a hash of that name. */
	uint64_t key;
	struct weft_task task;
	struct weft_oob_addr addr;
	struct weft_oob_queue queue; /* Messages that are not yet acknowledged, oldest first. */
	struct link_list links;      /* Newest first. Only the first is given messages. */
	uint64_t begun;    /* The serial of the latest message that any link has been given. */
	uint64_t received; /* The serial of the latest message from the peer. */
	struct weft_dial *dial;
	unsigned dials;           /* How many have ended since the queue was last empty. */
	uint64_t dial_at;         /* When the next dial may start. */
	uint64_t waits_since;     /* Since when the oldest message has been the oldest. */
	uint64_t silent_since;    /* Since when only the peer's process has held it up, or 0. */
	uint64_t check_at;        /* When the first link is next looked at. */
	uint64_t outage_since;    /* Since when messages have had no working link, or 0. */
	uint64_t gone_at;         /* When the peer was last found gone, or 0. */
	uint64_t idle_since;      /* Since when it has had neither messages nor links, or 0. */
	char why[WEFT_WHY_BYTES]; /* Why the last dial failed. */
};

const struct weft_oob_ops *weft_oob_upcalls;

static struct channel_table {
	void *tree;             /* A tsearch() tree, by the key with which a channel starts. */
	struct link_list links; /* Least recently used first. */
	size_t link_count;
	uint64_t serial;
} table = { .links = TAILQ_HEAD_INITIALIZER(table.links) };

WEFT_IN_FORKED_CHILD(forget_channels)
{
	table = (struct channel_table){ .links = TAILQ_HEAD_INITIALIZER(table.links) };
}

struct weft_secret weft_oob_secret(uint64_t process, uint16_t port)
{
	const uint64_t words[2] = { process, process ? 0 : port };
	struct weft_secret secret;

	memcpy(&secret, words, sizeof(secret));
	return secret;
}

static void run_channel(struct weft_task *task);

/* A process's id has its top bit set, and the hash of a name does not. */
static struct weft_oob_channel *channel_for(const struct weft_oob_addr *addr, uint64_t process)
{
	uint64_t key = process ? process : weft_hash(0, addr, sizeof(*addr)) >> 1;
	struct weft_oob_channel **found = tfind(&key, &table.tree, weft_compare_u64), *channel;

	if (found)
		return *found;
	channel = calloc(1, sizeof(*channel));
	if (!channel)
		return NULL;
	channel->key = key;
	channel->addr = *addr;
	channel->begun = table.serial; /* The peer may still remember an earlier channel. */
	STAILQ_INIT(&channel->queue);
	TAILQ_INIT(&channel->links);
	weft_task_init(&channel->task, weft_service_loop(), run_channel);
	if (tsearch(channel, &table.tree, weft_compare_u64))
		return channel;
	free(channel);
	return NULL;
}

static void close_link(struct weft_oob_link *link)
{
	TAILQ_REMOVE(&link->channel->links, link, in_channel);
	TAILQ_REMOVE(&table.links, link, in_process);
	table.link_count--;
	weft_task_kick(&link->channel->task);
	weft_task_end(&link->task);
	weft_socket_close(link->fd);
	free(link->in_bytes);
	free(link);
}

/* A link in the middle of a message can do nothing without that message. */
static void free_msg(struct weft_oob_channel *channel, struct weft_oob_out *out)
{
	for (struct weft_oob_link *link = TAILQ_FIRST(&channel->links), *next; link; link = next) {
		next = TAILQ_NEXT(link, in_channel);
		if (link->unwritten && link->out.serial == out->serial)
			close_link(link);
	}
	free(out->bytes);
	free(out);
}

/* Report the outcome of the messages up to a serial. */
static void finish_msgs(struct weft_oob_channel *channel, uint64_t last_serial, int err)
{
	struct weft_oob_out *out;

	while ((out = STAILQ_FIRST(&channel->queue)) && out->serial <= last_serial) {
		STAILQ_REMOVE_HEAD(&channel->queue, link);
		weft_oob_upcalls->on_sent(out->bytes, err, err ? channel->why : "");
		free_msg(channel, out);
		channel->waits_since = weft_now();
	}
}

static const struct weft_oob_out *next_msg_for(const struct weft_oob_link *link)
{
	const struct weft_oob_out *out = STAILQ_FIRST(&link->channel->queue);

	if (link != TAILQ_FIRST(&link->channel->links))
		return NULL;
	while (out && out->serial <= link->last_serial)
		out = STAILQ_NEXT(out, link);
	return out;
}

/* An error is left to the next read, since what the peer sent before it must still be read. */
static void write_frames(struct weft_oob_link *link)
{
	int err = link->unwritten ? weft_oob_link_write(link) : 0;

	while (!err) {
		const struct weft_oob_out *out = next_msg_for(link);
		const struct weft_oob_frame frame = { out ? out->serial : 0,
						      link->channel->received,
						      .len = out ? (uint32_t)out->len : 0 };

		if (!out && !link->ack_due)
			break;
		link->channel->begun = WEFT_MAX(link->channel->begun, frame.serial);
		weft_oob_link_begin(link, frame, out ? out->bytes : NULL);
		err = weft_oob_link_write(link);
	}
	weft_task_watch(&link->task, link->fd, EPOLLIN | (err == -EAGAIN ? EPOLLOUT : 0));
}

static void mark_used(struct weft_oob_link *link)
{
	TAILQ_REMOVE(&table.links, link, in_process);
	TAILQ_INSERT_TAIL(&table.links, link, in_process);
}

/* A message is acknowledged before it is handed over, since its reader may then exit at once. */
static void run_link(struct weft_task *task)
{
	struct weft_oob_link *link = WEFT_CONTAINER_OF(task, struct weft_oob_link, task);
	struct weft_oob_channel *channel = link->channel;
	void *bytes = NULL;
	int err = weft_oob_link_read(link, &bytes);
	const struct weft_oob_frame frame = link->in;
	bool is_new = bytes && frame.serial > channel->received;

	if (err == -EBADMSG) {
		weft_trace_count_corruptions(link->rail->name, 1);
		weft_notice(
			WEFT_NOTICE_CORRUPTION,
			"%s: a checksum was wrong, so a set-up message was changed on the way, and "
			"is sent again. " WEFT_CORRUPTION_ADVICE,
			link->rail->name);
	}
	if ((err && err != -EAGAIN) || (!err && frame.acked > channel->begun)) {
		free(bytes);
		close_link(link);
		return;
	}
	if (is_new)
		channel->received = frame.serial;
	if (bytes) {
		link->ack_due = true;
		mark_used(link);
	}
	write_frames(link);
	if (!err)
		finish_msgs(channel, frame.acked, 0);
	if (is_new)
		weft_oob_upcalls->on_msg(&channel->addr, bytes, frame.len);
	else
		free(bytes);
}

/* A root talks to every rank, and must not take the descriptors that the job needs. */
static void close_surplus_link(const struct weft_oob_link *keep)
{
	struct weft_oob_link *link;
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) ||
	    table.link_count <= WEFT_MIN(files.rlim_cur / 4, MAX_LINKS))
		return;
	TAILQ_FOREACH(link, &table.links, in_process) {
		if (link != keep && STAILQ_EMPTY(&link->channel->queue)) {
			close_link(link);
			return;
		}
	}
}

void weft_oob_channel_add_link(const struct weft_sock *sock)
{
	uint64_t process = sock->handshake.addrs.process;
	struct weft_oob_channel *channel = NULL;
	struct weft_oob_link *link = NULL;
	struct weft_oob_addr addr;
	int count = 0;

	weft_listen_addrs_pack(&sock->handshake.addrs, &addr);
	if (process && process != weft_local_id())
		channel = channel_for(&addr, process);
	if (channel)
		link = calloc(1, sizeof(*link));
	if (!link) {
		weft_socket_close(sock->fd);
		return;
	}
	for (struct weft_oob_link *old = TAILQ_FIRST(&channel->links), *next; old; old = next) {
		next = TAILQ_NEXT(old, in_channel);
		if (++count >= LINKS_PER_CHANNEL)
			close_link(old);
	}
	*link = (struct weft_oob_link){
		.channel = channel, .fd = sock->fd, .rail = sock->rail, .progress_at = weft_now()
	};
	weft_task_init(&link->task, channel->task.loop, run_link);
	/* The peer may use this link even if a newer one takes its place here at once. */
	weft_task_watch(&link->task, link->fd, EPOLLIN);
	TAILQ_INSERT_HEAD(&channel->links, link, in_channel);
	TAILQ_INSERT_TAIL(&table.links, link, in_process);
	table.link_count++;
	channel->addr = addr;
	channel->gone_at = 0;
	close_surplus_link(link);
	weft_task_kick(&channel->task);
}

static void deliver_here(struct weft_oob_out *out)
{
	weft_oob_upcalls->on_sent(out->bytes, 0, "");
	weft_oob_upcalls->on_msg(&out->to, out->bytes, out->len);
	free(out);
}

void weft_oob_channel_send(struct weft_oob_out *out)
{
	struct weft_oob_channel *channel;
	struct weft_listen_addrs to;

	weft_listen_addrs_unpack(&to, &out->to);
	if (to.process == weft_local_id()) {
		deliver_here(out);
		return;
	}
	channel = channel_for(&out->to, to.process);
	if (!channel) {
		weft_oob_upcalls->on_sent(out->bytes, -ENOMEM, "out of memory");
		free(out->bytes);
		free(out);
		return;
	}
	if (STAILQ_EMPTY(&channel->queue)) {
		weft_dial_end(&channel->dial);
		channel->waits_since = weft_now();
		channel->check_at = channel->waits_since + weft_net_stall_ns() / 8;
		channel->outage_since = channel->dial_at = channel->dials = 0;
	}
	out->serial = ++table.serial;
	STAILQ_INSERT_TAIL(&channel->queue, out, link);
	weft_task_kick(&channel->task);
}

/* A process that was named by its port has now told its id, and its messages go on under that. */
static void forward_msgs(struct weft_oob_channel *channel, const struct weft_listen_addrs *to)
{
	struct weft_oob_out *out;

	while ((out = STAILQ_FIRST(&channel->queue))) {
		STAILQ_REMOVE_HEAD(&channel->queue, link);
		weft_listen_addrs_pack(to, &out->to);
		weft_oob_channel_send(out);
	}
}

/* Each message's sender decides whether it is worth another dial. */
static void report_outage(struct weft_oob_channel *channel, uint64_t now)
{
	const struct weft_remote *remote = weft_remote_find(channel->key);
	uint64_t lately = now - WEFT_MIN(now - channel->outage_since, 2 * weft_net_stall_ns());
	const struct weft_oob_outage outage = {
		.lasted_ns = now - channel->outage_since,
		.had_contact = remote && (remote->reached || remote->called_from.any.sa_family),
		.peer_is_alive =
			weft_remote_life_sign(channel->key, lately, NULL) == WEFT_ACKED_SOCKET ||
			(remote && now < remote->vouched_until),
		.why = channel->why,
	};
	struct weft_oob_queue asked = STAILQ_HEAD_INITIALIZER(asked);
	struct weft_oob_out *out;

	STAILQ_CONCAT(&asked, &channel->queue);
	while ((out = STAILQ_FIRST(&asked))) {
		STAILQ_REMOVE_HEAD(&asked, link);
		if (weft_oob_upcalls->on_no_path(out->bytes, &outage))
			STAILQ_INSERT_TAIL(&channel->queue, out, link);
		else
			free_msg(channel, out);
	}
}

static void finish_dial(struct weft_oob_channel *channel, uint64_t now)
{
	const struct weft_remote *remote = weft_remote_find(channel->key);
	struct weft_sock sock;
	int err = weft_dial_result(channel->dial, &sock, channel->why);

	if (err == -EAGAIN)
		return;
	weft_dial_end(&channel->dial);
	/* The pause also holds after a success, in case each new link is lost at once. */
	channel->dial_at =
		now + WEFT_MIN(WEFT_MSEC << WEFT_MIN(channel->dials, 20), weft_net_stall_ns() / 4);
	channel->dials++;
	if (!err && sock.handshake.kind == WEFT_HS_ACCEPT && sock.handshake.addrs.process) {
		if (*channel->why)
			weft_info(WEFT_LOG_NET, "set-up messages go to %s, since %s",
				  weft_addr_format(&sock.peer_addr).text, channel->why);
		weft_oob_channel_add_link(&sock);
		if (sock.handshake.addrs.process != channel->key)
			forward_msgs(channel, &sock.handshake.addrs);
	} else if (!err) {
		weft_socket_close(sock.fd);
	} else if (err == -EPROTONOSUPPORT) {
		finish_msgs(channel, UINT64_MAX, err);
	} else if (err == -ECONNREFUSED && remote && now >= remote->vouched_until) {
		channel->gone_at = now;
	} else if (channel->outage_since) {
		report_outage(channel, now);
	}
}

static void start_dial(struct weft_oob_channel *channel)
{
	struct weft_dial_args args = { .stagger = STAGGER_NS };
	const struct weft_listen_addrs *to = &args.paths.addrs;
	struct weft_handshake request;
	struct weft_secret secret;

	if (!weft_listen_addrs_unpack(&args.paths.addrs, &channel->addr))
		args.paths.addrs.count = 0;
	secret = weft_oob_secret(to->process, to->port);
	weft_handshake_init(&request, WEFT_HS_OOB, &secret, NULL);
	weft_local_list(NULL, &request.addrs);
	channel->dial = weft_dial_start(&args, &request, &channel->task);
}

/*
 * Returns whether the peer's kernel has acknowledged something lately. Once it has everything, a
 * keepalive now and then tells a process that is slow from a path that has died since.
 */
static bool link_works(struct weft_oob_link *link, uint64_t now)
{
	struct weft_oob_channel *channel = link->channel;

	link->progress_at = WEFT_MAX(link->progress_at, channel->waits_since);
	if (now >= channel->check_at) {
		struct weft_acks acks = weft_socket_acks(link->fd);

		if (!acks.owed || acks.bytes != link->bytes_acked)
			link->progress_at = now;
		link->bytes_acked = acks.bytes;
		if (!acks.owed && now - link->keepalive_at >= weft_net_stall_ns() / 2) {
			link->keepalive_at = now;
			link->ack_due = true;
		}
	}
	return now < link->progress_at + weft_net_stall_ns() / 4;
}

/* The peer's host answers. If its process does not, for a stall time, it is taken as suspended. */
static void follow_silence(struct weft_oob_channel *channel, bool host_answers, uint64_t now)
{
	const struct weft_oob_out *out;

	if (!host_answers || !channel->silent_since || channel->silent_since < channel->waits_since)
		channel->silent_since = host_answers ? now : 0;
	if (!host_answers || now - channel->silent_since < weft_net_stall_ns())
		return;
	STAILQ_FOREACH(out, &channel->queue, link)
		weft_oob_upcalls->on_suspended(out->bytes);
}

/* Returns when to look again. */
static uint64_t push_msgs(struct weft_oob_channel *channel, uint64_t now)
{
	struct weft_oob_link *link = TAILQ_FIRST(&channel->links);
	bool works = link && link_works(link, now);
	bool host_answers = works || (channel->dial && weft_dial_awaits_answer(channel->dial));

	if (host_answers || !channel->outage_since)
		channel->outage_since = works ? 0 : now;
	/*
	 * A dial goes on even so. If both ends gave theirs up for the other's, both would be lost.
	 */
	if (!works && !channel->dial && now >= channel->dial_at)
		start_dial(channel);
	if (now >= channel->check_at) {
		follow_silence(channel, host_answers, now);
		channel->check_at = now + weft_net_stall_ns() / 8;
	}
	if (works || channel->dial || now >= channel->dial_at)
		return channel->check_at;
	return WEFT_MIN(channel->check_at, channel->dial_at);
}

/* A channel with no link is kept for as long as the peer may repeat a message that it has had. */
static void run_channel(struct weft_task *task)
{
	struct weft_oob_channel *channel = WEFT_CONTAINER_OF(task, struct weft_oob_channel, task);
	uint64_t keep = 2 * (uint64_t)weft_net_config()->retry_timeout * WEFT_SEC, now = weft_now();
	struct weft_oob_link *link;

	if (channel->dial)
		finish_dial(channel, now);
	if (channel->gone_at && now - channel->gone_at < GONE_NS)
		finish_msgs(channel, UINT64_MAX, -ESRCH);
	if (!STAILQ_EMPTY(&channel->queue)) {
		weft_task_wake_at(task, push_msgs(channel, now));
		channel->idle_since = 0;
	} else {
		weft_dial_end(&channel->dial);
		if (!channel->idle_since || !TAILQ_EMPTY(&channel->links))
			channel->idle_since = TAILQ_EMPTY(&channel->links) ? now : 0;
		weft_task_wake_at(task, channel->idle_since ? channel->idle_since + keep : 0);
	}
	link = TAILQ_FIRST(&channel->links);
	if (link) {
		mark_used(link);
		write_frames(link);
	} else if (channel->idle_since && now >= channel->idle_since + keep) {
		weft_task_end(task);
		tdelete(channel, &table.tree, weft_compare_u64);
		free(channel);
	}
}
