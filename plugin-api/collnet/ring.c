/*
 * An operation is cut into chunks. A chunk lies within one rank's share, and that rank is its root.
 * A reduce-scatter reduces each chunk along the ring so that the result ends at the root. An
 * all-gather broadcasts each chunk along the ring from the root. An all-reduce does both, with the
 * last rank as every chunk's root. Every result is thus computed once, and all ranks get the same
 * bits.
 *
 * Each stage takes all operations in order through a pipe of its own, so the oldest chunk can
 * always move, however far ahead another rank has posted. Chunks carry no header. Instead each rank
 * sends every operation's signature to the next rank, and takes no chunk of an operation until the
 * previous rank's signature has matched its own.
 */
#include "plugin-api/collnet/ring.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin-api/collnet/pipe.h"
#include "reduce/reduce.h"

#define CHUNK_BYTES (64 * WEFT_KIB)
#define SIGNATURE_TEXT_BYTES 192

/* A stage's number is also its pipe's tag on the wire. */
enum collnet_stage {
	STAGE_SIGNATURE,
	STAGE_REDUCE,
	STAGE_BROADCAST,
	STAGES
};

_Static_assert(WEFT_MAX_RECVS >= STAGES * WEFT_PIPE_SLOTS, "every slot has a receive open");

/* What all ranks must agree on about an operation. It goes over the wire as it is. */
struct collnet_signature {
	uint64_t share;         /* each rank's bytes; 0 in an all-reduce */
	uint64_t offset, bytes; /* the range of all shares, laid end to end */
	uint32_t kind, type, op;
	uint32_t ranks;
};

struct weft_collnet_req {
	struct weft_collnet_ring *ring; /* NULL while the request is free */
	uint64_t number;
	struct collnet_signature signature;
	struct weft_collnet_buffer input, output;
	/* How many messages each stage's pipe had committed when the stage left this request. */
	uint64_t committed[STAGES];
};

/* How far a stage has come. */
struct collnet_cursor {
	uint64_t req_number;
	size_t offset; /* within that request's range */
};

struct weft_collnet_ring {
	const struct weft_collnet_host_ops *host;
	struct weft_conn *from_prev, *to_next;
	int ranks, rank, err;
	uint64_t posted;  /* requests so far */
	uint64_t matched; /* requests whose signature has matched the previous rank's */
	uint64_t bytes;
	struct collnet_cursor cursors[STAGES];
	struct weft_pipe pipes[STAGES];
	struct weft_collnet_req reqs[WEFT_COLLNET_MAX_REQS];
};

/* In one stage, a chunk passes through every rank once. That sequence of ranks is its chain. */
struct collnet_chunk {
	size_t offset, len; /* within the range */
	size_t root_offset; /* within the root's part of the range */
	int root;
	const char *in;  /* what the previous rank sent; NULL where the chain starts */
	char *out;       /* what goes to the next rank */
	bool ends_chain; /* This rank sends nothing on, so out is only scratch space. */
};

static void disconnect(struct weft_collnet_ring *ring)
{
	ring->host->conn_close(ring->to_next);
	ring->host->conn_close(ring->from_prev);
	for (int stage = 0; stage < STAGES; stage++)
		weft_pipe_close(&ring->pipes[stage]);
}

int weft_collnet_ring_open(const struct weft_collnet_host_ops *host, struct weft_conn *from_prev,
			   struct weft_conn *to_next, int ranks, int rank,
			   struct weft_collnet_ring **out)
{
	struct weft_collnet_ring *ring = malloc(sizeof(*ring));
	int err = 0;

	if (!ring) {
		host->conn_close(to_next);
		host->conn_close(from_prev);
		return weft_fail(ENOMEM, "CollNet: cannot allocate a ring");
	}
	*ring = (struct weft_collnet_ring){ .host = host,
					    .from_prev = from_prev,
					    .to_next = to_next,
					    .ranks = ranks,
					    .rank = rank };
	for (int stage = 0; stage < STAGES && !err; stage++) {
		size_t slot_bytes =
			stage == STAGE_SIGNATURE ? sizeof(struct collnet_signature) : CHUNK_BYTES;

		err = weft_pipe_open(&ring->pipes[stage], host, from_prev, to_next, stage,
				     slot_bytes);
	}
	if (err) {
		disconnect(ring);
		free(ring);
		return err;
	}
	*out = ring;
	return 0;
}

void weft_collnet_ring_close(struct weft_collnet_ring *ring)
{
	weft_info(WEFT_LOG_INIT | WEFT_LOG_NET,
		  "CollNet: rank %d of %d closes after %" PRIu64 " operations on %" PRIu64 " bytes",
		  ring->rank, ring->ranks, ring->posted, ring->bytes);
	if (!ring->err)
		disconnect(ring);
	free(ring);
}

/* The signature may have come from the wire, so every index is reduced to its table's size. */
static const char *describe(const struct collnet_signature *signature,
			    char text[SIGNATURE_TEXT_BYTES])
{
	static const char *const kinds[] = { "all-reduce", "all-gather", "reduce-scatter" };
	static const char *const ops[] = { "sum", "prod", "max", "min" };

	*text = '\0';
	weft_text_append(text, SIGNATURE_TEXT_BYTES, "%s of %" PRIu64 " bytes",
			 kinds[signature->kind % WEFT_COLLNET_KINDS], signature->bytes);
	if (signature->kind != WEFT_COLLNET_ALL_REDUCE)
		weft_text_append(text, SIGNATURE_TEXT_BYTES,
				 " at %" PRIu64 " in %u shares of %" PRIu64, signature->offset,
				 signature->ranks, signature->share);
	if (signature->kind != WEFT_COLLNET_ALL_GATHER)
		weft_text_append(text, SIGNATURE_TEXT_BYTES, " (%s, %s)",
				 weft_type_names[signature->type % WEFT_TYPES],
				 ops[signature->op % WEFT_OPS]);
	return text;
}

static int match_next_signature(struct weft_collnet_ring *ring)
{
	const struct collnet_signature *own =
		&ring->reqs[ring->matched % WEFT_COLLNET_MAX_REQS].signature;
	struct weft_pipe *pipe = &ring->pipes[STAGE_SIGNATURE];
	char texts[2][SIGNATURE_TEXT_BYTES];
	const char *received;
	int err = weft_pipe_peek(pipe, sizeof(*own), &received);

	if (err)
		return err;
	if (!memcmp(received, own, sizeof(*own))) {
		weft_pipe_consume(pipe);
		ring->matched++;
		return 0;
	}
	/* Send our signature before failing, so that the next rank can report its own mismatch. */
	if (pipe->out.completed <= ring->matched)
		return -EAGAIN;
	return weft_refuse(EMSGSIZE,
			   "CollNet: operation %" PRIu64 " is %s on rank %d, but %s on the rank "
			   "before; all ranks must make the same calls in the same order",
			   ring->matched, describe(own, texts[0]), ring->rank,
			   describe((const void *)received, texts[1]));
}

/* Copy len bytes at offset in one of req's buffers to host memory. */
static int load(const struct weft_collnet_req *req, char *to,
		const struct weft_collnet_buffer *from, size_t offset, size_t len)
{
	if (from->stager)
		return req->ring->host->gdr_read(from->stager, to, from->data + offset, len);
	memcpy(to, from->data + offset, len);
	return 0;
}

/* Copy len bytes of host memory to offset in req's output. */
static int store(const struct weft_collnet_req *req, size_t offset, const char *from, size_t len)
{
	const struct weft_collnet_buffer *to = &req->output;

	if (to->stager)
		return req->ring->host->gdr_write_unordered(to->stager, to->data + offset, from,
							    len);
	memcpy(to->data + offset, from, len);
	return 0;
}

static struct collnet_chunk chunk_at(const struct collnet_signature *signature, size_t offset)
{
	struct collnet_chunk chunk = { .offset = offset,
				       .len = WEFT_MIN(signature->bytes - offset, CHUNK_BYTES),
				       .root_offset = offset,
				       .root = (int)signature->ranks - 1 };

	if (signature->kind != WEFT_COLLNET_ALL_REDUCE) {
		size_t in_share = (signature->offset + offset) % signature->share;

		chunk.root = (int)((signature->offset + offset) / signature->share);
		chunk.root_offset = WEFT_MIN(offset, in_share);
		chunk.len = WEFT_MIN(chunk.len, signature->share - in_share);
	}
	return chunk;
}

/* Returns how many ranks come before this rank in the chunk's chain. */
static int position_in_chain(const struct weft_collnet_ring *ring, enum collnet_stage stage,
			     const struct collnet_chunk *chunk)
{
	int first = stage == STAGE_REDUCE ? chunk->root + 1 : chunk->root;

	return (ring->rank - first + ring->ranks) % ring->ranks;
}

/* Returns how many bytes of the operation pass through the stage as chunks. */
static size_t stage_bytes(enum collnet_stage stage, const struct collnet_signature *signature)
{
	if (stage == STAGE_REDUCE && signature->kind != WEFT_COLLNET_ALL_GATHER)
		return signature->bytes;
	if (stage == STAGE_BROADCAST && signature->kind != WEFT_COLLNET_REDUCE_SCATTER)
		return signature->bytes;
	return 0;
}

static void combine(const struct collnet_signature *signature, const struct collnet_chunk *chunk,
		    const char *own)
{
	weft_reduce(&(struct weft_reduction){ .type = signature->type, .op = signature->op },
		    &(struct weft_fused){ .sources = (const char *[]){ chunk->in, own },
					  .destinations = (char *[]){ chunk->out },
					  .source_count = 2,
					  .destination_count = 1,
					  .input = -1,
					  .count = chunk->len / weft_type_size(signature->type) });
}

static int reduce_chunk(const struct weft_collnet_req *req, const struct collnet_chunk *chunk)
{
	const char *own = req->input.data + chunk->offset;

	if (req->input.stager || !chunk->in) {
		int err = load(req, chunk->out, &req->input, chunk->offset, chunk->len);

		if (err)
			return err;
		own = chunk->out;
	}
	if (chunk->in)
		combine(&req->signature, chunk, own);
	return chunk->ends_chain ? store(req, chunk->root_offset, chunk->out, chunk->len) : 0;
}

static int broadcast_chunk(const struct weft_collnet_req *req, const struct collnet_chunk *chunk)
{
	int err;

	if (chunk->in) {
		if (!chunk->ends_chain)
			memcpy(chunk->out, chunk->in, chunk->len);
		return store(req, chunk->offset, chunk->in, chunk->len);
	}
	if (req->signature.kind == WEFT_COLLNET_ALL_REDUCE)
		return load(req, chunk->out, &req->output, chunk->offset, chunk->len);
	err = load(req, chunk->out, &req->input, chunk->root_offset, chunk->len);
	return err ? err : store(req, chunk->offset, chunk->out, chunk->len);
}

/* Returns whether the reduce stage is past the chunk at offset, or has nothing to do for req. */
static bool is_reduced(const struct weft_collnet_ring *ring, const struct weft_collnet_req *req,
		       size_t offset)
{
	const struct collnet_cursor *reduced = &ring->cursors[STAGE_REDUCE];

	return req->signature.kind == WEFT_COLLNET_ALL_GATHER ||
	       reduced->req_number > req->number ||
	       (reduced->req_number == req->number && reduced->offset > offset);
}

static int forward_chunk(struct weft_collnet_ring *ring, enum collnet_stage stage,
			 const struct weft_collnet_req *req)
{
	struct weft_pipe *pipe = &ring->pipes[stage];
	struct collnet_chunk chunk = chunk_at(&req->signature, ring->cursors[stage].offset);
	int position = position_in_chain(ring, stage, &chunk), err;
	bool receives = position > 0;

	chunk.out = weft_pipe_send_slot(pipe);
	chunk.ends_chain = position == ring->ranks - 1;
	if (!chunk.out || (receives && ring->matched <= req->number) ||
	    (stage == STAGE_BROADCAST && !is_reduced(ring, req, chunk.offset)))
		return -EAGAIN;
	err = receives ? weft_pipe_peek(pipe, chunk.len, &chunk.in) : 0;
	if (!err)
		err = stage == STAGE_REDUCE ? reduce_chunk(req, &chunk)
					    : broadcast_chunk(req, &chunk);
	if (err)
		return err;
	if (receives)
		weft_pipe_consume(pipe);
	if (!chunk.ends_chain)
		weft_pipe_commit(pipe, chunk.len);
	ring->cursors[stage].offset += chunk.len;
	return 0;
}

static int send_signature(struct weft_pipe *pipe, const struct weft_collnet_req *req)
{
	char *slot = weft_pipe_send_slot(pipe);

	if (!slot)
		return -EAGAIN;
	memcpy(slot, &req->signature, sizeof(req->signature));
	weft_pipe_commit(pipe, sizeof(req->signature));
	return 0;
}

static int step_stage(struct weft_collnet_ring *ring, enum collnet_stage stage)
{
	struct collnet_cursor *cursor = &ring->cursors[stage];
	struct weft_collnet_req *req = &ring->reqs[cursor->req_number % WEFT_COLLNET_MAX_REQS];
	size_t bytes = stage_bytes(stage, &req->signature);
	int err = 0;

	if (cursor->req_number == ring->posted)
		return -EAGAIN;
	if (stage == STAGE_SIGNATURE)
		err = send_signature(&ring->pipes[stage], req);
	else if (bytes)
		err = forward_chunk(ring, stage, req);
	if (!err && cursor->offset == bytes) {
		req->committed[stage] = ring->pipes[stage].committed;
		*cursor = (struct collnet_cursor){ cursor->req_number + 1, 0 };
	}
	return err;
}

/* A stage takes at most one step for each slot, so that stages overlap and the call is short. */
static int progress_stage(struct weft_collnet_ring *ring, enum collnet_stage stage)
{
	for (int steps = 0; steps < WEFT_PIPE_SLOTS; steps++) {
		int err = step_stage(ring, stage);
		bool blocked = err == -EAGAIN;

		if (!err || blocked)
			err = weft_pipe_progress(&ring->pipes[stage]);
		if (err || blocked)
			return err;
	}
	return 0;
}

static void progress(struct weft_collnet_ring *ring)
{
	int err = progress_stage(ring, STAGE_SIGNATURE);

	while (!err && ring->matched < ring->posted)
		err = match_next_signature(ring);
	if (!err || err == -EAGAIN)
		err = progress_stage(ring, STAGE_REDUCE);
	if (!err)
		err = progress_stage(ring, STAGE_BROADCAST);
	/* Disconnecting passes the failure round the ring, so that no rank waits for ever. */
	if (err)
		disconnect(ring);
	ring->err = err;
}

static bool is_valid_range(const struct collnet_signature *signature)
{
	size_t size = weft_type_size(signature->type);
	uint64_t all_shares, end;

	if (signature->kind == WEFT_COLLNET_ALL_REDUCE)
		return true;
	if (signature->share % size || signature->offset % size || signature->bytes % size)
		return false;
	if (__builtin_mul_overflow(signature->share, signature->ranks, &all_shares) ||
	    __builtin_add_overflow(signature->offset, signature->bytes, &end))
		return false;
	return end <= all_shares;
}

/* Check the caller's arguments, and make the operation's signature from them. */
static int make_signature(const struct weft_collnet_args *args, int ranks,
			  struct collnet_signature *signature)
{
	char text[SIGNATURE_TEXT_BYTES];

	*signature = (struct collnet_signature){ .share = args->share,
						 .offset = args->offset,
						 .bytes = args->bytes,
						 .kind = args->kind,
						 .type = (uint32_t)args->type,
						 .op = (uint32_t)args->op,
						 .ranks = (uint32_t)ranks };
	if (!weft_collnet_can_reduce(args->type, args->op))
		return weft_refuse(
			EINVAL, "CollNet: cannot reduce type %d by operator %d; ask reduceSupport",
			args->type, args->op);
	if (args->kind == WEFT_COLLNET_ALL_REDUCE) {
		size_t size = weft_type_size(signature->type);

		signature->bytes = WEFT_MIN(args->count, SIZE_MAX / size) * size;
	}
	if (signature->bytes > WEFT_MAX_MESSAGE)
		return weft_refuse(EINVAL, "CollNet: an operation takes 0 to %zu bytes",
				   WEFT_MAX_MESSAGE);
	if (!is_valid_range(signature))
		return weft_refuse(
			EINVAL,
			"CollNet: cannot do the %s; a window must lie within the shares, "
			"and both must be of whole elements",
			describe(signature, text));
	return 0;
}

int weft_collnet_ring_post(struct weft_collnet_ring *ring, const struct weft_collnet_args *args,
			   struct weft_collnet_req **out)
{
	struct weft_collnet_req *req = &ring->reqs[ring->posted % WEFT_COLLNET_MAX_REQS];
	struct collnet_signature signature;
	int err = make_signature(args, ring->ranks, &signature);

	if (err)
		return err;
	if (ring->err)
		return ring->err;
	if (req->ring) {
		progress(ring);
		return -EAGAIN;
	}
	*req = (struct weft_collnet_req){ .ring = ring,
					  .number = ring->posted,
					  .signature = signature,
					  .input = args->input,
					  .output = args->output };
	ring->posted++;
	ring->bytes += signature.bytes;
	progress(ring);
	*out = req;
	return 0;
}

static bool is_done(const struct weft_collnet_ring *ring, const struct weft_collnet_req *req)
{
	for (int stage = 0; stage < STAGES; stage++)
		if (ring->cursors[stage].req_number <= req->number ||
		    ring->pipes[stage].out.completed < req->committed[stage])
			return false;
	return ring->matched > req->number;
}

int weft_collnet_req_test(struct weft_collnet_req *req, size_t *bytes)
{
	struct weft_collnet_ring *ring = req->ring;

	if (!ring->err && !is_done(ring, req))
		progress(ring);
	if (!is_done(ring, req))
		return ring->err ? ring->err : -EAGAIN;
	*bytes = req->signature.bytes;
	req->ring = NULL;
	return 0;
}
