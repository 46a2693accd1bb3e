/* Fakes of the clock, the service loop, the listener and the dialler. */
#include <stdlib.h>

#include "base/ordered.h"
#include "base/socket.h"
#include "base/text.h"
#include "gdr/gdr.h"
#include "net/cm/cm.h"
#include "net/cm/events.h"
#include "net/cm/handshake.h"
#include "net/dev/device.h"
#include "net/sock/dial.h"
#include "net/sock/local.h"
#include "net/sock/remote.h"
#include "net/sock/thread.h"
#include "tests/schedules/world.h"

#define MAX_OBJECTS 512

struct weft_dial {
	struct weft_task *done; /* NULL once it is ended. Its handshake may still arrive. */
	struct link *near, *far;
	bool detour;
	struct weft_handshake handshake, answer;
	enum {
		CONNECTING,
		REQUESTING,
		ANSWERING,
		FINISHED
	} state;
	int fd, result;
	uint64_t deadline;
};

static struct weft_task *tasks[MAX_OBJECTS];
static struct weft_acceptor *acceptors[MAX_OBJECTS];
static struct weft_dial *dials[MAX_OBJECTS];
static size_t task_count, acceptor_count, dial_count;
static struct weft_dial *being_accepted;
static struct weft_loop rma_loop;
static void (*run_rma_task)(struct weft_task *task);
static void (*listen_on_demand)(const struct weft_secret *secret);

/* NOLINTBEGIN(clang-diagnostic-reserved-identifier): the linker's names for what it redirects */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_usleep(unsigned us);
int __wrap_sched_yield(void);
ssize_t __wrap_getrandom(void *bytes, size_t len, unsigned flags);
int __wrap_weft_handshake_send(int fd, struct weft_handshake *handshake);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	(void)clock;
	*time = (struct timespec){ (time_t)(world.now / WEFT_SEC), (long)(world.now % WEFT_SEC) };
	return 0;
}

/*
 * The world goes on while a call sleeps. After a failed schedule only the clock does, since the
 * exit waits for its connections until the retry deadline.
 */
int __wrap_usleep(unsigned us)
{
	uint64_t until = world.now + us * WEFT_USEC;
	int host = world.host;

	while (world.running && world.now < until)
		world_step();
	world.now = WEFT_MAX(world.now, until);
	world.host = host;
	return 0;
}

int __wrap_sched_yield(void)
{
	return 0;
}

ssize_t __wrap_getrandom(void *bytes, size_t len, unsigned flags)
{
	(void)flags;
	pattern_fill(bytes, len, random_next(&world.random));
	return (ssize_t)len;
}

int __wrap_weft_handshake_send(int fd, struct weft_handshake *handshake)
{
	CHECK(fd == being_accepted->fd + 1);
	being_accepted->answer = *handshake;
	return 0;
}
/* NOLINTEND(clang-diagnostic-reserved-identifier) */

const struct weft_device *weft_device_get(enum weft_view view, int index)
{
	(void)view;
	return &world.hosts[index].device;
}

struct weft_loop *weft_service_loop(void)
{
	return &world.hosts[world.host];
}

/* Each task of the one-sided thread runs on the host that has made it. */
int weft_loop_start(const char *name, uint64_t spin_ns, struct weft_loop **out)
{
	CHECK(name && !spin_ns);
	*out = &rma_loop;
	return 0;
}

const struct weft_device *weft_device_for_tcp(void)
{
	world_fail("a group has left its device", __FILE__, __LINE__);
}

bool weft_gdr_has_runtime(void)
{
	return false;
}

void weft_events_follow(struct weft_loop *loop, const struct weft_device *device)
{
	CHECK(device == &loop->device);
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
	return world.has_stager ? (struct weft_stager *)pointer : NULL;
}

static struct job {
	struct weft_pool_job *job;
	bool is_stagers;
} jobs[1024];
static size_t job_count;

int weft_pool_run(struct weft_pool *pool, struct weft_pool_job *job)
{
	CHECK(job_count < WEFT_ARRAY_SIZE(jobs));
	jobs[job_count++] = (struct job){ job, !pool };
	return 0;
}

/* Jobs run in any order, but for a stager's, which has one thread. */
bool step_jobs(void)
{
	size_t at = job_count ? draw(job_count) : 0;
	struct weft_pool_job *job;

	if (!job_count || world.now < world.jobs_held_until)
		return false;
	if (jobs[at].is_stagers)
		for (at = 0; !jobs[at].is_stagers;)
			at++;
	job = jobs[at].job;
	memmove(&jobs[at], &jobs[at + 1], (--job_count - at) * sizeof(*jobs));
	job->run(job);
	return true;
}

int weft_gdr_run(struct weft_stager *stager, struct weft_pool_job *job)
{
	CHECK(stager);
	return weft_pool_run(NULL, job);
}

void weft_gdr_isolate(struct weft_stager *stager, const void *gpu)
{
	CHECK(stager && gpu);
}

/* All ports are on the GPU's switch, so none needs a trial. */
int weft_pci_distance(const char *a, const char *b)
{
	return a != b;
}

void *weft_gdr_trial_page(struct weft_stager *stager)
{
	CHECK(!stager);
	return NULL;
}

int weft_gdr_read(struct weft_stager *stager, void *host, const void *gpu, size_t len)
{
	CHECK(stager);
	memcpy(host, gpu, len);
	return world.copies_fail ? -EFAULT : 0;
}

int weft_gdr_write(struct weft_stager *stager, void *gpu, const void *host, size_t len)
{
	CHECK(stager);
	weft_ordered_copy(gpu, host, len);
	return world.copies_fail ? -EFAULT : 0;
}

void weft_task_init(struct weft_task *task, struct weft_loop *loop,
		    void (*run)(struct weft_task *task))
{
	*task = (struct weft_task){ .run = run, .loop = loop };
	if (loop == &rma_loop) {
		task->loop = weft_service_loop();
		run_rma_task = run;
	}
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
		CHECK(at < MAX_OBJECTS);
		tasks[at] = task;
		if (at == task_count)
			task_count++;
	} else if (at < task_count) {
		tasks[at] = tasks[--task_count];
	}
}

bool weft_loop_is_locked(struct weft_loop *loop)
{
	(void)loop;
	return false;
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
	for (size_t i = 0, first = draw(MAX_OBJECTS); i < task_count; i++) {
		struct weft_task *task = tasks[(first + i) % task_count];
		bool due = task->due && task->due <= world.now;

		if (world.now < task->loop->stopped_until ||
		    (task->run == run_rma_task && world.now < world.rma_thread_held_until) ||
		    !(task->ready || due ||
		      (task->events && socket_is_ready(task->fd, task->events))))
			continue;
		world.host = (int)(task->loop - world.hosts);
		task->ready = false;
		weft_task_wake_at(task, due ? 0 : task->due);
		task->run(task);
		return !due;
	}
	return false;
}

int weft_listener_open(void)
{
	return 0;
}

void weft_local_list(const struct weft_device *device, struct weft_listen_addrs *list)
{
	const struct weft_loop *host = WEFT_CONTAINER_OF(device, struct weft_loop, device);

	*list = (struct weft_listen_addrs){ .port = 1, .count = INTERFACES };
	for (int i = 0; i < INTERFACES; i++) {
		list->at[i].tcp_rail = i < device->tcp_rail_count ? (uint8_t)i : WEFT_NOT_OWN;
		weft_addr_pack(&host->tcp_rails[i].rail.addr, list->at[i].ip);
	}
}

bool weft_local_has(const union weft_addr *addr)
{
	return addr->any.sa_family == AF_INET;
}

/* An address is 10.0.INTERFACE.HOST, with the hosts counted from 1. */
static int interface_of(const union weft_addr *addr)
{
	return (int)(ntohl(addr->v4.sin_addr.s_addr) >> 8 & 0xff);
}

bool weft_local_is_on_link(const struct weft_rail *rail, const union weft_addr *addr)
{
	return interface_of(&rail->addr) == interface_of(addr);
}

void weft_remote_vouch(uint64_t process)
{
	CHECK(!process);
}

int weft_listener_check(void)
{
	return 0;
}

int weft_listener_add(struct weft_acceptor *acceptor)
{
	CHECK(acceptor_count < MAX_OBJECTS);
	acceptors[acceptor_count++] = acceptor;
	return 0;
}

void weft_listener_on_demand(void (*listen)(const struct weft_secret *secret))
{
	listen_on_demand = listen;
}

void weft_listener_remove(struct weft_acceptor *acceptor)
{
	for (size_t i = 0; i < acceptor_count; i++)
		if (acceptors[i] == acceptor)
			acceptors[i] = acceptors[--acceptor_count];
}

uint32_t weft_epoch_next(void)
{
	static uint32_t epoch = UINT32_MAX - 1000;

	epoch++;
	if (!epoch)
		epoch++;
	return epoch;
}

/* List the interfaces that a dial may use, in its order. Returns their number. */
static int list_interfaces(const struct weft_path_query *paths, int indices[INTERFACES + 1])
{
	int count = 0;

	if (paths->first.peer.any.sa_family)
		indices[count++] = interface_of(&paths->first.peer);
	for (int i = 0; paths->scope != WEFT_ONE_PATH && i < paths->addrs.count; i++) {
		int tcp_rail = paths->addrs.at[i].tcp_rail;

		if (paths->scope == WEFT_ALL_PATHS ||
		    (tcp_rail != WEFT_NOT_OWN &&
		     (paths->peer_tcp_rail == WEFT_ANY_RAIL || paths->peer_tcp_rail == tcp_rail)))
			indices[count++] = paths->addrs.at[i].ip[14];
	}
	return count;
}

struct weft_dial *weft_dial_start(const struct weft_dial_args *args,
				  const struct weft_handshake *handshake, struct weft_task *done)
{
	struct weft_loop *near = done->loop,
			 *far = &world.hosts[args->paths.addrs.at[0].ip[15] - 1];
	struct weft_dial *dial = malloc(sizeof(*dial));
	int indices[INTERFACES + 1], count = list_interfaces(&args->paths, indices);

	CHECK(dial && dial_count < MAX_OBJECTS && count);
	dial->handshake = *handshake;
	dial->done = done;
	dial->state = CONNECTING;
	dial->fd = -1;
	dial->deadline = world.now + (uint64_t)world.config.stall_ms * WEFT_MSEC;
	for (int i = count; i--;) {
		int index = indices[i];

		if (i + 1 < count && !(passes(&near->tcp_rails[index], &far->tcp_rails[index]) &&
				       passes(&far->tcp_rails[index], &near->tcp_rails[index])))
			continue;
		dial->detour = index >= far->device.tcp_rail_count;
		dial->near = &near->tcp_rails[index];
		dial->far = &far->tcp_rails[index];
	}
	if (handshake->kind == WEFT_HS_CONNECT || handshake->kind == WEFT_HS_JOIN)
		dial->handshake.epoch = weft_epoch_next();
	dials[dial_count++] = dial;
	return dial;
}

static void finish(struct weft_dial *dial, int result)
{
	/* If the handshake never arrived, nobody else will close the far end's socket. */
	if (dial->state == REQUESTING)
		weft_socket_close(dial->fd + 1);
	dial->state = FINISHED;
	dial->result = result;
	if (dial->done)
		weft_task_kick(dial->done);
}

/* A lane that a handshake brings up must show in the trace at once. */
static bool offer_socket(struct weft_acceptor *acceptor, const struct weft_sock *sock)
{
	bool taken = acceptor->accept(acceptor, sock);

	if (acceptor->accept == weft_cm_accept) {
		const struct weft_conn *conn =
			WEFT_CONTAINER_OF(acceptor, struct weft_cm, acceptor)->conn;
		unsigned lane = sock->handshake.lane;

		CHECK(!taken ||
		      conn->trace->lanes[lane].up ==
			      (weft_lane_is_up(&conn->lanes[lane]) && !conn->lanes[lane].suspect));
	}
	return taken;
}

static struct weft_acceptor *find_acceptor(const struct weft_sock *sock)
{
	for (size_t i = 0; i < acceptor_count; i++)
		if (!memcmp(&acceptors[i]->secret, &sock->handshake.secret,
			    sizeof(struct weft_secret)))
			return acceptors[i];
	return NULL;
}

static void deliver_request(struct weft_dial *dial)
{
	struct weft_sock sock = { .fd = dial->fd + 1,
				  .own_addr = dial->far->rail.addr,
				  .peer_addr = dial->near->rail.addr,
				  .rail = &dial->far->rail,
				  .handshake = dial->handshake };
	struct weft_acceptor *acceptor;

	being_accepted = dial;
	dial->state = ANSWERING;
	dial->answer.kind = WEFT_HS_REJECT_STALE;
	world.seen[LATE_CONNECT] += !dial->done && dial->handshake.kind == WEFT_HS_CONNECT;
	world.host = dial->far->host;
	if (!find_acceptor(&sock) && listen_on_demand && sock.handshake.kind == WEFT_HS_CONNECT)
		listen_on_demand(&sock.handshake.secret);
	acceptor = find_acceptor(&sock);
	if (!acceptor || !offer_socket(acceptor, &sock))
		weft_socket_close(sock.fd);
}

static bool step_dial(struct weft_dial *dial)
{
	bool out = passes(dial->near, dial->far), back = passes(dial->far, dial->near);

	if (dial->state == FINISHED)
		return false;
	if (dial->state != CONNECTING && socket_is_reset(dial->fd)) {
		finish(dial, -ENOTCONN);
		return true;
	}
	if (dial->state == CONNECTING && out && back) {
		dial->fd = socket_pair(dial->near, dial->far);
		dial->state = REQUESTING;
	} else if (dial->state == REQUESTING && out) {
		/* An abandoned dial comes late, as long as anybody could be misled by it. */
		if (world.now < world.hosts[dial->far->host].stopped_until ||
		    (!dial->done && acceptor_count && draw(64)))
			return false;
		deliver_request(dial);
	} else if (dial->state == ANSWERING && back) {
		finish(dial, dial->answer.kind == WEFT_HS_REJECT_STALE ? -ESTALE : 0);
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

	if (!dial || dial->done || dial->state != FINISHED)
		return dial && step_dial(dial);
	weft_socket_close(dial->fd);
	dials[at] = dials[--dial_count];
	free(dial);
	return true;
}

/* The dialler times out, while its handshake is only held up. */
void break_a_dial(void)
{
	struct weft_dial *dial = dial_count ? dials[draw(dial_count)] : NULL, *late;

	if (!dial || !dial->done || dial->state == FINISHED || dial_count == MAX_OBJECTS)
		return;
	late = dials[dial_count++] = malloc(sizeof(*late));
	CHECK(late);
	*late = *dial;
	late->done = NULL;
	dial->state = CONNECTING;
	dial->fd = -1;
	finish(dial, -ENOTCONN);
}

int weft_dial_result(struct weft_dial *dial, struct weft_sock *answer, char why[WEFT_WHY_BYTES])
{
	if (dial->state != FINISHED)
		return -EAGAIN;
	weft_text_copy(why, WEFT_WHY_BYTES, "no answer");
	if (dial->result)
		return dial->result;
	world.seen[REJECTED_AS_CLOSED] +=
		dial->answer.kind == WEFT_HS_REJECT_CLOSED && !dial->near->host;
	*answer = (struct weft_sock){ .fd = dial->fd,
				      .own_addr = dial->near->rail.addr,
				      .peer_addr = dial->far->rail.addr,
				      .rail = &dial->near->rail,
				      .path.peer = dial->far->rail.addr,
				      .detour = dial->detour,
				      .handshake = dial->answer };
	dial->fd = -1;
	return 0;
}

void weft_dial_end(struct weft_dial **dial)
{
	if (*dial)
		(*dial)->done = NULL;
	*dial = NULL;
}

bool kernel_is_idle(void)
{
	return !job_count && !task_count && !acceptor_count && !dial_count;
}
