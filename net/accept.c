/* The receiving end of set-up: a listen waits for one HELLO, and accept answers it. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/socket.h"
#include "net/scope.h"

struct weft_listen {
	struct weft_expected expected;
	struct weft_scope *scope;
	LIST_ENTRY(weft_listen) link;
	const struct weft_device *device;
	_Atomic enum {
		WAITING,
		CALLED,
		SPENT
	} state;
	struct weft_caller caller; /* while CALLED */
};

static bool greet(struct weft_expected *expected, const struct weft_caller *caller)
{
	struct weft_listen *listen = WEFT_OWNER(expected, struct weft_listen, expected);

	if (atomic_load(&listen->state) != WAITING)
		return false;
	listen->caller = *caller;
	atomic_store(&listen->state, CALLED);
	return true;
}

int weft_listen_open(struct weft_scope *scope, int device, void *handle, struct weft_listen **out)
{
	const struct weft_device *found = weft_device_get(device);
	struct weft_listen *listen;
	struct weft_handle made;
	int err;

	if (!found)
		return -EINVAL;
	memset(&made, 0, sizeof(made));
	made.stamp = WEFT_STAMP;
	if (getrandom(&made.secret, sizeof(made.secret), 0) != sizeof(made.secret))
		return weft_fail(errno, "cannot draw a secret for a handle");
	err = weft_door_list(found->home, &made);
	if (err)
		return err;
	listen = calloc(1, sizeof(*listen));
	if (!listen)
		return weft_fail(ENOMEM, "%s: cannot allocate a listen", found->name);
	listen->expected = (struct weft_expected){ made.secret, WEFT_HELLO, greet };
	listen->scope = scope;
	listen->device = found;
	err = weft_door_expect(&listen->expected);
	if (err) {
		free(listen);
		return err;
	}
	pthread_mutex_lock(&scope->lock);
	LIST_INSERT_HEAD(&scope->listens, listen, link);
	pthread_mutex_unlock(&scope->lock);
	memset(handle, 0, WEFT_HANDLE_BYTES);
	memcpy(handle, &made, sizeof(made));
	*out = listen;
	return 0;
}

void weft_listen_close(struct weft_listen *listen)
{
	weft_door_forget(&listen->expected);
	if (atomic_load(&listen->state) == CALLED)
		weft_socket_close(listen->caller.fd);
	pthread_mutex_lock(&listen->scope->lock);
	LIST_REMOVE(listen, link);
	pthread_mutex_unlock(&listen->scope->lock);
	free(listen);
}

/* Make a lane for each offer, or none if the ends have different transports. */
static int answer_offers(struct weft_conn *conn, const struct weft_greeting *hello,
			 struct weft_greeting *answer)
{
	const struct weft_device *device = conn->device;
	const struct weft_transport *transport = device->rails[0]->transport;
	int err = 0;

	if (!transport->places || !hello->offer_count ||
	    hello->offers[0].transport != transport->bit)
		return weft_conn_use_tcp(conn, hello);
	for (unsigned i = 0; i < hello->offer_count && !err; i++)
		err = weft_conn_open_placed(conn, i + 1, i % (unsigned)device->rail_count,
					    &answer->offers[i]);
	if (!err)
		err = weft_conn_aim(conn, hello);
	if (!err)
		answer->offer_count = hello->offer_count;
	return err;
}

int weft_listen_accept(struct weft_listen *listen, struct weft_conn **out)
{
	const struct weft_caller *caller = &listen->caller;
	struct weft_greeting answer;
	struct weft_conn *conn;
	int err;

	if (atomic_load(&listen->state) != CALLED)
		return -EAGAIN;
	err = weft_conn_create(listen->device, false, &listen->expected.secret, &conn);
	if (err)
		return err;
	atomic_store(&listen->state, SPENT);
	weft_conn_meet(conn, caller);
	weft_greeting_init(&answer, WEFT_WELCOME, &listen->expected.secret, listen->device);
	err = weft_conn_open_socket(conn, 0, caller->fd);
	if (err)
		goto destroy;
	err = answer_offers(conn, &caller->greeting, &answer);
	if (!err)
		err = weft_conn_start_care(conn);
	if (err)
		answer.kind = WEFT_UNFIT;
	/*
	 * Nothing else writes to the socket before the peer is READY. If the peer has gone, the
	 * home lane says so at the first receive.
	 */
	weft_greeting_send(caller->fd, &answer);
	if (err)
		goto destroy;
	weft_info(WEFT_LOG_NET, "receiving from %s over %s %s", conn->peer,
		  conn->lead->lane->transport->name, conn->device->name);
	*out = conn;
	return 0;
destroy:
	weft_conn_destroy(conn);
	return err;
}
