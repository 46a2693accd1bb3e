#include "net/dial.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/text.h"
#include "net/service.h"

#define FIRST_PATIENCE_NS WEFT_SEC /* for one address to answer; it doubles each round */
#define PAUSE_NS (100 * WEFT_MSEC) /* between rounds */

struct target {
	union weft_addr addr;
	int err;       /* of the last try */
	bool hopeless; /* something answered there, and it was not our peer */
};

struct weft_dial {
	struct weft_task task;
	pthread_mutex_t lock;
	const struct weft_rail *rail;
	bool pinned;
	struct weft_task *notify;
	struct target targets[WEFT_RAIL_SUBNETS];
	unsigned count, at;
	enum {
		PAUSED,
		CONNECTING,
		GREETED,
		FINISHED,
		ENDED
	} state;
	int result;
	uint64_t due, patience, deadline;
	struct weft_greeting greeting;
	struct weft_caller answer;
	size_t answer_len;
};

/* Leave by the chosen interface when the peer is on its subnet; else routing knows better. */
static void bind_source(int fd, const struct weft_rail *rail, const union weft_addr *peer)
{
	const int on = 1;

	for (int i = 0; i < rail->subnet_count; i++) {
		const union weft_addr *own = &rail->subnets[i].addr;

		if (!weft_subnet_holds(&rail->subnets[i], peer))
			continue;
		/* Taking the port at connect() lets sockets to different peers share it. */
		setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
		if (!bind(fd, &own->any, weft_addr_len(own)))
			return;
	}
}

static int call(struct weft_dial *dial)
{
	const union weft_addr *peer = &dial->targets[dial->at].addr;
	int fd = weft_socket_open(peer->any.sa_family, dial->rail->config);

	if (fd < 0)
		return fd;
	dial->answer.fd = fd;
	dial->answer.from = *peer;
	dial->answer_len = 0;
	dial->state = CONNECTING;
	dial->due = WEFT_MIN(weft_now() + dial->patience, dial->deadline + PAUSE_NS);
	bind_source(fd, dial->rail, peer);
	if (dial->pinned) /* before Linux 5.7 this needs privilege, and routing decides after all */
		setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, dial->rail->name,
			   (socklen_t)strlen(dial->rail->name));
	return connect(fd, &peer->any, weft_addr_len(peer)) && errno != EINPROGRESS ? -errno : 0;
}

static int read_answer(struct weft_dial *dial)
{
	struct weft_greeting *answer = &dial->answer.greeting;
	int err = weft_greeting_read(dial->answer.fd, answer, &dial->answer_len);

	if (err)
		return err;
	if (memcmp(&answer->secret, &dial->greeting.secret, sizeof(answer->secret)) != 0)
		return -EPROTO;
	if (answer->kind == WEFT_STALE)
		return -ESTALE;
	return answer->kind == WEFT_WELCOME || answer->kind == WEFT_UNFIT ? 0 : -EPROTO;
}

/* Advance the try of the current target. A peer that was greeted may take any time to accept. */
static int try_target(struct weft_dial *dial)
{
	int err;

	if (dial->state == PAUSED) {
		err = weft_now() < dial->due ? -EAGAIN : call(dial);
		if (err)
			return err;
	}
	if (dial->state == CONNECTING) {
		/* While the socket connects, sending gives EAGAIN, and later the outcome. */
		err = weft_greeting_send(dial->answer.fd, &dial->greeting);
		if (err)
			return err == -EAGAIN && weft_now() >= dial->due ? -ETIMEDOUT : err;
		dial->state = GREETED;
		dial->due = 0;
	}
	return read_answer(dial);
}

static void hang_up(struct weft_dial *dial)
{
	weft_task_watch(&dial->task, -1, 0);
	weft_socket_close(dial->answer.fd);
	dial->answer.fd = -1;
}

/* Returns false if no target is worth another try. A door opens before its handle is made. */
static bool next_target(struct weft_dial *dial, int err)
{
	struct target *failed = &dial->targets[dial->at];

	hang_up(dial);
	failed->err = err;
	failed->hopeless = err == -ECONNREFUSED || err == -ESTALE || err == -EPROTO ||
			   err == -EPROTONOSUPPORT || err == -EAFNOSUPPORT || err == -EMFILE;
	dial->state = PAUSED;
	dial->due = 0;
	for (unsigned i = 0; i < dial->count; i++) {
		if (++dial->at == dial->count) {
			dial->at = 0;
			dial->due = weft_now() + PAUSE_NS;
			dial->patience = WEFT_MIN(dial->patience * 2, 16 * FIRST_PATIENCE_NS);
		}
		if (!dial->targets[dial->at].hopeless)
			return weft_now() < dial->deadline;
	}
	return false;
}

static void advance(struct weft_dial *dial)
{
	int err;

	while ((err = try_target(dial)) && err != -EAGAIN && next_target(dial, err))
		;
	if (err == -EAGAIN) {
		weft_task_wake_at(&dial->task, dial->due);
		if (dial->state != PAUSED)
			weft_task_watch(&dial->task, dial->answer.fd,
					dial->state == CONNECTING ? EPOLLOUT : EPOLLIN);
		return;
	}
	weft_task_end(&dial->task);
	dial->state = FINISHED;
	dial->result = err == -EMFILE || !err ? err : -ENOTCONN;
	if (dial->notify)
		weft_task_poke(dial->notify);
}

static void run_dial(struct weft_task *task)
{
	struct weft_dial *dial = WEFT_OWNER(task, struct weft_dial, task);
	bool ended;

	pthread_mutex_lock(&dial->lock);
	ended = dial->state == ENDED;
	if (dial->state < FINISHED)
		advance(dial);
	pthread_mutex_unlock(&dial->lock);
	if (!ended)
		return;
	hang_up(dial);
	weft_task_end(task);
	pthread_mutex_destroy(&dial->lock);
	free(dial);
}

/* A link-local address means nothing without an interface, and the peer's number is no use. */
static uint32_t link_scope(const struct weft_rail *rail)
{
	for (int i = 0; i < rail->subnet_count; i++)
		if (weft_addr_is_link_local(&rail->subnets[i].addr))
			return rail->subnets[i].addr.v6.sin6_scope_id;
	return 0;
}

int weft_dial_start(const struct weft_route *route, const struct weft_greeting *greeting,
		    struct weft_task *notify, struct weft_dial **out)
{
	const struct weft_door_addr *doors = route->doors.at;
	struct weft_rail *rail = route->rail;
	struct weft_loop *service = weft_service();
	struct weft_dial *dial = service ? calloc(1, sizeof(*dial)) : NULL;

	if (!dial)
		return weft_fail(ENOMEM, "cannot start dialling");
	for (unsigned i = 0; i < route->doors.count; i++) {
		union weft_addr *addr = &dial->targets[i].addr;

		weft_addr_unpack(addr, doors[i].ip);
		weft_addr_set_port(addr, doors[i].port);
		if (weft_addr_is_link_local(addr))
			addr->v6.sin6_scope_id = link_scope(rail);
	}
	pthread_mutex_init(&dial->lock, NULL);
	dial->rail = rail;
	dial->notify = notify;
	dial->count = route->doors.count;
	dial->pinned = route->pinned;
	dial->answer.rail = rail;
	dial->patience = FIRST_PATIENCE_NS;
	dial->deadline = weft_now() + (uint64_t)rail->config->connect_timeout * WEFT_SEC;
	dial->greeting = *greeting;
	dial->answer.fd = -1;
	*out = dial;
	weft_task_init(&dial->task, service, run_dial);
	weft_task_poke(&dial->task);
	return 0;
}

static const char *explain(int err)
{
	switch (-err) {
	case 0:
		return "was not tried in time";
	case ECONNREFUSED:
		return "refused (the peer has exited, or a firewall rejects the port)";
	case ESTALE:
		return "does not know the handle (it was used before, or its listen was closed)";
	case EPROTO:
	case EPROTONOSUPPORT:
		return "is not the peer (another program holds that port)";
	case ETIMEDOUT:
		return "did not answer (check firewalls, and NCCL_SOCKET_IFNAME on both hosts)";
	case ENETUNREACH:
	case EHOSTUNREACH:
		return "has no route (set NCCL_SOCKET_IFNAME to an interface both hosts share)";
	default:
		return strerror(-err);
	}
}

int weft_dial_result(struct weft_dial *dial, struct weft_caller *answer, char why[WEFT_WHY_BYTES])
{
	int err;

	pthread_mutex_lock(&dial->lock);
	err = dial->state == FINISHED ? dial->result : -EAGAIN;
	if (!err) {
		*answer = dial->answer;
		dial->answer.fd = -1;
	}
	*why = '\0';
	for (unsigned i = 0; err && err != -EAGAIN && i < dial->count; i++) {
		const struct target *target = &dial->targets[i];

		weft_text_append(why, WEFT_WHY_BYTES, "%s%s %s%s", i ? "; " : "",
				 weft_addr_format(&target->addr).text, explain(target->err),
				 weft_socket_hint(-target->err));
	}
	if (*why && weft_addr_is_loopback(&dial->targets[0].addr) &&
	    !weft_addr_is_loopback(&dial->rail->subnets[0].addr))
		weft_text_append(why, WEFT_WHY_BYTES,
				 ". The peer listens only on loopback: see `weft info` there");
	pthread_mutex_unlock(&dial->lock);
	return err;
}

void weft_dial_end(struct weft_dial *dial)
{
	pthread_mutex_lock(&dial->lock);
	dial->state = ENDED;
	weft_task_poke(&dial->task);
	pthread_mutex_unlock(&dial->lock);
}
