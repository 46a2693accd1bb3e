/*
 * What a peer can send to a rank of a one-sided group, as its origin and as its target. Each 8
 * bytes of the input are a step: a record, a fragment, an adapter's immediate or a credit from the
 * peer, or a call of the rank's own. The first byte says whether the sockets stand in for RDMA, and
 * whether an honest opening comes first.
 *
 * Each region lies between guard bytes, which ASan also watches for reads, and is freed as soon as
 * it is deregistered.
 */
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <unistd.h>

#include "net-socket/tcp.h"
#include "net/mem/mr.h"
#include "net/rma/accept.h"
#include "net/rma/origin.h"
#include "net/rma/server.h"
#include "tests/fuzz/conn.h"
#include "tests/support/pattern.h"

#define PEER 1
#define REGIONS 4
#define REQUESTS 8
#define MAX_STEPS 96
#define GUARD_BYTES 256
#define GUARD 0x5a

static const size_t lens[REGIONS] = { 64, 0, 1001, 20000 };

static struct rank {
	struct weft_rma_group group;
	struct weft_rma_peer peers[2];
	volatile uint32_t abort_flag;
	int to_server, to_origin; /* The peer's ends of the sockets. */
	uint32_t records, frags;  /* What an honest peer would count. */
	int registered;
	struct weft_rma_region *regions[REGIONS];
	struct weft_rma_req *reqs[REQUESTS];
} rank;

/* A small number, or one near a region's end, or one that wraps round when a length is added. */
static uint64_t near_an_edge(uint8_t byte)
{
	static const uint64_t edges[] = { 8,
					  56,
					  1000,
					  19992,
					  sizeof(struct weft_record) * WEFT_RECORDS,
					  UINT32_MAX,
					  INT64_MAX,
					  UINT64_MAX - 7 };

	return byte < 128 ? byte : edges[byte / 16 % 8] + byte % 16 - 8;
}

static void send_frame(int fd, struct weft_tcp_frame frame, const void *payload, bool is_cut)
{
	weft_tcp_frame_seal(&frame, payload);
	send(fd, &frame, sizeof(frame), MSG_NOSIGNAL);
	send(fd, payload, is_cut ? frame.len / 2 : frame.len, MSG_NOSIGNAL);
}

static struct weft_record make_record(const uint8_t *in)
{
	struct weft_record record = { .kind = in[1] % 8,
				      .slot = in[2] < 248 ? in[2] % 4 : in[2],
				      .failed = in[1] & 8,
				      .template_id = in[3] / 64,
				      .frags = rank.frags + (in[1] >= 248) - (in[1] >= 252) * 2u,
				      .region = in[3] % (REGIONS + 2),
				      .offset = near_an_edge(in[4]),
				      .len = near_an_edge(in[5]),
				      .region_offset = near_an_edge(in[6]) };
	const struct weft_rma_region *bound = rank.peers[PEER].server->slots[record.slot].region;

	/* The first bad record ends the connection, so half are near to a good signal or get. */
	if (bound && in[0] & 16) {
		record.kind = in[1] & 1 ? WEFT_RECORD_GET : WEFT_RECORD_SIGNAL;
		record.offset = (bound->len / 8 - in[4] % 8) * 8;
		record.len = in[5] % 16;
		record.region = 1;
		record.region_offset = in[6] % 8;
	}
	rank.frags = 0;
	return record;
}

/* Most records go to the next place in the ring. */
static void send_record(const uint8_t *in)
{
	uint32_t number = in[7] < 240 ? rank.records++ : rank.records + in[7] - 244u;
	struct weft_tcp_frame frame = { WEFT_TCP_FRAG, .len = sizeof(struct weft_record) };
	struct weft_record record = make_record(in);

	frame.hdr.imm = weft_put_imm(number, WEFT_RING_SLOT, 0);
	frame.hdr.offset = number % WEFT_RECORDS * sizeof(record);
	send_frame(rank.to_server, frame, &record, false);
}

static uint32_t make_imm(const uint8_t *in)
{
	uint32_t imm;

	memcpy(&imm, in + 4, sizeof(imm));
	if (in[1] >= 224)
		return imm;
	if (in[1] >= 192)
		return weft_put_imm(rank.records++, in[1] % 4, 1 + in[4] % 2);
	rank.frags += in[1] % 4 != WEFT_RING_SLOT;
	return weft_put_imm(rank.records, in[1] % 4, 0);
}

/* One that is cut off leaves the lane filling its region. */
static void send_fragment(const uint8_t *in)
{
	struct weft_tcp_frame frame = { WEFT_TCP_FRAG_ACK_NOW, .len = in[2] };
	uint8_t payload[UINT8_MAX];

	memset(payload, in[4], sizeof(payload));
	frame.hdr.imm = make_imm(in);
	frame.hdr.offset = near_an_edge(in[3]);
	send_frame(rank.to_server, frame, payload, in[0] >= 240);
}

/* An adapter has placed the bytes, so only the immediate and the length are seen. */
static void complete_write(const uint8_t *in)
{
	struct weft_conn *conn = rank.peers[PEER].server->conn;
	struct weft_lane lane = { .conn = conn,
				  .flush_bit = 1,
				  .trace = weft_ctrl_lane(conn)->trace };

	weft_conn_lock(conn);
	weft_target_on_frag(&(struct weft_ep){ .user = &lane },
			    &(struct weft_frag_hdr){ .imm = make_imm(in) },
			    (uint32_t)near_an_edge(in[2]));
	weft_conn_unlock(conn);
}

/* It also acknowledges. Most tags are those that the origin waits for. */
static void send_credit(const uint8_t *in)
{
	const struct weft_rma_origin *origin = rank.peers[PEER].origin;
	struct weft_tcp_frame frame = { WEFT_TCP_CTRL, .len = sizeof(struct weft_ctrl_msg) };
	struct weft_ctrl_msg msg = { .kind = in[7] < 224 ? WEFT_CTRL_CREDIT : in[7] % 12,
				     .memory = in[1] < 192 ? 0 : in[1] % 8,
				     .slot = (uint16_t)(in[2] < 240 ? in[2] % 4 : in[2] + 8) };

	msg.tag = (int32_t)(in[3] < 192 ? origin->bindings.records[msg.slot % WEFT_SLOTS]
					: origin->records + in[3] - 224u);
	msg.capacity = near_an_edge(in[4]);
	frame.delivered = weft_ctrl_lane(origin->conn)->posted + (in[5] == UINT8_MAX);
	send_frame(rank.to_origin, frame, &msg, false);
}

static void start_operation(const uint8_t *in)
{
	struct weft_rma_req **req = &rank.reqs[in[1] % REQUESTS];
	struct weft_rma_op op = { .rank = PEER,
				  .len = near_an_edge(in[2]),
				  .local = rank.regions[in[3] % REGIONS],
				  .remote = rank.regions[in[3] / REGIONS % REGIONS],
				  .local_offset = near_an_edge(in[4]),
				  .remote_offset = near_an_edge(in[5]),
				  .signal = in[6] & 1 ? rank.regions[in[6] / 2 % REGIONS] : NULL,
				  .signal_offset = near_an_edge(in[7]) & ~UINT64_C(7) };

	if (!*req)
		(in[1] & 128 ? weft_rma_get : weft_rma_put)(&rank.group, &op, req);
	else if (weft_rma_test(*req) != -EAGAIN)
		*req = NULL;
}

static void register_next(void)
{
	size_t len = lens[rank.registered];
	char *block = malloc(len + 2 * GUARD_BYTES);
	struct weft_range range = { block + GUARD_BYTES, len, .dmabuf_fd = -1 };

	memset(block, GUARD, len + 2 * GUARD_BYTES);
	ASAN_POISON_MEMORY_REGION(block, GUARD_BYTES);
	ASAN_POISON_MEMORY_REGION(block + GUARD_BYTES + len, GUARD_BYTES);
	require(!weft_rma_register(&rank.group, &range, false, &rank.regions[rank.registered++]));
}

/* The abort flag spares the wait for operations that the peer will never acknowledge. */
static void deregister(int index)
{
	char *block = rank.regions[index]->data - GUARD_BYTES;

	rank.abort_flag = 1;
	weft_rma_deregister(rank.regions[index]);
	rank.abort_flag = 0;
	rank.regions[index] = NULL;
	ASAN_UNPOISON_MEMORY_REGION(block, lens[index] + 2 * GUARD_BYTES);
	require(all_bytes_are(block, GUARD_BYTES, GUARD) &&
		all_bytes_are(block + GUARD_BYTES + lens[index], GUARD_BYTES, GUARD));
	free(block);
}

static void change_regions(const uint8_t *in)
{
	if (in[1] & 128 && rank.regions[in[1] % REGIONS])
		deregister(in[1] % REGIONS);
	else if (rank.registered < REGIONS)
		register_next();
}

/* A server that never rests has no task to kick. */
static void make_progress(void)
{
	rank.peers[PEER].server->active_at = 0;
	weft_rma_progress(&rank.group);
	discard_replies(rank.to_server);
	discard_replies(rank.to_origin);
}

static struct weft_conn *create_conn(bool sender, bool one_sided, int *peer_fd)
{
	struct weft_conn *conn;

	require(!weft_conn_create(&device, sender, &conn));
	conn->rma = true;
	*peer_fd = establish(conn, one_sided);
	return conn;
}

/* Make what a group has once it has connected to its peer both ways. */
static void open_rank(bool one_sided)
{
	struct weft_rma_origin *origin = calloc(1, sizeof(*origin));
	struct weft_server *server = calloc(1, sizeof(*server));
	struct weft_rma_group *group = &rank.group;

	rank = (struct rank){ .group = { .device = &device,
					 .ranks = 2,
					 .peers = rank.peers,
					 .abort_flag = &rank.abort_flag,
					 .servers = server,
					 .thread.ticking = true },
			      .peers[PEER] = { .origin = origin, .server = server } };
	origin->group = server->group = group;
	origin->rank = server->rank = PEER;
	origin->connected = server->connected = true;
	server->target.active = true;
	STAILQ_INIT(&origin->queued);
	STAILQ_INIT(&origin->replies);
	STAILQ_INIT(&origin->gets);
	origin->conn = create_conn(true, one_sided, &rank.to_origin);
	server->conn = create_conn(false, one_sided, &rank.to_server);
	server->conn->target = &server->target;
	require(!weft_rma_ring_create(group, &origin->ring, &origin->ring_mr));
	require(!weft_rma_ring_create(group, &server->target.ring, &server->ring_mr));
	weft_conn_lock(server->conn);
	weft_target_expose(server->conn, WEFT_RING_SLOT, 0, server->target.ring,
			   sizeof(server->target.ring->records), NULL);
	weft_conn_unlock(server->conn);
	register_next();
}

static void close_rank(void)
{
	struct weft_rma_origin *origin = rank.peers[PEER].origin;
	struct weft_server *server = rank.peers[PEER].server;

	for (int i = 0; i < REGIONS; i++)
		if (rank.regions[i])
			deregister(i);
	weft_conn_lock(server->conn);
	weft_target_shut_down(server->conn);
	weft_conn_unlock(server->conn);
	weft_conn_destroy(server->conn);
	weft_conn_destroy(origin->conn);
	weft_rma_ring_destroy(origin->ring, origin->ring_mr);
	weft_rma_ring_destroy(server->target.ring, server->ring_mr);
	weft_rma_reqs_destroy(&rank.group);
	free(server);
	free(origin);
	close(rank.to_server);
	close(rank.to_origin);
}

static void take_step(const uint8_t *in)
{
	static void (*const steps[])(
		const uint8_t *in) = { send_record, send_record,     send_fragment,  complete_write,
				       send_credit, start_operation, change_regions, send_record };

	steps[in[0] % WEFT_ARRAY_SIZE(steps)](in);
	if (!(in[0] & 8))
		make_progress();
}

/* Random steps seldom get as far: both ends have slots bound, and a put and a get are open. */
static void open_honestly(void)
{
	register_next();
	register_next();
	for (uint8_t slot = 1; slot <= 3; slot++)
		send_record((uint8_t[8]){ [1] = WEFT_RECORD_BIND, slot, slot });
	send_credit((uint8_t[8]){ [2] = WEFT_RING_SLOT });
	start_operation((uint8_t[8]){ [1] = 0, 8 });
	make_progress();
	send_credit((uint8_t[8]){ [2] = 1, [4] = 64 });
	start_operation((uint8_t[8]){ [1] = 129, 8 });
	make_progress();
	require(rank.peers[PEER].origin->open_gets == 1 &&
		rank.peers[PEER].server->slots[3].region);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size)
		return 0;
	open_rank(data[0] & 1);
	if (data[0] & 6)
		open_honestly();
	for (size_t at = 1; at + 8 <= size && at < (size_t)8 * MAX_STEPS; at += 8)
		take_step(data + at);
	close_rank();
	return 0;
}
