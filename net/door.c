#include "net/door.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/trace.h"
#include "net/service.h"

/* A peer that is dropped by either limit dials again, so both can be strict. */
#define GREETING_NS (5 * WEFT_SEC)
#define MAX_VISITORS 256
#define ACCEPTS_PER_RUN 32
#define BACKOFF_NS (100 * WEFT_MSEC)

struct door {
	struct weft_task task;
	LIST_ENTRY(door) link;
	struct weft_rail *rail;
	const struct weft_subnet *subnet;
	union weft_addr addr;
	int fd;
	bool warned;
};

/* A caller whose greeting is not yet whole. Only the service thread sees these. */
struct visitor {
	struct weft_task task;
	TAILQ_ENTRY(visitor) link;
	uint64_t deadline;
	size_t len;
	struct weft_caller caller;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards doors and expectations */
static LIST_HEAD(, door) doors;
static void *expectations;
static TAILQ_HEAD(, visitor) visitors = TAILQ_HEAD_INITIALIZER(visitors); /* oldest first */
static int visitor_count;

static int compare_expected(const void *left, const void *right)
{
	const struct weft_expected *a = left, *b = right;

	return memcmp(&a->secret, &b->secret, sizeof(a->secret));
}

int weft_door_expect(struct weft_expected *expected)
{
	bool added;

	pthread_mutex_lock(&lock);
	added = tsearch(expected, &expectations, compare_expected) != NULL;
	pthread_mutex_unlock(&lock);
	return added ? 0 : weft_fail(ENOMEM, "cannot record a listen");
}

void weft_door_forget(struct weft_expected *expected)
{
	pthread_mutex_lock(&lock);
	tdelete(expected, &expectations, compare_expected);
	pthread_mutex_unlock(&lock);
}

static bool hand_over(const struct weft_caller *caller)
{
	const struct weft_expected key = { .secret = caller->greeting.secret };
	struct weft_expected **found;
	bool taken;

	pthread_mutex_lock(&lock);
	found = tfind(&key, &expectations, compare_expected);
	taken = found && (*found)->greet(*found, caller);
	pthread_mutex_unlock(&lock);
	return taken;
}

static void free_visitor(struct visitor *visitor)
{
	weft_task_end(&visitor->task);
	TAILQ_REMOVE(&visitors, visitor, link);
	visitor_count--;
	free(visitor);
}

static void drop_stranger(struct visitor *visitor, enum weft_stranger kind)
{
	static const char *const habits[] = {
		[WEFT_STRANGER_SILENT] = "said too little",
		[WEFT_STRANGER_CLOSED] = "hung up",
		[WEFT_STRANGER_FOREIGN] = "spoke another protocol",
		[WEFT_STRANGER_STALE] = "held an old handle",
	};
	uint64_t count = weft_trace_count_stranger(kind);
	int fd = visitor->caller.fd;

	/* Powers of two, so that a port scanner cannot flood the log. */
	if (!(count & (count - 1)))
		weft_info(WEFT_LOG_NET, "dropped a stranger at %s, who %s (%llu such so far)",
			  weft_addr_format(&visitor->caller.from).text, habits[kind],
			  (unsigned long long)count);
	free_visitor(visitor);
	weft_socket_close(fd);
}

static void hear_visitor(struct weft_task *task)
{
	struct visitor *visitor = WEFT_CONTAINER_OF(task, struct visitor, task);
	struct weft_caller *caller = &visitor->caller;
	int err = weft_handshake_read(caller->fd, &caller->greeting, &visitor->len);
	struct weft_handshake refusal;

	if (err == -EAGAIN && weft_now() < visitor->deadline) {
		weft_task_wake_at(task, visitor->deadline);
		weft_task_watch(task, caller->fd, EPOLLIN);
		return;
	}
	weft_task_watch(task, -1, 0);
	if (err == -EAGAIN) {
		drop_stranger(visitor, WEFT_STRANGER_SILENT);
	} else if (err == -EPROTO || err == -EPROTONOSUPPORT) {
		drop_stranger(visitor, WEFT_STRANGER_FOREIGN);
	} else if (err) {
		drop_stranger(visitor, WEFT_STRANGER_CLOSED);
	} else if (hand_over(caller)) {
		free_visitor(visitor);
	} else {
		weft_handshake_init(&refusal, WEFT_HS_REJECT_STALE, &caller->greeting.secret, NULL);
		weft_handshake_send(caller->fd, &refusal);
		drop_stranger(visitor, WEFT_STRANGER_STALE);
	}
}

static int admit(struct door *door)
{
	struct visitor *visitor = calloc(1, sizeof(*visitor));
	int fd;

	if (!visitor)
		return -ENOMEM;
	fd = weft_socket_accept(door->fd, &visitor->caller.from);
	if (fd < 0) {
		free(visitor);
		return fd;
	}
	if (visitor_count == MAX_VISITORS)
		drop_stranger(TAILQ_FIRST(&visitors), WEFT_STRANGER_SILENT);
	visitor->caller.fd = fd;
	visitor->caller.rail = door->rail;
	visitor->deadline = weft_now() + GREETING_NS;
	weft_task_init(&visitor->task, door->task.loop, hear_visitor);
	TAILQ_INSERT_TAIL(&visitors, visitor, link);
	visitor_count++;
	weft_task_kick(&visitor->task);
	return 0;
}

static void answer_door(struct weft_task *task)
{
	struct door *door = WEFT_CONTAINER_OF(task, struct door, task);
	int err = 0;

	for (int i = 0; i < ACCEPTS_PER_RUN && !err; i++)
		err = admit(door);
	if (err != -EMFILE && err != -ENFILE && err != -ENOMEM && err != -ENOBUFS) {
		weft_task_watch(task, door->fd, EPOLLIN);
		return;
	}
	/* The caller stays in the kernel's queue, and would wake us without end. */
	weft_task_watch(task, -1, 0);
	weft_task_wake_at(task, weft_now() + BACKOFF_NS);
	if (!door->warned)
		weft_log(WEFT_WARN, WEFT_LOG_ALL, -err,
			 "cannot accept on %s, and will keep trying%s",
			 weft_addr_format(&door->addr).text, weft_socket_hint(-err));
	door->warned = true;
}

static int open_door(struct weft_rail *rail, const struct weft_subnet *subnet,
		     struct weft_loop *service, struct door **out)
{
	union weft_addr addr = subnet->addr;
	int fd = weft_socket_listen(&addr, rail->config);
	struct door *door = fd < 0 ? NULL : malloc(sizeof(*door));

	if (!door) {
		weft_socket_close(fd);
		return fd < 0 ? fd : -ENOMEM;
	}
	*door = (struct door){ .rail = rail, .subnet = subnet, .addr = addr, .fd = fd };
	LIST_INSERT_HEAD(&doors, door, link);
	weft_info(WEFT_LOG_NET, "listening on %s", weft_addr_format(&door->addr).text);
	weft_task_init(&door->task, service, answer_door);
	weft_task_kick(&door->task);
	*out = door;
	return 0;
}

static struct door *find_door(const struct weft_subnet *subnet)
{
	struct door *door;

	LIST_FOREACH(door, &doors, link)
		if (door->subnet == subnet)
			break;
	return door;
}

static int add_door(const struct weft_device *device, int net, int address,
		    struct weft_loop *service, struct weft_listen_addrs *list)
{
	struct weft_rail *rail = device->tcp_rails[net];
	struct weft_listen_addr *entry = &list->at[list->count];
	struct door *door = find_door(&rail->subnets[address]);
	int err = door ? 0 : open_door(rail, &rail->subnets[address], service, &door);

	if (!door)
		return err;
	*entry = (struct weft_listen_addr){ .port = weft_addr_port(&door->addr),
					    .net = (uint8_t)net,
					    .own = net < device->own_tcp_rails };
	weft_addr_pack(&door->addr, entry->ip);
	list->count++;
	return 0;
}

/*
 * Every interface's best address comes before any second one, since a handle holds only a few. One
 * may be unusable, like an IPv6 one that is still tentative, but a limit that was hit is reported.
 */
int weft_door_list(const struct weft_device *device, struct weft_listen_addrs *list)
{
	struct weft_loop *service = weft_service();
	int err = -EADDRNOTAVAIL;

	if (!service)
		return -ENOMEM;
	list->count = 0;
	pthread_mutex_lock(&lock);
	for (int i = 0; i < WEFT_RAIL_SUBNETS * device->tcp_rail_count; i++) {
		int net = i % device->tcp_rail_count, address = i / device->tcp_rail_count;

		if (address < device->tcp_rails[net]->subnet_count &&
		    list->count < WEFT_MAX_LISTEN_ADDRS)
			err = add_door(device, net, address, service, list);
		if (!list->count && *weft_socket_hint(-err))
			break;
	}
	pthread_mutex_unlock(&lock);
	return list->count ? 0
			   : weft_socket_cannot_listen(device->tcp_rails[0]->name,
						       device->tcp_rails[0]->config, err);
}
