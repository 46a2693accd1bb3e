#include "net/sock/slow_path.h"

#include "base/clock.h"
#include "base/fork.h"
#include "net/dev/device.h"
#include "net/sock/paths.h"

#define WATCH_STALL_TIMES 32

static struct watch {
	struct weft_task task;
	struct weft_path path;
	int fd;
	uint64_t since; /* It is 0 while the entry is free. */
} watches[32];

WEFT_IN_FORKED_CHILD(forget_watches)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(watches); i++)
		watches[i].since = 0;
}

/* A kernel that has repeated its SYN has a round trip only if the peer echoes timestamps. */
static void run_watch(struct weft_task *task)
{
	struct watch *watch = WEFT_CONTAINER_OF(task, struct watch, task);
	uint64_t now = weft_now(), due = watch->since + WATCH_STALL_TIMES * weft_net_stall_ns();
	int err = send(watch->fd, "", 0, MSG_NOSIGNAL) ? errno : 0;

	if (err == EAGAIN && now < due) {
		weft_task_wake_at(task, due);
		weft_task_watch(task, watch->fd, EPOLLOUT);
		return;
	}
	if (!err) {
		uint64_t rtt = weft_socket_acks(watch->fd).rtt_ns;

		weft_path_remember_rtt(&watch->path, rtt ? rtt : now - watch->since);
	}
	weft_task_end(task);
	weft_socket_close(watch->fd);
	watch->since = 0;
}

void weft_slow_path_watch(struct weft_loop *service, const struct weft_path *path, int fd,
			  uint64_t since)
{
	struct watch *free_entry = NULL;

	for (struct watch *watch = watches; watch < watches + WEFT_ARRAY_SIZE(watches); watch++) {
		if (!watch->since) {
			free_entry = watch;
		} else if (weft_addr_same_ip(&watch->path.peer, &path->peer) &&
			   watch->path.ifindex == path->ifindex) {
			free_entry = NULL;
			break;
		}
	}
	if (!free_entry) {
		weft_socket_close(fd);
		return;
	}
	*free_entry = (struct watch){ .path = *path, .fd = fd, .since = since };
	weft_task_init(&free_entry->task, service, run_watch);
	weft_task_kick(&free_entry->task);
}
