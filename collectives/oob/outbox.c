/* Letters on their way out. Each tries the addressee's doors in turn, round after round. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/socket.h"
#include "collectives/oob/office.h"

#define CONNECT_NS WEFT_SEC
#define LONGEST_PAUSE_NS (200 * WEFT_MSEC)

struct parcel {
	struct weft_task task;
	LIST_ENTRY(parcel) link;
	struct weft_mailbox *box; /* under the office's lock; NULL once that has closed */
	struct weft_envelope envelope;
	int fd, door;
	int verdict; /* of this round so far */
	size_t sent;
	uint64_t due, deadline, pause;
	struct weft_letterhead head;
	char bytes[];
};

static LIST_HEAD(, parcel) parcels;

void weft_outbox_disown(const struct weft_mailbox *box)
{
	struct parcel *parcel;

	LIST_FOREACH(parcel, &parcels, link)
		if (parcel->box == box)
			parcel->box = NULL;
}

static int call(struct parcel *parcel)
{
	union weft_addr addr;
	int fd;

	weft_addr_unpack(&addr, parcel->envelope.address.doors[parcel->door].ip);
	weft_addr_set_port(&addr, parcel->envelope.address.doors[parcel->door].port);
	if (weft_addr_is_link_local(&addr))
		addr.v6.sin6_scope_id = weft_office.link_scope;
	fd = weft_socket_open(addr.any.sa_family, weft_office.config);
	if (fd < 0)
		return fd;
	parcel->fd = fd;
	parcel->sent = 0;
	parcel->due = weft_now() + CONNECT_NS;
	return connect(fd, &addr.any, weft_addr_len(&addr)) && errno != EINPROGRESS ? -errno : 0;
}

/* Once its kernel has taken the letter, a stopped process may take any time to answer. */
static int try_door(struct parcel *parcel)
{
	size_t size = sizeof(parcel->head) + parcel->head.len;
	int err = parcel->fd < 0 ? call(parcel) : 0;
	char answer;
	ssize_t done;

	while (!err && parcel->sent < size) {
		done = send(parcel->fd,
			    (char *)parcel + offsetof(struct parcel, head) + parcel->sent,
			    size - parcel->sent, MSG_NOSIGNAL);
		err = done < 0 ? -errno : 0;
		parcel->sent += (size_t)WEFT_MAX(done, 0);
	}
	if (err == -EAGAIN && !parcel->sent && weft_now() >= parcel->due)
		return -ETIMEDOUT;
	if (err)
		return err;
	done = recv(parcel->fd, &answer, 1, 0);
	if (done <= 0)
		return done ? -errno : -ECONNRESET;
	return answer == WEFT_DELIVERED ? 0 : answer == WEFT_NO_MAILBOX ? -ENOENT : -ECONNREFUSED;
}

/* Returns whether it is worth another round; if not, the mailbox has been told. */
static bool end_round(struct parcel *parcel, int err)
{
	struct weft_mailbox *box;
	bool again;

	pthread_mutex_lock(&weft_office.lock);
	box = parcel->box;
	again = err && box && (err == -ETIMEDOUT || parcel->envelope.patient) &&
		weft_now() < parcel->deadline;
	if (!again) {
		LIST_REMOVE(parcel, link);
		if (box && err)
			box->bounce(box, parcel->envelope.rank, parcel->head.tag, err);
		if (box)
			box->unsent--;
	}
	pthread_mutex_unlock(&weft_office.lock);
	return again;
}

static void hang_up(struct parcel *parcel)
{
	/* A reset leaves no port in TIME_WAIT, of which a large job would run out. */
	const struct linger reset = { 1, 0 };

	weft_task_end(&parcel->task);
	if (parcel->fd >= 0)
		setsockopt(parcel->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	weft_socket_close(parcel->fd);
	parcel->fd = -1;
}

/* A door may lead to another host, so the process is gone only if every door refuses. */
static void carry(struct weft_task *task)
{
	struct parcel *parcel = WEFT_CONTAINER_OF(task, struct parcel, task);
	int err = try_door(parcel);

	if (err == -EAGAIN) {
		weft_task_wake_at(task, parcel->sent ? 0 : parcel->due);
		weft_task_watch(task, parcel->fd,
				parcel->sent < sizeof(parcel->head) + parcel->head.len ? EPOLLOUT
										       : EPOLLIN);
		return;
	}
	hang_up(parcel);
	if (err != -ECONNREFUSED && parcel->verdict != -ETIMEDOUT)
		parcel->verdict = err == -ENOENT ? err : -ETIMEDOUT;
	if (err && ++parcel->door < WEFT_POST_DOORS &&
	    parcel->envelope.address.doors[parcel->door].port) {
		weft_task_kick(task);
		return;
	}
	if (!end_round(parcel, err ? parcel->verdict : 0)) {
		free(parcel);
		return;
	}
	parcel->door = 0;
	parcel->verdict = -ESRCH;
	parcel->pause = WEFT_MIN(2 * parcel->pause + WEFT_MSEC, LONGEST_PAUSE_NS);
	weft_task_wake_at(task, weft_now() + parcel->pause);
}

int weft_mailbox_send(struct weft_mailbox *box, const struct weft_envelope *envelope,
		      const void *bytes, size_t len)
{
	struct parcel *parcel = len <= WEFT_LETTER_MAX ? malloc(sizeof(*parcel) + len) : NULL;

	if (!parcel)
		return weft_fail(ENOMEM, "cannot send %zu bytes to rank %d", len, envelope->rank);
	*parcel = (struct parcel){
		.box = box,
		.envelope = *envelope,
		.fd = -1,
		.verdict = -ESRCH,
		.deadline = weft_now() + (uint64_t)envelope->seconds * WEFT_SEC,
		.head = { WEFT_LETTER_MAGIC, WEFT_LETTER_VERSION, envelope->name, envelope->tag,
			  weft_now(), envelope->from, (uint32_t)len },
	};
	if (getrandom(&parcel->head.serial, sizeof(parcel->head.serial), 0) < 0)
		weft_trace(WEFT_LOG_INIT,
			   "a letter's serial is the time, for want of a random one");
	memcpy(parcel->bytes, bytes, len);
	weft_task_init(&parcel->task, weft_office.loop, carry);
	pthread_mutex_lock(&weft_office.lock);
	LIST_INSERT_HEAD(&parcels, parcel, link);
	box->unsent++;
	pthread_mutex_unlock(&weft_office.lock);
	weft_task_kick(&parcel->task);
	return 0;
}
