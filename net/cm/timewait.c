#include "net/cm/timewait.h"

#include <stdlib.h>
#include <string.h>

#include "base/fork.h"
#include "base/socket.h"
#include "net/cm/cm.h"

struct timewait {
	struct weft_acceptor acceptor;
	struct weft_secret peer_secret;
	struct weft_close_info close_info;
	uint64_t until;
	STAILQ_ENTRY(timewait) link;
};

static STAILQ_HEAD(, timewait) entries = STAILQ_HEAD_INITIALIZER(entries); /* Oldest first. */
static struct weft_task expiry;

WEFT_IN_FORKED_CHILD(forget_entries)
{
	STAILQ_INIT(&entries);
}

void weft_timewait_reject(const struct weft_close_info *info, const struct weft_sock *sock)
{
	struct weft_handshake reply;

	weft_handshake_init(&reply, WEFT_HS_REJECT_CLOSED, &sock->handshake.secret, NULL);
	reply.close_info = *info;
	weft_handshake_send(sock->fd, &reply);
	weft_socket_close(sock->fd);
}

static bool accept_late_dial(struct weft_acceptor *acceptor, const struct weft_sock *sock)
{
	struct timewait *entry = WEFT_CONTAINER_OF(acceptor, struct timewait, acceptor);

	if (memcmp(&sock->handshake.dialler_secret, &entry->peer_secret,
		   sizeof(entry->peer_secret)) != 0)
		return false;
	weft_timewait_reject(&entry->close_info, sock);
	return true;
}

static void expire(struct weft_task *task)
{
	struct timewait *oldest;

	while ((oldest = STAILQ_FIRST(&entries)) && oldest->until <= weft_now()) {
		STAILQ_REMOVE_HEAD(&entries, link);
		weft_listener_remove(&oldest->acceptor);
		free(oldest);
	}
	weft_task_wake_at(task, oldest ? oldest->until : 0);
}

/*
 * An entry is kept for as long as the peer may keep trying. If there is no memory for one, the
 * peer's dial is rejected as a stranger's, and the peer concludes that this process has exited.
 */
void weft_timewait_enter(const struct weft_conn *conn)
{
	struct timewait *entry;

	if (!weft_conn_knows_peer(conn) || conn->end.peer_closed)
		return;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return;
	*entry = (struct timewait){
		.acceptor = { .secret = conn->cm->acceptor.secret, .accept = accept_late_dial },
		.peer_secret = conn->peer.secret,
		.close_info = conn->end.close_info,
		.until = weft_now() + (uint64_t)weft_conn_config(conn)->retry_timeout * WEFT_SEC,
	};
	if (weft_listener_add(&entry->acceptor)) {
		free(entry);
		return;
	}
	if (STAILQ_EMPTY(&entries)) {
		weft_task_init(&expiry, conn->wakeup.task.loop, expire);
		weft_task_wake_at(&expiry, entry->until);
	}
	STAILQ_INSERT_TAIL(&entries, entry, link);
}
