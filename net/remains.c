/*
 * What closed connections leave with the service thread. A sender whose last acknowledgement and
 * BYE were both lost dials again, and needs the final counts to finish its sends.
 */
#include <stdlib.h>
#include <string.h>

#include "base/socket.h"
#include "net/conn.h"

struct remains {
	struct weft_expected expected;
	struct weft_secret peer_secret;
	struct weft_close_info ending;
	uint64_t until;
	STAILQ_ENTRY(remains) link;
};

static STAILQ_HEAD(, remains) all = STAILQ_HEAD_INITIALIZER(all); /* oldest first */
static struct weft_task sweeper;

void weft_remains_tell(const struct weft_close_info *ending, const struct weft_caller *caller)
{
	struct weft_handshake answer;

	weft_handshake_init(&answer, WEFT_HS_REJECT_CLOSED, &caller->greeting.secret, NULL);
	answer.ending = *ending;
	weft_handshake_send(caller->fd, &answer);
	weft_socket_close(caller->fd);
}

static bool greet(struct weft_expected *expected, const struct weft_caller *caller)
{
	struct remains *remains = WEFT_CONTAINER_OF(expected, struct remains, expected);

	if (memcmp(&caller->greeting.from, &remains->peer_secret, sizeof(remains->peer_secret)) !=
	    0)
		return false;
	weft_remains_tell(&remains->ending, caller);
	return true;
}

static void sweep(struct weft_task *task)
{
	struct remains *oldest;

	while ((oldest = STAILQ_FIRST(&all)) && oldest->until <= weft_now()) {
		STAILQ_REMOVE_HEAD(&all, link);
		weft_door_forget(&oldest->expected);
		free(oldest);
	}
	weft_task_wake_at(task, oldest ? oldest->until : 0);
}

/* They are kept for as long as the peer may keep trying. Without memory, it hears of an exit. */
void weft_remains_leave(const struct weft_conn *conn)
{
	struct remains *remains;

	if (!conn->mending.met || conn->fault.peer_spoke || !(remains = malloc(sizeof(*remains))))
		return;
	*remains = (struct remains){
		.expected = { conn->mending.expected.secret, greet },
		.peer_secret = conn->mending.peer_secret,
		.ending = conn->fault.ending,
		.until = weft_now() + (uint64_t)weft_conn_config(conn)->retry_timeout * WEFT_SEC,
	};
	if (weft_door_expect(&remains->expected)) {
		free(remains);
		return;
	}
	if (STAILQ_EMPTY(&all)) {
		weft_task_init(&sweeper, conn->task.loop, sweep);
		weft_task_wake_at(&sweeper, remains->until);
	}
	STAILQ_INSERT_TAIL(&all, remains, link);
}
