#include "plugin-api/collnet/meet.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/settings.h"

#define PAUSE_USEC 200

struct weft_meeting {
	LIST_ENTRY(weft_meeting) link;
	const void *owner;
	struct weft_scope *scope; /* of the listen and the half-made connections; NULL once used */
	struct weft_listen *listen;
	int device, timeout;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, weft_meeting) meetings;

static void destroy(struct weft_meeting *meeting)
{
	weft_scope_close(meeting->scope);
	free(meeting);
}

int weft_meeting_open(const void *owner, enum weft_view view, int device, void *handle,
		      struct weft_meeting **out)
{
	struct weft_meeting *meeting = calloc(1, sizeof(*meeting));
	int err;

	if (!meeting)
		return weft_fail(ENOMEM, "CollNet: cannot allocate a listen");
	err = weft_scope_open(view, -1, &meeting->scope);
	if (!err)
		err = weft_listen_open(meeting->scope, device, handle, &meeting->listen);
	if (err) {
		destroy(meeting);
		return err;
	}
	meeting->owner = owner;
	meeting->device = device;
	meeting->timeout = weft_device_get(view, device)->tcp_rails[0]->config->connect_timeout;
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&meetings, meeting, link);
	pthread_mutex_unlock(&lock);
	*out = meeting;
	return 0;
}

static int try_both(struct weft_meeting *meeting, const void *next, struct weft_conn **from,
		    struct weft_conn **to)
{
	int dialled = *to ? 0 : weft_conn_connect(meeting->scope, meeting->device, -1, next, to);
	int accepted = *from ? 0 : weft_listen_accept(meeting->listen, from);

	return !accepted || (dialled && dialled != -EAGAIN) ? dialled : accepted;
}

int weft_meeting_join(struct weft_meeting *meeting, void *const *handles, int ranks, int rank,
		      struct weft_ring **out)
{
	uint64_t deadline = weft_now() + (uint64_t)meeting->timeout * WEFT_SEC;
	struct weft_conn *from = NULL, *to = NULL;
	int err;

	if (rank < 0 || rank >= ranks)
		return weft_refuse(EINVAL, "CollNet: there is no rank %d among %d", rank, ranks);
	if (!meeting->scope)
		return weft_refuse(EINVAL, "CollNet: a listen serves one connect; listen again");
	while ((err = try_both(meeting, handles[(rank + 1) % ranks], &from, &to)) == -EAGAIN &&
	       weft_now() < deadline)
		usleep(PAUSE_USEC);
	weft_scope_close(meeting->scope);
	meeting->scope = NULL;
	if (!err)
		return weft_ring_open(from, to, ranks, rank, out);
	if (err == -EAGAIN)
		err = weft_refuse(
			ENOTCONN,
			"CollNet: rank %d has waited %d s for rank %d; look at that rank's "
			"log, or raise WEFT_CONNECT_TIMEOUT",
			rank, meeting->timeout, (rank + (from ? 1 : ranks - 1)) % ranks);
	if (to)
		weft_conn_close(to);
	if (from)
		weft_conn_close(from);
	return err;
}

void weft_meeting_close(struct weft_meeting *meeting)
{
	pthread_mutex_lock(&lock);
	LIST_REMOVE(meeting, link);
	pthread_mutex_unlock(&lock);
	destroy(meeting);
}

void weft_meetings_close(const void *owner)
{
	struct weft_meeting *next;

	pthread_mutex_lock(&lock);
	for (struct weft_meeting *meeting = LIST_FIRST(&meetings); meeting; meeting = next) {
		next = LIST_NEXT(meeting, link);
		if (meeting->owner == owner) {
			LIST_REMOVE(meeting, link);
			destroy(meeting);
		}
	}
	pthread_mutex_unlock(&lock);
}
