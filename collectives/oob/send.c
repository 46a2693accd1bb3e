/*
 * Outgoing oob messages. The oob thread tries the receiver's listeners one after another, which is
 * one sweep, and repeats sweeps with a growing pause until the message is delivered or given up.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/socket.h"
#include "collectives/oob/internal.h"

#define CONNECT_TIMEOUT_NS WEFT_SEC
#define MAX_BACKOFF_NS (200 * WEFT_MSEC)

struct oob_outgoing {
	struct weft_task task;
	LIST_ENTRY(oob_outgoing) link;
	struct weft_mailbox *mailbox; /* under the oob lock; NULL once the mailbox has closed */
	struct weft_oob_send_params params;
	int fd;
	int listener;  /* the index of the one that is being tried */
	int sweep_err; /* what this sweep's failures add up to so far */
	size_t sent;   /* bytes, the header included */
	uint64_t connect_deadline, deadline, backoff_ns;
	struct weft_oob_hdr hdr;
	char bytes[];
};

static LIST_HEAD(, oob_outgoing) outgoing_msgs; /* under the oob lock */

void weft_oob_detach_sends(const struct weft_mailbox *mailbox)
{
	struct oob_outgoing *out;

	WEFT_ASSERT(weft_oob_is_locked());
	LIST_FOREACH(out, &outgoing_msgs, link)
		if (out->mailbox == mailbox)
			out->mailbox = NULL;
}

static size_t wire_bytes(const struct oob_outgoing *out)
{
	return sizeof(out->hdr) + out->hdr.len;
}

static int dial(struct oob_outgoing *out)
{
	union weft_addr addr;
	int fd;

	weft_addr_unpack(&addr, out->params.addr.listeners[out->listener].ip);
	weft_addr_set_port(&addr, out->params.addr.listeners[out->listener].port);
	if (weft_addr_is_link_local(&addr))
		addr.v6.sin6_scope_id = weft_oob.link_scope;
	fd = weft_socket_open(addr.any.sa_family, weft_oob.config);
	if (fd < 0)
		return fd;
	out->fd = fd;
	out->sent = 0;
	out->connect_deadline = weft_now() + CONNECT_TIMEOUT_NS;
	if (connect(fd, &addr.any, weft_addr_len(&addr)) && errno != EINPROGRESS)
		return -errno;
	return 0;
}

static int write_msg(struct oob_outgoing *out)
{
	const char *wire = (const char *)out + offsetof(struct oob_outgoing, hdr);

	while (out->sent < wire_bytes(out)) {
		ssize_t done =
			send(out->fd, wire + out->sent, wire_bytes(out) - out->sent, MSG_NOSIGNAL);

		if (done < 0)
			return -errno;
		out->sent += (size_t)done;
	}
	return 0;
}

static int read_ack(const struct oob_outgoing *out)
{
	char ack;
	ssize_t got = recv(out->fd, &ack, 1, 0);

	if (got < 0)
		return -errno;
	if (!got)
		return -ECONNRESET;
	if (ack == WEFT_OOB_DELIVERED)
		return 0;
	return ack == WEFT_OOB_NO_MAILBOX ? -ENOENT : -ECONNREFUSED;
}

/*
 * Returns 0 once the message is delivered, or -EAGAIN to wait for the socket. Only connecting has a
 * timeout: once its kernel has taken the message, a suspended process may take any time to ack.
 */
static int try_listener(struct oob_outgoing *out)
{
	int err = out->fd < 0 ? dial(out) : 0;

	if (!err)
		err = write_msg(out);
	if (err == -EAGAIN && !out->sent && weft_now() >= out->connect_deadline)
		return -ETIMEDOUT;
	return err ? err : read_ack(out);
}

/* Returns whether to try another sweep. If not, the mailbox has been told the outcome. */
static bool end_sweep(struct oob_outgoing *out, int err)
{
	struct weft_mailbox *mailbox;
	bool retry;

	weft_oob_lock();
	mailbox = out->mailbox;
	retry = err && mailbox && (err == -ETIMEDOUT || out->params.retry_absent) &&
		weft_now() < out->deadline;
	if (!retry) {
		LIST_REMOVE(out, link);
		if (mailbox && err)
			mailbox->ops->on_send_failed(mailbox, out->params.to, out->hdr.tag, err);
		if (mailbox)
			mailbox->sending--;
	}
	weft_oob_unlock();
	return retry;
}

static void close_socket(struct oob_outgoing *out)
{
	/* A reset leaves no port in TIME_WAIT. A large job would otherwise run out of ports. */
	const struct linger reset = { .l_onoff = 1, .l_linger = 0 };

	weft_task_end(&out->task);
	if (out->fd >= 0)
		setsockopt(out->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	weft_socket_close(out->fd);
	out->fd = -1;
}

static bool has_next_listener(const struct oob_outgoing *out)
{
	return out->listener + 1 < WEFT_OOB_LISTENERS &&
	       out->params.addr.listeners[out->listener + 1].port;
}

/*
 * One of the receiver's addresses may lead to a different host from here, so its process counts as
 * gone (-ESRCH) only if every listener refuses the connection.
 */
static void progress_outgoing(struct weft_task *task)
{
	struct oob_outgoing *out = WEFT_CONTAINER_OF(task, struct oob_outgoing, task);
	int err = try_listener(out);

	if (err == -EAGAIN) {
		weft_task_wake_at(task, out->sent ? 0 : out->connect_deadline);
		weft_task_watch(task, out->fd, out->sent < wire_bytes(out) ? EPOLLOUT : EPOLLIN);
		return;
	}
	close_socket(out);
	if (err != -ECONNREFUSED && out->sweep_err != -ETIMEDOUT)
		out->sweep_err = err == -ENOENT ? -ENOENT : -ETIMEDOUT;
	if (err && has_next_listener(out)) {
		out->listener++;
		weft_task_kick(task);
		return;
	}
	if (!end_sweep(out, err ? out->sweep_err : 0)) {
		free(out);
		return;
	}
	out->listener = 0;
	out->sweep_err = -ESRCH;
	out->backoff_ns = WEFT_MIN(2 * out->backoff_ns + WEFT_MSEC, MAX_BACKOFF_NS);
	weft_task_wake_at(task, weft_now() + out->backoff_ns);
}

int weft_mailbox_send(struct weft_mailbox *mailbox, const struct weft_oob_send_params *params,
		      const void *bytes, size_t len)
{
	struct oob_outgoing *out = len <= WEFT_OOB_MAX_BYTES ? malloc(sizeof(*out) + len) : NULL;

	if (!out)
		return weft_fail(ENOMEM, "cannot send %zu bytes to rank %d", len, params->to);
	*out = (struct oob_outgoing){
		.mailbox = mailbox,
		.params = *params,
		.fd = -1,
		.sweep_err = -ESRCH,
		.deadline = weft_now() + (uint64_t)params->timeout_s * WEFT_SEC,
		.hdr = { .magic = WEFT_OOB_MAGIC,
			 .version = WEFT_OOB_VERSION,
			 .name = params->name,
			 .tag = params->tag,
			 .serial = weft_now(),
			 .from = params->from,
			 .len = (uint32_t)len },
	};
	if (getrandom(&out->hdr.serial, sizeof(out->hdr.serial), 0) < 0)
		weft_trace(WEFT_LOG_INIT,
			   "an oob message's serial is the time, for want of a random one");
	memcpy(out->bytes, bytes, len);
	weft_task_init(&out->task, weft_oob.loop, progress_outgoing);
	weft_oob_lock();
	LIST_INSERT_HEAD(&outgoing_msgs, out, link);
	mailbox->sending++;
	weft_oob_unlock();
	weft_task_kick(&out->task);
	return 0;
}
