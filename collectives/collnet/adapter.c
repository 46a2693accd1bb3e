/*
 * An ncclNet table over a CollNet connection. It pairs sends with receives, and issues each pair.
 */
#include <limits.h>

#include "collectives/collnet/conn.h"
#include "collectives/netplugin/netdev.h"
#include "device/work.h"
#include "reduce/reduce.h"

/* The fields of a send's tag, as WEFT_COLLNET_OP and WEFT_COLLNET_OP_HOST pack them. */
struct collnet_op_fields {
	int collective, type, op;
	size_t host; /* whose share the message is */
};

static struct collnet_op_fields unpack_op(int tag)
{
	return (struct collnet_op_fields){ .collective = tag & 0xf,
					   .type = (tag >> 4) & 0xf,
					   .op = (tag >> 8) & 0xf,
					   .host = (size_t)(tag >> 12) };
}

static ncclResult_t issue_allreduce(struct weft_collnet_conn *conn,
				    const struct weft_collnet_post *send,
				    const struct weft_collnet_post *recv, void **request)
{
	struct collnet_op_fields fields = unpack_op(send->op);
	size_t count = send->len / weft_type_size(fields.type);

	if (conn->version < 9)
		return conn->v6->iallreduce(conn->coll_comm, send->data, recv->data, (int)count,
					    fields.type, fields.op, send->mr, recv->mr, request);
	return conn->v9->iallreduce(conn->coll_comm, send->data, recv->data, count, fields.type,
				    fields.op, send->mr, recv->mr, request);
}

/*
 * An all-gather and a reduce-scatter work on a part of the larger buffer. Here that part is always
 * one host's share, so it has either all of this host's share or none of it.
 */
static ncclResult_t issue_allgather(struct weft_collnet_conn *conn,
				    const struct weft_collnet_post *send,
				    const struct weft_collnet_post *recv, void **request)
{
	size_t len = send->len, offset = unpack_op(send->op).host * len;
	struct nccl_part_v8 part_v8 = { recv->mr, recv->data, (uint32_t)len };
	struct nccl_part_v9 part_v9 = { recv->mr, recv->data, len };

	if (conn->version < 9)
		return conn->v8->iallgather(conn->coll_comm, send->data, 1, &part_v8, len, offset,
					    len, send->mr, request);
	return conn->v9->iallgather(conn->coll_comm, send->data, 1, &part_v9, len, offset, len,
				    send->mr, request);
}

static ncclResult_t issue_reducescatter(struct weft_collnet_conn *conn,
					const struct weft_collnet_post *send,
					const struct weft_collnet_post *recv, void **request)
{
	struct collnet_op_fields fields = unpack_op(send->op);
	size_t len = send->len, offset = fields.host * len;
	struct nccl_part_v8 part_v8 = { send->mr, send->data, (uint32_t)len };
	struct nccl_part_v9 part_v9 = { send->mr, send->data, len };

	if (conn->version < 9)
		return conn->v8->ireducescatter(conn->coll_comm, 1, &part_v8, recv->data, len,
						offset, len, fields.type, fields.op, recv->mr,
						request);
	return conn->v9->ireducescatter(conn->coll_comm, 1, &part_v9, recv->data, len, offset, len,
					fields.type, fields.op, recv->mr, request);
}

static ncclResult_t issue(struct weft_collnet_conn *conn, uint32_t slot)
{
	const struct weft_collnet_post *send = &conn->sends[slot], *recv = &conn->receives[slot];
	void **request = &conn->requests[slot];

	*request = NULL;
	switch (unpack_op(send->op).collective) {
	case WEFT_ALL_GATHER:
		return issue_allgather(conn, send, recv, request);
	case WEFT_REDUCE_SCATTER:
		return issue_reducescatter(conn, send, recv, request);
	default:
		return issue_allreduce(conn, send, recv, request);
	}
}

/*
 * Issue the operations that have both a send and a receive, for as long as the plugin takes them.
 */
static ncclResult_t issue_pairs(struct weft_collnet_conn *conn)
{
	while (conn->issued != conn->sends_posted && conn->issued != conn->receives_posted) {
		uint32_t slot = conn->issued % WEFT_FIFO_SLOTS;
		ncclResult_t result = issue(conn, slot);

		if (result || !conn->requests[slot])
			return result;
		conn->issued++;
	}
	return ncclSuccess;
}

static ncclResult_t isend(void *send_comm, void *data, size_t len, int tag, void *mr,
			  void *profiler_handle, void **request)
{
	struct weft_collnet_conn *conn = send_comm;
	struct weft_collnet_post *post = &conn->sends[conn->sends_posted % WEFT_FIFO_SLOTS];

	(void)profiler_handle;
	*post = (struct weft_collnet_post){
		conn, data, mr, len, tag, .number = conn->sends_posted
	};
	conn->sends_posted++;
	*request = post;
	return issue_pairs(conn);
}

/* NOLINTBEGIN(readability-non-const-parameter): the table's signatures */
static ncclResult_t irecv(void *recv_comm, int count, void **data, size_t *lens, int *tags,
			  void **mrs, void **profiler_handles, void **request)
{
	struct weft_collnet_conn *conn = recv_comm;
	struct weft_collnet_post *post = &conn->receives[conn->receives_posted % WEFT_FIFO_SLOTS];

	(void)count, (void)tags, (void)profiler_handles;
	*post = (struct weft_collnet_post){ conn, *data, *mrs, *lens,
					    .number = conn->receives_posted };
	conn->receives_posted++;
	*request = post;
	return issue_pairs(conn);
}

static ncclResult_t iflush(void *recv_comm, int count, void **data, int *lens, void **mrs,
			   void **request)
{
	struct weft_collnet_conn *conn = recv_comm;
	ncclResult_t result;

	(void)count;
	conn->flush = (struct weft_collnet_post){ .conn = conn };
	result = WEFT_COLLNET_CALL(conn, iflush)(conn->coll_comm, *data, *lens, *mrs,
						 &conn->flush.flush_request);
	*request = conn->flush.flush_request ? &conn->flush : NULL;
	return result;
}
/* NOLINTEND(readability-non-const-parameter) */

/* A send and its receive are both done when their operation is. Operations finish in order. */
static ncclResult_t test(void *request, int *done, int *size)
{
	const struct weft_collnet_post *post = request;
	struct weft_collnet_conn *conn = post->conn;
	ncclResult_t result = issue_pairs(conn);

	if (!result && post->flush_request)
		return WEFT_COLLNET_CALL(conn, test)(post->flush_request, done, size);
	while (!result && conn->finished != conn->issued) {
		void *oldest = conn->requests[conn->finished % WEFT_FIFO_SLOTS];
		int oldest_done = 0;

		result = WEFT_COLLNET_CALL(conn, test)(oldest, &oldest_done, size);
		if (!oldest_done)
			break;
		conn->finished++;
	}
	*done = (int32_t)(conn->finished - post->number) > 0;
	return result;
}

static ncclResult_t reg_mr(void *net_comm, void *data, size_t len, int type, void **mr)
{
	const struct weft_collnet_conn *conn = net_comm;

	if (conn->version >= 8)
		return conn->v8->reg_mr(conn->coll_comm, data, len, type, mr);
	if (len > INT_MAX)
		return ncclInvalidArgument;
	return conn->v6->reg_mr(conn->coll_comm, data, (int)len, type, mr);
}

static ncclResult_t reg_mr_dma_buf(void *net_comm, void *data, size_t len, int type,
				   uint64_t offset, int fd, void **mr)
{
	const struct weft_collnet_conn *conn = net_comm;

	return conn->v6->reg_mr_dma_buf(conn->coll_comm, data, len, type, offset, fd, mr);
}

static ncclResult_t dereg_mr(void *net_comm, void *mr)
{
	const struct weft_collnet_conn *conn = net_comm;

	return conn->v6->dereg_mr(conn->coll_comm, mr);
}

/*
 * The CollNet connection exists before its FIFOs and outlives them. So listening, connecting and
 * accepting only hand it on, and closing does nothing.
 */
static ncclResult_t hand_on_listen(void *conn, int device, void *handle, void **listener)
{
	(void)device, (void)handle;
	*listener = conn;
	return ncclSuccess;
}

static ncclResult_t hand_on_connect(void *conn, int device, void *handle, void **send_comm,
				    void **device_handle)
{
	(void)device, (void)handle, (void)device_handle;
	*send_comm = conn;
	return ncclSuccess;
}

static ncclResult_t hand_on_accept(void *conn, void **recv_comm, void **device_handle)
{
	(void)device_handle;
	*recv_comm = conn;
	return ncclSuccess;
}

static ncclResult_t keep_open(void *conn)
{
	(void)conn;
	return ncclSuccess;
}

struct weft_netdev *weft_collnet_make_netdev(struct weft_collnet_conn *conn)
{
	conn->net_table = (struct nccl_net_v11){ .name = "CollNet",
						 .get_properties = conn->v11->get_properties,
						 .listen = hand_on_listen,
						 .connect = hand_on_connect,
						 .accept = hand_on_accept,
						 .reg_mr = reg_mr,
						 .reg_mr_dma_buf = reg_mr_dma_buf,
						 .dereg_mr = dereg_mr,
						 .isend = isend,
						 .irecv = irecv,
						 .iflush = iflush,
						 .test = test,
						 .close_send = keep_open,
						 .close_recv = keep_open,
						 .close_listen = keep_open,
						 .finalize = keep_open };
	return weft_netdevs_wrap(&conn->net_table, conn, conn->device, conn->version);
}
