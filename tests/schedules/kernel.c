/* What stands in for the clock, the service loop, the doors and dialling. */
#include <stdlib.h>

#include "base/ordered.h"
#include "base/socket.h"
#include "base/text.h"
#include "gdr/gdr.h"
#include "net/conn.h"
#include "net/service.h"
#include "tests/schedules/world.h"

#define MOST 64

struct weft_dial {
	struct weft_task *notify; /* NULL once it is given up; its greeting may still arrive */
	struct link *near, *far;
	struct weft_listen_addr door;
	struct weft_handshake greeting, answer;
	enum {
		CALLING,
		GREETING,
		ANSWERING,
		FINISHED
	} state;
	int fd, result;
	uint64_t deadline;
};

static struct weft_task *tasks[MOST];
static struct weft_expected *expecteds[MOST];
static struct weft_dial *dials[MOST];
static size_t task_count, expected_count, dial_count;
static struct weft_dial *greeted;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names for what it redirects */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
ssize_t __wrap_getrandom(void *bytes, size_t len, unsigned flags);
int __wrap_weft_handshake_send(int fd, const struct weft_handshake *greeting);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	(void)clock;
	*time = (struct timespec){ (time_t)(world.now / WEFT_SEC), (long)(world.now % WEFT_SEC) };
	return 0;
}

ssize_t __wrap_getrandom(void *bytes, size_t len, unsigned flags)
{
	(void)flags;
	pattern_fill(bytes, len, random_next(&world.random));
	return (ssize_t)len;
}

int __wrap_weft_handshake_send(int fd, const struct weft_handshake *greeting)
{
	CHECK(fd == greeted->fd + 1);
	greeted->answer = *greeting;
	return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

const struct weft_device *weft_device_get(enum weft_view view, int index)
{
	(void)view;
	return &world.hosts[index].device;
}

struct weft_loop *weft_service(void)
{
	return &world.hosts[world.host];
}

void weft_service_follow(struct weft_loop *service, const struct weft_device *device)
{
	CHECK(device == &service->device);
}

const char *weft_socket_hint(int err)
{
	return err ? "" : NULL;
}

/* These ports take GPU pointers as they are, and their GPU is not AMD's. */
int weft_gdr_export_from(struct weft_stager *stager, void *base, size_t len,
			 struct weft_dmabuf *out, char *why, size_t size)
{
	CHECK(!stager && !base && !len && !out);
	weft_text_copy(why, size, "there is no exporter");
	return -EOPNOTSUPP;
}

bool weft_gdr_is_amd(const struct weft_stager *stager)
{
	(void)stager;
	return false;
}

void *weft_gdr_amd_scratch(struct weft_stager *stager)
{
	(void)stager;
	return NULL;
}

struct weft_stager *weft_gdr_stager(const void *pointer)
{
	return world.seed % 2 ? (struct weft_stager *)pointer : NULL;
}

int weft_gdr_read(struct weft_stager *stager, void *host, const void *gpu, size_t len)
{
	CHECK(stager);
	memcpy(host, gpu, len);
	return 0;
}

int weft_gdr_write(struct weft_stager *stager, void *gpu, const void *host, size_t len)
{
	CHECK(stager);
	weft_ordered_copy(gpu, host, len);
	return 0;
}

void weft_task_init(struct weft_task *task, struct weft_loop *loop,
		    void (*run)(struct weft_task *task))
{
	*task = (struct weft_task){ .run = run, .loop = loop };
}

static size_t find_task(const struct weft_task *task)
{
	size_t at = 0;

	while (at < task_count && tasks[at] != task)
		at++;
	return at;
}

/* Only tasks that wait for something are listed. */
static void relist(struct weft_task *task)
{
	size_t at = find_task(task);

	if (task->ready || task->due || task->events) {
		CHECK(at < MOST);
		tasks[at] = task;
		task_count += at == task_count;
	} else if (at < task_count) {
		tasks[at] = tasks[--task_count];
	}
}

void weft_task_kick(struct weft_task *task)
{
	task->ready = true;
	relist(task);
}

void weft_task_watch(struct weft_task *task, int fd, uint32_t events)
{
	task->fd = fd;
	task->events = events;
	relist(task);
}

void weft_task_wake_at(struct weft_task *task, uint64_t due)
{
	task->due = due;
	relist(task);
}

void weft_task_end(struct weft_task *task)
{
	task->ready = false;
	task->due = task->events = 0;
	relist(task);
}

bool step_tasks(void)
{
	for (size_t i = 0, first = draw(MOST); i < task_count; i++) {
		struct weft_task *task = tasks[(first + i) % task_count];
		bool due = task->due && task->due <= world.now;

		if (world.now < task->loop->stopped_until ||
		    !(task->ready || due ||
		      (task->events && socket_is_ready(task->fd, task->events))))
			continue;
		task->ready = false;
		weft_task_wake_at(task, due ? 0 : task->due);
		task->run(task);
		return !due;
	}
	return false;
}

int weft_door_list(const struct weft_device *device, struct weft_listen_addrs *list)
{
	for (list->count = 0; list->count < (uint32_t)device->tcp_rail_count; list->count++) {
		const struct link *link = (const struct link *)device->tcp_rails[list->count];
		struct weft_listen_addr *door = &list->at[list->count];

		*door = (struct weft_listen_addr){ .port = 1,
						   .net = (uint8_t)link->index,
						   .own = link->index < device->own_tcp_rails };
		weft_addr_pack(&link->rail.subnets[0].addr, door->ip);
	}
	return 0;
}

int weft_door_expect(struct weft_expected *expected)
{
	CHECK(expected_count < MOST);
	expecteds[expected_count++] = expected;
	return 0;
}

void weft_door_forget(struct weft_expected *expected)
{
	for (size_t i = 0; i < expected_count; i++)
		if (expecteds[i] == expected)
			expecteds[i] = expecteds[--expected_count];
}

uint32_t weft_epoch_next(void)
{
	static uint32_t epoch = UINT32_MAX - 1000;

	return ++epoch ? epoch : ++epoch;
}

struct weft_dial *weft_dial_start(const struct weft_route *route,
				  const struct weft_handshake *greeting, struct weft_task *notify)
{
	struct weft_loop *near = notify->loop, *far = &world.hosts[near == world.hosts];
	struct weft_dial *dial = malloc(sizeof(*dial));

	CHECK(dial && dial_count < MOST && route->doors.count);
	dial->greeting = *greeting;
	dial->notify = notify;
	dial->state = CALLING;
	dial->fd = -1;
	dial->deadline = world.now + (uint64_t)world.config.stall_ms * WEFT_MSEC;
	for (uint32_t i = route->doors.count; i--;) {
		int net = route->doors.at[i].ip[14];

		if (i + 1 < route->doors.count &&
		    !(passes(&near->tcp_rails[net], &far->tcp_rails[net]) &&
		      passes(&far->tcp_rails[net], &near->tcp_rails[net])))
			continue;
		dial->door = route->doors.at[i];
		dial->near = &near->tcp_rails[net];
		dial->far = &far->tcp_rails[net];
	}
	if (greeting->kind == WEFT_HS_CONNECT || greeting->kind == WEFT_HS_JOIN)
		dial->greeting.epoch = weft_epoch_next();
	dials[dial_count++] = dial;
	return dial;
}

static void finish(struct weft_dial *dial, int result)
{
	/* A greeting that never arrived leaves the far end to nobody. */
	if (dial->state == GREETING)
		weft_socket_close(dial->fd + 1);
	dial->state = FINISHED;
	dial->result = result;
	if (dial->notify)
		weft_task_kick(dial->notify);
}

static void greet(struct weft_dial *dial)
{
	struct weft_caller caller = { .fd = dial->fd + 1,
				      .from = dial->near->rail.subnets[0].addr,
				      .rail = &dial->far->rail,
				      .greeting = dial->greeting };
	bool taken = false;

	greeted = dial;
	dial->state = ANSWERING;
	dial->answer.kind = WEFT_HS_REJECT_STALE;
	world.seen[LATE_HELLO] += !dial->notify && dial->greeting.kind == WEFT_HS_CONNECT;
	for (size_t i = 0; i < expected_count && !taken; i++)
		taken = !memcmp(&expecteds[i]->secret, &caller.greeting.secret,
				sizeof(struct weft_secret)) &&
			expecteds[i]->greet(expecteds[i], &caller);
	if (!taken)
		weft_socket_close(caller.fd);
}

static bool step_dial(struct weft_dial *dial)
{
	bool out = passes(dial->near, dial->far), back = passes(dial->far, dial->near);

	if (dial->state == FINISHED)
		return false;
	if (dial->state != CALLING && socket_is_reset(dial->fd)) {
		finish(dial, -ENOTCONN);
		return true;
	}
	if (dial->state == CALLING && out && back) {
		dial->fd = socket_pair(dial->near, dial->far);
		dial->state = GREETING;
	} else if (dial->state == GREETING && out) {
		if (world.now < world.hosts[dial->far->host].stopped_until ||
		    (!dial->notify && draw(64)))
			return false;
		greet(dial);
	} else if (dial->state == ANSWERING && back) {
		finish(dial, dial->answer.kind == WEFT_HS_REJECT_STALE ? -ECONNREFUSED : 0);
	} else if (world.now >= dial->deadline) {
		finish(dial, -ENOTCONN);
	} else {
		return false;
	}
	return true;
}

bool step_dials(void)
{
	size_t at = dial_count ? draw(dial_count) : 0;
	struct weft_dial *dial = dial_count ? dials[at] : NULL;

	if (!dial || dial->notify || dial->state != FINISHED)
		return dial && step_dial(dial);
	weft_socket_close(dial->fd);
	dials[at] = dials[--dial_count];
	free(dial);
	return true;
}

/* The dialler times out, while its greeting is only held up. */
void break_a_dial(void)
{
	struct weft_dial *dial = dial_count ? dials[draw(dial_count)] : NULL, *late;

	if (!dial || !dial->notify || dial->state == FINISHED || dial_count == MOST)
		return;
	late = dials[dial_count++] = malloc(sizeof(*late));
	CHECK(late);
	*late = *dial;
	late->notify = NULL;
	dial->state = CALLING;
	dial->fd = -1;
	finish(dial, -ENOTCONN);
}

int weft_dial_result(struct weft_dial *dial, struct weft_caller *answer, char why[WEFT_WHY_BYTES])
{
	if (dial->state != FINISHED)
		return -EAGAIN;
	weft_text_copy(why, WEFT_WHY_BYTES, "no answer");
	if (dial->result)
		return dial->result;
	world.seen[TOLD_CLOSED] += dial->answer.kind == WEFT_HS_REJECT_CLOSED && !dial->near->host;
	*answer = (struct weft_caller){ .fd = dial->fd,
					.from = dial->far->rail.subnets[0].addr,
					.rail = &dial->near->rail,
					.door = dial->door,
					.greeting = dial->answer };
	dial->fd = -1;
	return 0;
}

void weft_dial_end(struct weft_dial **dial)
{
	if (*dial)
		(*dial)->notify = NULL;
	*dial = NULL;
}

bool kernel_is_idle(void)
{
	return !task_count && !expected_count && !dial_count;
}
