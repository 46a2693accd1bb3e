#include "plugin-api/collnet/pipe.h"

#include <stdlib.h>

static char *slot_of(const struct weft_pipe *pipe, const struct weft_pipe_end *end,
		     uint64_t message)
{
	return end->slots + message % WEFT_PIPE_SLOTS * pipe->slot_bytes;
}

static int open_end(const struct weft_pipe *pipe, struct weft_pipe_end *end, struct weft_conn *conn)
{
	size_t bytes = WEFT_PIPE_SLOTS * pipe->slot_bytes;

	end->conn = conn;
	end->slots = malloc(bytes);
	if (!end->slots)
		return weft_fail(ENOMEM, "CollNet: cannot allocate %zu bytes of buffers", bytes);
	return pipe->host->mr_register(
		conn, &(struct weft_range){ end->slots, bytes, .dmabuf_fd = -1 }, &end->mr);
}

static void close_end(const struct weft_pipe *pipe, struct weft_pipe_end *end)
{
	if (end->mr)
		pipe->host->mr_deregister(end->mr);
	free(end->slots);
}

int weft_pipe_open(struct weft_pipe *pipe, const struct weft_collnet_host_ops *host,
		   struct weft_conn *from_prev, struct weft_conn *to_next, int tag,
		   size_t slot_bytes)
{
	int err;

	*pipe = (struct weft_pipe){ .host = host, .tag = tag, .slot_bytes = slot_bytes };
	err = open_end(pipe, &pipe->in, from_prev);
	if (!err)
		err = open_end(pipe, &pipe->out, to_next);
	return err ? err : weft_pipe_progress(pipe);
}

void weft_pipe_close(struct weft_pipe *pipe)
{
	close_end(pipe, &pipe->in);
	close_end(pipe, &pipe->out);
}

static int test_oldest(const struct weft_pipe *pipe, struct weft_pipe_end *end, int *size)
{
	int err;

	if (end->completed == end->posted)
		return -EAGAIN;
	err = pipe->host->req_test(end->reqs[end->completed % WEFT_PIPE_SLOTS], size);
	if (!err)
		end->completed++;
	return err;
}

int weft_pipe_peek(struct weft_pipe *pipe, size_t len, const char **message)
{
	int err = 0;

	if (pipe->in.completed == pipe->consumed)
		err = test_oldest(pipe, &pipe->in, &pipe->recv_len);
	if (!err && (size_t)pipe->recv_len != len)
		return weft_refuse(ENOTCONN,
				   "CollNet: the rank before sent %d bytes where %zu were due; run "
				   "one release of Weft on all hosts",
				   pipe->recv_len, len);
	*message = slot_of(pipe, &pipe->in, pipe->consumed);
	return err;
}

void weft_pipe_consume(struct weft_pipe *pipe)
{
	pipe->consumed++;
}

char *weft_pipe_send_slot(const struct weft_pipe *pipe)
{
	if (pipe->committed - pipe->out.completed >= WEFT_PIPE_SLOTS)
		return NULL;
	return slot_of(pipe, &pipe->out, pipe->committed);
}

void weft_pipe_commit(struct weft_pipe *pipe, size_t len)
{
	pipe->send_lens[pipe->committed++ % WEFT_PIPE_SLOTS] = len;
}

static int post_send(struct weft_pipe *pipe)
{
	struct weft_pipe_end *end = &pipe->out;
	size_t slot = end->posted % WEFT_PIPE_SLOTS;
	int err;

	if (end->posted == pipe->committed)
		return -EAGAIN;
	err = pipe->host->conn_send(end->conn, slot_of(pipe, end, slot), pipe->send_lens[slot],
				    pipe->tag, end->mr, &end->reqs[slot]);
	if (!err)
		end->posted++;
	return err;
}

static int post_recv(struct weft_pipe *pipe)
{
	struct weft_pipe_end *end = &pipe->in;
	size_t slot = end->posted % WEFT_PIPE_SLOTS;
	void *data = slot_of(pipe, end, slot), *mr = end->mr;
	const struct weft_recv_args args = { 1, &data, &pipe->slot_bytes, &pipe->tag, &mr, false };
	int err;

	if (end->posted == pipe->consumed + WEFT_PIPE_SLOTS)
		return -EAGAIN;
	err = pipe->host->conn_recv(end->conn, &args, &end->reqs[slot]);
	if (!err)
		end->posted++;
	return err;
}

static int test_send(struct weft_pipe *pipe)
{
	return test_oldest(pipe, &pipe->out, NULL);
}

static int repeat_until_blocked(int (*step)(struct weft_pipe *pipe), struct weft_pipe *pipe)
{
	int err;

	do
		err = step(pipe);
	while (!err);
	return err == -EAGAIN ? 0 : err;
}

int weft_pipe_progress(struct weft_pipe *pipe)
{
	int err = repeat_until_blocked(post_send, pipe);

	if (!err)
		err = repeat_until_blocked(post_recv, pipe);
	return err ? err : repeat_until_blocked(test_send, pipe);
}
