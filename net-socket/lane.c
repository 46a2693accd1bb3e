/* The TCP lane's operations, on the caller's thread or on a copy thread. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/socket.h"
#include "net-socket/tcp.h"

#define HOME_DEPTH 1024 /* small pieces are acknowledged in batches */
/* Little is bound to a bulk lane ahead of time, so a thread that falls behind holds up little. */
#define BULK_DEPTH 4
#define BULK_PIECE (384 * WEFT_KIB)
#define HOME_PIECE (4 * WEFT_MIB)
/* Copying this much takes longer than a frame and its acknowledgement. */
#define MIN_PIECE (32 * WEFT_KIB)
#define READS_PER_STEP 2

static struct weft_tcp_lane *tcp_of(struct weft_ep *lane)
{
	return WEFT_CONTAINER_OF(lane, struct weft_tcp_lane, lane);
}

static int step(struct weft_tcp_lane *tcp)
{
	int more = 1;

	if (weft_tcp_backlog(tcp))
		weft_tcp_write(tcp);
	for (int i = 0; i < READS_PER_STEP && more > 0 && !tcp->reader.ack_due; i++)
		more = weft_tcp_read(tcp);
	if (more < 0)
		return more;
	if (tcp->reader.ack_due && !weft_tcp_queue_notes(tcp, NULL, 0))
		weft_tcp_write(tcp);
	/* After a reset the socket is read to its end first; any other write error is final. */
	if (weft_unlikely(tcp->writer.err)) {
		tcp->reader.ack_due = false;
		if (tcp->writer.err != -EPIPE && tcp->writer.err != -ECONNRESET) {
			snprintf(tcp->lane.why, sizeof(tcp->lane.why), "cannot write: %s",
				 strerror(-tcp->writer.err));
			return tcp->writer.err;
		}
	}
	return 0;
}

static uint32_t tcp_waits_for(struct weft_ep *lane, int *fd)
{
	*fd = tcp_of(lane)->fd;
	return EPOLLIN | (weft_tcp_backlog(tcp_of(lane)) ? EPOLLOUT : 0);
}

static void free_lane(struct weft_tcp_lane *tcp)
{
	weft_socket_close(tcp->fd);
	pthread_mutex_destroy(&tcp->lock);
	free(tcp->writer.queue);
	free(tcp);
}

/* With the lock. Returns whether the lane is still alive. */
static bool step_threaded(struct weft_tcp_lane *tcp)
{
	int err;

	if (atomic_load(&tcp->fenced) || atomic_load(&tcp->err))
		return false;
	err = step(tcp);
	if (err)
		atomic_store(&tcp->err, err);
	return !err;
}

static void run_threaded(struct weft_task *task)
{
	struct weft_tcp_lane *tcp = WEFT_CONTAINER_OF(task, struct weft_tcp_lane, task);
	uint32_t events = 0;
	bool closed;
	int fd = -1;

	/* A helper may hold it for a whole piece, and meanwhile there are other lanes. */
	if (pthread_mutex_trylock(&tcp->lock)) {
		weft_task_kick(task);
		sched_yield();
		return;
	}
	if (step_threaded(tcp))
		events = tcp_waits_for(&tcp->lane, &fd);
	closed = tcp->closed;
	pthread_mutex_unlock(&tcp->lock);
	weft_task_watch(task, fd, events);
	if (closed) {
		weft_task_end(task);
		free_lane(tcp);
	}
}

static const struct weft_lane_ops lane_ops;

static int tcp_open(struct weft_rail *rail, const struct weft_ep_args *args, struct weft_ep **out,
		    char why[WEFT_WHY_BYTES])
{
	uint32_t depth = args->thread < 0 ? HOME_DEPTH : BULK_DEPTH;
	uint32_t frames = 2 * WEFT_MAX(args->sender ? depth : 0, WEFT_TCP_NOTE_FRAMES);
	struct weft_loop *thread = NULL;
	struct weft_tcp_lane *tcp;
	int err = args->thread < 0 ? 0 : weft_tcp_pool_thread(args->thread, &thread);

	tcp = err ? NULL : calloc(1, sizeof(*tcp));
	if (!tcp || !(tcp->writer.queue = calloc(frames, sizeof(*tcp->writer.queue)))) {
		free(tcp);
		snprintf(why, WEFT_WHY_BYTES, "out of memory, threads or descriptors");
		return err ? err : -ENOMEM;
	}
	tcp->lane.ops = &lane_ops;
	tcp->lane.rail = rail;
	tcp->lane.upcalls = args->upcalls;
	tcp->lane.user = args->user;
	tcp->lane.depth = depth;
	tcp->lane.min_frag = MIN_PIECE;
	tcp->lane.max_frag = thread ? BULK_PIECE : HOME_PIECE;
	tcp->lane.launched = tcp->lane.delivered = args->first_count;
	tcp->fd = args->fd;
	tcp->sender = args->sender;
	tcp->writer.mask = frames - 1;
	tcp->threaded = thread != NULL;
	pthread_mutex_init(&tcp->lock, NULL);
	*out = &tcp->lane;
	if (thread) {
		weft_task_init(&tcp->task, thread, run_threaded);
		weft_task_kick(&tcp->task);
	}
	return 0;
}

static int tcp_put(struct weft_ep *lane, const struct weft_frag *piece)
{
	struct weft_tcp_lane *tcp = tcp_of(lane);

	weft_tcp_queue_piece(tcp, piece);
	if (tcp->threaded) {
		weft_task_kick(&tcp->task);
		return 0;
	}
	weft_tcp_write(tcp);
	return tcp->writer.err;
}

/* Notes go only by lanes on the caller's thread. */
static int tcp_tell(struct weft_ep *lane, const void *notes, unsigned count)
{
	int err = weft_tcp_queue_notes(tcp_of(lane), notes, count);

	weft_tcp_write(tcp_of(lane));
	return err;
}

/* A caller that would only spin takes a step for a thread that is busy with another lane. */
static void help(struct weft_tcp_lane *tcp)
{
	if ((tcp->sender && !weft_tcp_has_frames(tcp)) || !weft_loop_is_busy(tcp->task.loop) ||
	    pthread_mutex_trylock(&tcp->lock))
		return;
	if (step_threaded(tcp) && weft_tcp_backlog(tcp))
		weft_task_kick(&tcp->task);
	pthread_mutex_unlock(&tcp->lock);
}

static int tcp_poll(struct weft_ep *lane)
{
	struct weft_tcp_lane *tcp = tcp_of(lane);

	if (!tcp->threaded)
		return step(tcp);
	if (lane->rail->caller_helps)
		help(tcp);
	return atomic_load(&tcp->err);
}

/* The harmless something is a frame of no notes. */
static void probe(struct weft_tcp_lane *tcp)
{
	pthread_mutex_lock(&tcp->lock);
	if (!weft_tcp_backlog(tcp) && !weft_tcp_queue_notes(tcp, NULL, 0))
		weft_tcp_write(tcp);
	if (tcp->threaded && weft_tcp_backlog(tcp))
		weft_task_kick(&tcp->task);
	pthread_mutex_unlock(&tcp->lock);
}

static uint64_t tcp_silence(struct weft_ep *lane, uint64_t now)
{
	struct weft_tcp_lane *tcp = tcp_of(lane);
	struct weft_acks acks = weft_socket_acks(tcp->fd);

	if (!acks.owed)
		probe(tcp);
	if (!acks.owed || acks.segments != tcp->segments_seen)
		tcp->awaited_at = now;
	tcp->segments_seen = acks.segments;
	return now - tcp->awaited_at;
}

/* The descriptor stays open until close(), because a loop may still be watching it. */
static void tcp_fence(struct weft_ep *lane)
{
	struct weft_tcp_lane *tcp = tcp_of(lane);

	/* The flag keeps a busy thread from starting another step ahead of us. */
	atomic_store(&tcp->fenced, true);
	pthread_mutex_lock(&tcp->lock);
	shutdown(tcp->fd, SHUT_RDWR);
	pthread_mutex_unlock(&tcp->lock);
}

static void tcp_close(struct weft_ep *lane)
{
	struct weft_tcp_lane *tcp = tcp_of(lane);

	if (!tcp->threaded) {
		free_lane(tcp);
		return;
	}
	pthread_mutex_lock(&tcp->lock);
	tcp->closed = true;
	weft_task_kick(&tcp->task);
	pthread_mutex_unlock(&tcp->lock);
}

static const struct weft_lane_ops lane_ops = {
	.post_frag = tcp_put,
	.send_ctrl = tcp_tell,
	.poll = tcp_poll,
	.unacked_ns = tcp_silence,
	.poll_events = tcp_waits_for,
	.fence = tcp_fence,
	.close = tcp_close,
};

static const struct weft_rail_ops rail_ops = {
	.discover = weft_tcp_survey,
	.create_ep = tcp_open,
};

const struct weft_transport weft_tcp_transport = {
	.name = "tcp",
	.title = "TCP",
	.bit = WEFT_TCP,
	.rail_ops = &rail_ops,
};
