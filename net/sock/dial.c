/*
 * The peer's addresses are connected to in parallel, so that a dead one costs little time. The
 * handshake is sent on one socket at a time, so that the peer never has to choose between two.
 */
#include "net/sock/dial.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/text.h"

/* Once the first address has refused, the peer has most likely exited, so others get less time. */
#define AFTER_REFUSAL_NS (100 * WEFT_MSEC)

/*
 * The segment sizes to try when full packets vanish: one that passes a tunnel over a 1500-byte
 * link, one for IPv6's smallest MTU, and one for IPv4's.
 */
static const int smaller_segments[] = { 1380, 1200, 536 };

/* One of the peer's addresses. */
struct target {
	struct weft_task task;
	struct weft_dial *dial;
	struct weft_listen_addr listen_addr;
	union weft_addr addr;
	struct weft_rail *rail;
	enum {
		UNTRIED,
		CONNECTING,
		SENDING, /* The peer's kernel has yet to acknowledge the whole handshake. */
		AWAITING_ANSWER,
		FAILED
	} state;
	int fd, mss, err;
	uint64_t since;
};

struct weft_dial {
	struct weft_task task;
	struct weft_task *done;
	struct weft_dial_args args;
	uint64_t timeout, next_at;
	uint64_t answer_timeout; /* How long `current` may keep the others waiting. It doubles. */
	unsigned first;          /* The index of the target that is stepped first. */
	struct target *current;  /* The target on which the handshake is being exchanged. */
	int result;
	size_t sent, received;
	struct weft_sock answer;
	union {
		struct weft_handshake handshake;
		char padded[WEFT_MAX_PADDING];
	};
	unsigned count;
	struct target targets[];
};

uint32_t weft_epoch_next(void)
{
	static uint32_t epoch;

	epoch++;
	if (!epoch)
		epoch++;
	return epoch;
}

/* Leave by a permitted interface if the peer is on its subnet. Otherwise let routing choose. */
static int bind_source(const struct weft_dial_args *args, struct target *target)
{
	const struct weft_device *device = args->device;
	const struct weft_subnet *source = NULL;
	int choices = 0, on = 1;

	for (int i = 0; i < device->tcp_rail_count; i++) {
		struct weft_rail *rail = device->tcp_rails[(args->tcp_rail + (unsigned)i) %
							   (unsigned)device->tcp_rail_count];
		const struct weft_subnet *subnet = weft_rail_subnet_for(rail, &target->addr);

		if (subnet)
			choices++;
		if (subnet && !source && !rail->down) {
			source = subnet;
			target->rail = rail;
		}
	}
	if (!source)
		return choices ? -ENETDOWN : 0;
	/* A link-local address needs the index of our own interface as its scope. */
	if (weft_addr_is_link_local(&target->addr))
		target->addr.v6.sin6_scope_id = source->addr.v6.sin6_scope_id;
	/* Taking the port at connect() lets sockets to different peers share it. */
	setsockopt(target->fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
	if (bind(target->fd, &source->addr.any, weft_addr_len(&source->addr))) {
		target->rail = NULL;
		return 0;
	}
	/* Before Linux 5.7 this needs privilege. If it fails, routing chooses the interface. */
	if (choices > 1 && args->bind_to_device)
		setsockopt(target->fd, SOL_SOCKET, SO_BINDTODEVICE, target->rail->name,
			   (socklen_t)strlen(target->rail->name));
	return 0;
}

static int start_connect(struct target *target, uint64_t now)
{
	const struct weft_dial_args *args = &target->dial->args;
	int err = weft_socket_open(target->addr.any.sa_family, args->device->tcp_rails[0]->config);

	if (err < 0)
		return err;
	target->fd = err;
	target->state = CONNECTING;
	target->since = now;
	target->rail = NULL;
	/* The SYN carries the segment size to the peer, so it holds in both directions. */
	if (target->mss)
		setsockopt(target->fd, IPPROTO_TCP, TCP_MAXSEG, &target->mss, sizeof(target->mss));
	err = bind_source(args, target);
	if (err)
		return err;
	if (!connect(target->fd, &target->addr.any, weft_addr_len(&target->addr)) ||
	    errno == EINPROGRESS)
		return 0;
	/* From connect(), EADDRNOTAVAIL means that the ephemeral ports have run out. */
	return errno == EADDRNOTAVAIL ? -EADDRINUSE : -errno;
}

static void close_target(struct target *target)
{
	weft_task_end(&target->task);
	weft_socket_close(target->fd);
	target->fd = -1;
	if (target->dial->current == target)
		target->dial->current = NULL;
}

static bool is_refusal(int err)
{
	return err == -ECONNREFUSED || err == -ESTALE || err == -EPROTO || err == -EPROTONOSUPPORT;
}

static int segment_size(const struct target *target)
{
	socklen_t len = sizeof(int);
	int mss = 0;

	getsockopt(target->fd, IPPROTO_TCP, TCP_MAXSEG, &mss, &len);
	return mss;
}

static void begin_handshake(struct weft_dial *dial, struct target *target, uint64_t now)
{
	struct weft_handshake *handshake = &dial->handshake;
	size_t size = weft_handshake_size(handshake);
	size_t packet = weft_addr_is_loopback(&target->addr) ? 0 : (size_t)segment_size(target);

	handshake->padding =
		(uint32_t)(WEFT_MAX(WEFT_MIN(packet, sizeof(dial->padded)), size) - size);
	if (handshake->kind == WEFT_HS_CONNECT || handshake->kind == WEFT_HS_JOIN)
		handshake->epoch = weft_epoch_next();
	dial->current = target;
	dial->sent = dial->received = 0;
	target->state = SENDING;
	target->since = now;
}

/* The handshake goes to the first target that connects. */
static int await_connection(struct weft_dial *dial, struct target *target, uint64_t now)
{
	uint64_t timeout = is_refusal(dial->targets[0].err) ? AFTER_REFUSAL_NS : dial->timeout;

	if (dial->current) {
		weft_task_end(&target->task);
		return -EAGAIN;
	}
	/* While the socket connects, sending gives EAGAIN, and later the outcome. */
	if (!send(target->fd, "", 0, MSG_NOSIGNAL)) {
		begin_handshake(dial, target, now);
		return 0;
	}
	if (errno != EAGAIN)
		return -errno;
	if (now - target->since >= timeout)
		return -ETIMEDOUT;
	weft_task_wake_at(&target->task, target->since + timeout);
	weft_task_watch(&target->task, target->fd, EPOLLOUT);
	return -EAGAIN;
}

static int read_answer(struct weft_dial *dial, int fd)
{
	struct weft_handshake *answer = &dial->answer.handshake;
	int err = weft_handshake_read(fd, answer, &dial->received);

	if (err)
		return err;
	if (memcmp(&answer->secret, &dial->handshake.secret, sizeof(answer->secret)) != 0 ||
	    answer->kind < WEFT_HS_ACCEPT)
		return -EPROTO;
	return answer->kind == WEFT_HS_REJECT_STALE ? -ESTALE : 0;
}

static bool has_other_target(const struct weft_dial *dial)
{
	for (unsigned i = 0; i < dial->count; i++)
		if (dial->targets[i].state < SENDING)
			return true;
	return false;
}

/*
 * Returns -EMSGSIZE if TCP's own small packets got through and the padded handshake did not.
 * Returns -EBUSY if it is another target's turn, since a silent listener may belong to a suspended
 * peer or to some other program.
 */
static int exchange_handshakes(struct weft_dial *dial, struct target *target, uint64_t now)
{
	size_t size = weft_handshake_size(&dial->handshake) + dial->handshake.padding;
	ssize_t sent = send(target->fd, dial->padded + dial->sent, size - dial->sent, MSG_NOSIGNAL);
	uint64_t due = target->since + dial->timeout / 2;
	int err;

	dial->sent += (size_t)WEFT_MAX(sent, 0);
	err = read_answer(dial, target->fd);
	if (err != -EAGAIN)
		return err;
	if (target->state == SENDING && now >= due) {
		if (weft_socket_acks(target->fd).owed)
			return -EMSGSIZE;
		/*
		 * Only the kernel can now tell a suspended peer from a path that has just failed.
		 */
		weft_socket_keep_alive(target->fd, true);
		target->state = AWAITING_ANSWER;
	}
	if (target->state == AWAITING_ANSWER)
		due = has_other_target(dial) ? target->since + dial->answer_timeout : 0;
	if (due && now >= due)
		return -EBUSY;
	weft_task_wake_at(&target->task, due);
	weft_task_watch(&target->task, target->fd, EPOLLIN | (dial->sent < size ? EPOLLOUT : 0));
	return -EAGAIN;
}

static void fail(struct target *target, int err)
{
	int mss = err == -EMSGSIZE ? segment_size(target) : 0;

	close_target(target);
	target->err = err;
	target->state = FAILED;
	target->dial->next_at = 0;
	if (err == -EBUSY) {
		target->state = UNTRIED;
		target->dial->first = (unsigned)(target - target->dial->targets) + 1;
		target->dial->answer_timeout *= 2;
	}
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(smaller_segments) && target->state == FAILED; i++) {
		if (smaller_segments[i] < mss) {
			target->mss = smaller_segments[i];
			target->state = UNTRIED;
		}
	}
}

/* Take the target as far as it will go. Returns 0 once it has answered. */
static int step(struct weft_dial *dial, struct target *target, uint64_t now)
{
	int err = 0;

	if (target->state == UNTRIED) {
		if (dial->current || now < dial->next_at)
			return -EAGAIN;
		dial->next_at = now + dial->args.stagger;
		err = start_connect(target, now);
	}
	if (!err && target->state == CONNECTING)
		err = await_connection(dial, target, now);
	return err ? err : exchange_handshakes(dial, target, now);
}

static int failure_of(const struct weft_dial *dial)
{
	bool all_refused = true;

	for (const struct target *target = dial->targets; target < dial->targets + dial->count;
	     target++) {
		if (target->err == -EMFILE)
			return -EMFILE;
		all_refused &= is_refusal(target->err) || target->err == -EAFNOSUPPORT;
	}
	if (all_refused)
		return -ECONNREFUSED;
	return is_refusal(dial->targets[0].err) ? -ECONNRESET : -ENOTCONN;
}

/* Returns the result, -EAGAIN to wait, or -EINTR to go round again at once. */
static int step_all(struct weft_dial *dial)
{
	uint64_t now = weft_now();
	bool open = false, untried = false;

	for (unsigned i = 0; i < dial->count; i++) {
		struct target *target = &dial->targets[(dial->first + i) % dial->count];
		int err = target->state == FAILED ? -EAGAIN : step(dial, target, now);

		if (!err)
			return 0;
		if (err != -EAGAIN) {
			fail(target, err);
			return -EINTR;
		}
		open |= target->state != FAILED;
		untried |= target->state == UNTRIED;
	}
	weft_task_wake_at(&dial->task, untried && !dial->current ? dial->next_at : 0);
	return open ? -EAGAIN : failure_of(dial);
}

static void advance(struct weft_dial *dial)
{
	do
		dial->result = step_all(dial);
	while (dial->result == -EINTR);
	if (dial->result == -EAGAIN)
		return;
	weft_task_end(&dial->task);
	for (unsigned i = 0; i < dial->count; i++)
		weft_task_end(&dial->targets[i].task);
	weft_task_kick(dial->done);
}

static void run_dial(struct weft_task *task)
{
	advance(WEFT_CONTAINER_OF(task, struct weft_dial, task));
}

static void run_target(struct weft_task *task)
{
	advance(WEFT_CONTAINER_OF(task, struct target, task)->dial);
}

struct weft_dial *weft_dial_start(const struct weft_dial_args *args,
				  const struct weft_handshake *handshake, struct weft_task *done)
{
	struct weft_dial *dial =
		calloc(1, sizeof(*dial) + args->addrs.count * sizeof(struct target));

	if (!dial)
		return NULL;
	dial->done = done;
	dial->args = *args;
	dial->timeout = (uint64_t)args->device->tcp_rails[0]->config->stall_ms * WEFT_MSEC;
	dial->answer_timeout = 2 * dial->timeout;
	dial->result = -EAGAIN;
	dial->handshake = *handshake;
	dial->count = args->addrs.count;
	for (unsigned i = 0; i < dial->count; i++) {
		struct target *target = &dial->targets[i];

		*target = (struct target){
			.dial = dial, .listen_addr = args->addrs.at[i], .fd = -1, .mss = args->mss
		};
		weft_addr_unpack(&target->addr, target->listen_addr.ip);
		weft_addr_set_port(&target->addr, target->listen_addr.port);
		weft_task_init(&target->task, done->loop, run_target);
	}
	weft_task_init(&dial->task, done->loop, run_dial);
	weft_task_kick(&dial->task);
	return dial;
}

static const char *explain(int err)
{
	switch (-err) {
	case ECONNREFUSED:
		return "refused (the peer has exited, or a firewall rejects the port)";
	case ESTALE:
		return "does not know the handle (it was used before, or its listen was closed)";
	case EPROTO:
	case EPROTONOSUPPORT:
		return "is not the peer (another program holds that port)";
	case ETIMEDOUT:
	case EMSGSIZE:
	case EBUSY:
		return "did not answer (check firewalls, and NCCL_SOCKET_IFNAME on both hosts)";
	case ENETDOWN:
		return "is behind a link that is down (check its cable and switch port)";
	case ENETUNREACH:
	case EHOSTUNREACH:
		return "has no route (set NCCL_SOCKET_IFNAME to an interface both hosts share)";
	default:
		return strerror(-err);
	}
}

static void list_failures(const struct weft_dial *dial, char why[WEFT_WHY_BYTES])
{
	*why = '\0';
	for (unsigned i = 0; i < dial->count; i++) {
		const struct target *target = &dial->targets[i];
		bool like_next = i + 1 < dial->count && target[1].err == target->err;

		weft_text_append(why, WEFT_WHY_BYTES, "%s%s", weft_addr_format(&target->addr).text,
				 like_next ? ", " : " ");
		if (!like_next)
			weft_text_append(why, WEFT_WHY_BYTES, "%s%s%s", explain(target->err),
					 weft_socket_hint(-target->err),
					 i + 1 < dial->count ? "; " : "");
	}
	if (dial->count && weft_addr_is_loopback(&dial->targets[0].addr) &&
	    !weft_addr_is_loopback(&dial->args.device->tcp_rails[0]->subnets[0].addr))
		weft_text_append(why, WEFT_WHY_BYTES,
				 ". The peer listens only on loopback: see `weft info` there");
}

/* Find the rail whose address routing chose. If no permitted rail has it, take the first. */
static struct weft_rail *rail_of(const struct weft_device *device, int fd)
{
	union weft_addr own = { 0 };
	socklen_t len = sizeof(own);

	getsockname(fd, &own.any, &len);
	for (int i = 0; i < device->tcp_rail_count; i++)
		if (weft_rail_subnet_for(device->tcp_rails[i], &own))
			return device->tcp_rails[i];
	return device->tcp_rails[0];
}

int weft_dial_result(struct weft_dial *dial, struct weft_sock *answer, char why[WEFT_WHY_BYTES])
{
	struct target *target = dial->current;
	const struct target *first = dial->targets;

	if (dial->result && dial->result != -EAGAIN)
		list_failures(dial, why);
	if (dial->result)
		return dial->result;
	*why = '\0';
	if (target != first)
		weft_text_append(why, WEFT_WHY_BYTES, "%s %s", weft_addr_format(&first->addr).text,
				 explain(first->err ? first->err : -ETIMEDOUT));
	*answer = dial->answer;
	answer->fd = target->fd;
	answer->peer_addr = target->addr;
	answer->rail = target->rail ? target->rail : rail_of(dial->args.device, target->fd);
	answer->dialled = target->listen_addr;
	answer->mss = target->mss;
	if (target->state == AWAITING_ANSWER)
		weft_socket_keep_alive(target->fd, false);
	target->fd = -1;
	return 0;
}

void weft_dial_end(struct weft_dial **dial)
{
	if (!*dial)
		return;
	weft_task_end(&(*dial)->task);
	for (unsigned i = 0; i < (*dial)->count; i++)
		close_target(&(*dial)->targets[i]);
	free(*dial);
	*dial = NULL;
}
