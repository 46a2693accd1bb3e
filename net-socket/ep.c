/* The operations of a TCP endpoint, which runs on its caller's thread or on a copy thread. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/socket.h"
#include "net-socket/tcp.h"

/* A control lane is deep, because its small fragments are acknowledged in batches. */
#define CTRL_LANE_DEPTH 1024
/* A worker lane is given little in advance, so a thread that falls behind holds up little. */
#define WORKER_LANE_DEPTH 4
/* A fragment stays in the cache between its checksum and its copy. */
#define MAX_FRAG (512 * WEFT_KIB)
/* Shorter ones keep the copy threads more evenly loaded. */
#define MAX_THREADED_FRAG (384 * WEFT_KIB)
/* Copying this much takes longer than sending a frame and its acknowledgement. */
#define MIN_FRAG (32 * WEFT_KIB)
/* Small fragments wait for those that follow until they add up to this. */
#define BATCH_BYTES (32 * WEFT_KIB)
#define READS_PER_STEP 2
#define IDLE_POLL_NS (20 * WEFT_USEC)

static struct weft_tcp_ep *tcp_ep_of(struct weft_ep *base)
{
	return WEFT_CONTAINER_OF(base, struct weft_tcp_ep, base);
}

static int progress(struct weft_tcp_ep *ep)
{
	int more = 1;

	if (weft_tcp_has_backlog(ep))
		weft_tcp_write(ep);
	for (int i = 0; i < READS_PER_STEP && more > 0 && !ep->reader.ack_due; i++)
		more = weft_tcp_read(ep);
	if (more < 0)
		return more;
	if (ep->reader.ack_due && !weft_tcp_queue_ctrl(ep, NULL, 0))
		weft_tcp_write(ep);
	/* After a reset, the socket is still read to its end. Any other write error is final. */
	if (weft_unlikely(ep->writer.err)) {
		ep->reader.ack_due = false;
		if (ep->writer.err != -EPIPE && ep->writer.err != -ECONNRESET) {
			snprintf(ep->base.why, sizeof(ep->base.why), "cannot write: %s",
				 strerror(-ep->writer.err));
			return ep->writer.err;
		}
	}
	return 0;
}

static uint32_t tcp_poll_events(struct weft_ep *base, int *fd)
{
	*fd = tcp_ep_of(base)->fd;
	return EPOLLIN | (weft_tcp_has_backlog(tcp_ep_of(base)) ? EPOLLOUT : 0);
}

static void free_ep(struct weft_tcp_ep *ep)
{
	weft_socket_close(ep->fd);
	pthread_mutex_destroy(&ep->lock);
	free(ep->writer.queue);
	free(ep->reader.held);
	free(ep);
}

/* The caller holds the endpoint's lock. Returns whether the endpoint is still alive. */
static bool progress_locked(struct weft_tcp_ep *ep)
{
	int err;

	if (atomic_load(&ep->fenced) || atomic_load(&ep->err))
		return false;
	err = progress(ep);
	if (err)
		atomic_store(&ep->err, err);
	return !err;
}

static void run_on_copy_thread(struct weft_task *task)
{
	struct weft_tcp_ep *ep = WEFT_CONTAINER_OF(task, struct weft_tcp_ep, task);
	uint32_t events = 0;
	bool closed;
	int fd = -1;

	/* A helping caller may hold the lock for a whole fragment, so serve other lanes first. */
	if (pthread_mutex_trylock(&ep->lock)) {
		weft_task_kick(task);
		sched_yield();
		return;
	}
	if (progress_locked(ep))
		events = tcp_poll_events(&ep->base, &fd);
	closed = ep->closed;
	pthread_mutex_unlock(&ep->lock);
	weft_task_watch(task, fd, events);
	if (closed) {
		weft_task_end(task);
		free_ep(ep);
	}
}

static const struct weft_lane_ops lane_ops;

static int tcp_create_ep(struct weft_rail *rail, const struct weft_ep_args *args,
			 struct weft_ep **out, char why[WEFT_WHY_BYTES])
{
	uint32_t depth = args->worker ? WORKER_LANE_DEPTH : CTRL_LANE_DEPTH;
	uint32_t frames = 2 * WEFT_MAX(args->sender ? depth : 0, WEFT_TCP_CTRL_FRAMES);
	struct weft_loop *thread = NULL;
	struct weft_tcp_ep *ep = NULL;
	int err = args->thread < 0 ? 0 : weft_tcp_pool_thread(args->thread, &thread);

	if (!err)
		ep = calloc(1, sizeof(*ep));
	if (ep)
		ep->writer.queue = calloc(frames, sizeof(*ep->writer.queue));
	if (!ep || !ep->writer.queue) {
		free(ep);
		snprintf(why, WEFT_WHY_BYTES, "out of memory, threads or descriptors");
		return err ? err : -ENOMEM;
	}
	ep->base.ops = &lane_ops;
	ep->base.rail = rail;
	ep->base.upcalls = args->upcalls;
	ep->base.user = args->user;
	ep->base.depth = depth;
	ep->base.min_frag = MIN_FRAG;
	ep->base.max_frag = thread ? MAX_THREADED_FRAG : MAX_FRAG;
	ep->base.launched = ep->base.delivered = args->first_count;
	ep->fd = args->fd;
	ep->sender = args->sender;
	ep->writer.mask = frames - 1;
	ep->worker = args->worker;
	ep->threaded = thread != NULL;
	pthread_mutex_init(&ep->lock, NULL);
	*out = &ep->base;
	if (thread) {
		weft_task_init(&ep->task, thread, run_on_copy_thread);
		weft_task_kick(&ep->task);
	}
	return 0;
}

static int tcp_post_frag(struct weft_ep *base, const struct weft_frag *frag)
{
	struct weft_tcp_ep *ep = tcp_ep_of(base);

	weft_tcp_queue_frag(ep, frag);
	if (ep->threaded) {
		weft_task_kick(&ep->task);
		return 0;
	}
	ep->writer.batched += frag->len;
	if (!ep->corked && (!frag->more || ep->writer.batched >= BATCH_BYTES))
		weft_tcp_write(ep);
	return ep->writer.err;
}

static int tcp_cork(struct weft_ep *base, bool corked)
{
	struct weft_tcp_ep *ep = tcp_ep_of(base);

	if (ep->threaded)
		return 0;
	ep->corked = corked;
	if (!corked)
		weft_tcp_write(ep);
	return ep->writer.err;
}

/* Control messages go only on lanes that the caller's thread drives. */
static int tcp_send_ctrl(struct weft_ep *base, const void *msgs, unsigned count)
{
	int err = weft_tcp_queue_ctrl(tcp_ep_of(base), msgs, count);

	weft_tcp_write(tcp_ep_of(base));
	return err;
}

/* A caller that would only spin does the work of a copy thread that is busy with another lane. */
static void help_copy_thread(struct weft_tcp_ep *ep)
{
	if ((ep->sender && !weft_tcp_has_frames(ep)) || !weft_loop_is_busy(ep->task.loop) ||
	    pthread_mutex_trylock(&ep->lock))
		return;
	if (progress_locked(ep) && weft_tcp_has_backlog(ep))
		weft_task_kick(&ep->task);
	pthread_mutex_unlock(&ep->lock);
}

/* A caller may drive many worker lanes, and small messages must not wait while it reads each. */
static bool is_worth_a_poll(struct weft_tcp_ep *ep)
{
	uint64_t now;

	if (!ep->worker || !ep->reader.was_empty || weft_tcp_has_frames(ep))
		return true;
	now = weft_now();
	if (now - ep->polled_at < IDLE_POLL_NS)
		return false;
	ep->polled_at = now;
	return true;
}

static int tcp_poll(struct weft_ep *base)
{
	struct weft_tcp_ep *ep = tcp_ep_of(base);

	if (!ep->threaded)
		return is_worth_a_poll(ep) ? progress(ep) : 0;
	if (base->rail->caller_helps)
		help_copy_thread(ep);
	return atomic_load(&ep->err);
}

/* A keepalive is a frame that holds no control message. A thread that has the lock is no stall. */
static void tcp_keepalive(struct weft_ep *base)
{
	struct weft_tcp_ep *ep = tcp_ep_of(base);

	if (pthread_mutex_trylock(&ep->lock))
		return;
	if (!weft_tcp_has_backlog(ep) && !weft_tcp_queue_ctrl(ep, NULL, 0))
		weft_tcp_write(ep);
	if (ep->threaded && weft_tcp_has_backlog(ep))
		weft_task_kick(&ep->task);
	pthread_mutex_unlock(&ep->lock);
}

static struct weft_ep_progress tcp_get_progress(struct weft_ep *base)
{
	struct weft_acks acks = weft_socket_acks(tcp_ep_of(base)->fd);

	return (struct weft_ep_progress){ acks.progress, acks.owed, acks.rtt_ns };
}

static struct weft_acks tcp_get_acks(struct weft_ep *base)
{
	return weft_socket_acks(tcp_ep_of(base)->fd);
}

static void tcp_seal(struct weft_ep *base, bool sealed)
{
	tcp_ep_of(base)->sealed = sealed;
	weft_socket_seal(tcp_ep_of(base)->fd, sealed);
}

/* The descriptor stays open until close(), because a loop may still be watching it. */
static void tcp_fence(struct weft_ep *base)
{
	struct weft_tcp_ep *ep = tcp_ep_of(base);

	/* The flag keeps a busy copy thread from taking the lock for another step first. */
	atomic_store(&ep->fenced, true);
	pthread_mutex_lock(&ep->lock);
	/* Closing a socket that has unread data resets it. */
	if (ep->sealed)
		recv(ep->fd, NULL, INT_MAX, MSG_TRUNC);
	shutdown(ep->fd, SHUT_RDWR);
	pthread_mutex_unlock(&ep->lock);
}

static void tcp_close(struct weft_ep *base)
{
	struct weft_tcp_ep *ep = tcp_ep_of(base);

	if (!ep->threaded) {
		free_ep(ep);
		return;
	}
	/* The copy thread frees the endpoint, once its loop no longer watches the socket. */
	pthread_mutex_lock(&ep->lock);
	ep->closed = true;
	weft_task_kick(&ep->task);
	pthread_mutex_unlock(&ep->lock);
}

static const struct weft_lane_ops lane_ops = {
	.post_frag = tcp_post_frag,
	.cork = tcp_cork,
	.send_ctrl = tcp_send_ctrl,
	.poll = tcp_poll,
	.get_progress = tcp_get_progress,
	.keepalive = tcp_keepalive,
	.poll_events = tcp_poll_events,
	.get_acks = tcp_get_acks,
	.seal = tcp_seal,
	.fence = tcp_fence,
	.close = tcp_close,
};

static const struct weft_rail_ops rail_ops = {
	.discover = weft_tcp_discover,
	.create_ep = tcp_create_ep,
};

const struct weft_transport weft_tcp_transport = {
	.name = "tcp",
	.title = "TCP",
	.bit = WEFT_TCP,
	.rail_ops = &rail_ops,
};
