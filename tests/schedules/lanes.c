/*
 * Lanes that take every liberty that net/transport.h allows. An item is read from its buffer,
 * carried, acknowledged and consumed in separate steps, and what has been read goes on after a
 * fence.
 */
#include <stdlib.h>

#include "base/ordered.h"
#include "base/socket.h"
#include "base/text.h"
#include "net/conn.h"
#include "tests/schedules/world.h"

#define WIRES 96
#define ITEMS 512

struct item {
	enum {
		PIECE,
		NOTE,
		PROBE,
		ACK,
		END
	} kind;
	struct weft_frag piece;
	struct weft_ctrl_msg note;
	char *copy;
	uint32_t count; /* ACK */
	uint32_t done;  /* bytes that are in place */
	struct weft_frag_dest spot;
};

/* One end, and what it has sent: consumed or acked <= carried <= launched <= queued. */
struct end {
	struct weft_ep lane;
	struct link *link;
	struct end *peer;
	struct wire *wire;
	bool used, open, sender, threaded, aimed, fenced;
	int err;
	uint32_t queued, launched, carried, acked, reaped, consumed;
	uint32_t acked_before;
	uint64_t awaited_at;
	struct item items[ITEMS];
};

struct wire {
	bool one_sided;
	uint32_t serial; /* 0 while free */
	struct end ends[2];
};

static struct wire wires[WIRES];
static struct wire *live[WIRES];
static size_t live_count;

static struct end *end_of(struct weft_ep *lane)
{
	return WEFT_CONTAINER_OF(lane, struct end, lane);
}

static struct item *item_at(struct end *end, uint32_t number)
{
	return &end->items[number % ITEMS];
}

static struct wire *new_wire(bool one_sided)
{
	static uint32_t serial;
	struct wire *wire = wires;

	while (wire->serial)
		CHECK(++wire < wires + WIRES);
	wire->one_sided = one_sided;
	wire->serial = ++serial;
	for (int i = 0; i < 2; i++) {
		memset(&wire->ends[i], 0, offsetof(struct end, items));
		wire->ends[i].peer = &wire->ends[!i];
		wire->ends[i].wire = wire;
	}
	return live[live_count++] = wire;
}

int socket_pair(struct link *near, struct link *far)
{
	struct wire *wire = new_wire(false);

	wire->ends[0].link = near;
	wire->ends[1].link = far;
	wire->ends[0].used = wire->ends[1].used = wire->ends[0].open = wire->ends[1].open = true;
	return 2 * (int)(wire - wires);
}

static struct end *socket_end(int fd)
{
	CHECK(wires[fd / 2].serial && wires[fd / 2].ends[fd % 2].open);
	return &wires[fd / 2].ends[fd % 2];
}

static struct item *queue(struct end *end, int kind)
{
	struct item *item = item_at(end, end->queued++);

	CHECK(end->queued - WEFT_MIN(end->consumed, end->acked) <= ITEMS);
	*item = (struct item){ .kind = kind };
	return item;
}

static bool is_full(const struct end *end, unsigned count)
{
	return end->queued + count - WEFT_MIN(end->consumed, end->acked) > ITEMS - 32;
}

static void launch(struct end *end)
{
	struct item *item = item_at(end, end->launched++);

	if (item->kind != PIECE)
		return;
	item->copy = malloc(item->piece.len + 1);
	CHECK(item->copy);
	if (item->piece.len)
		memcpy(item->copy, item->piece.data, item->piece.len);
	end->lane.launched++;
}

static void shut(struct end *end)
{
	if (end->fenced)
		return;
	end->fenced = true;
	end->queued = end->launched;
	if (!end->wire->one_sided && !end->err) {
		queue(end, END);
		launch(end);
	}
}

void weft_socket_close(int fd)
{
	if (fd < 0)
		return;
	shut(socket_end(fd));
	socket_end(fd)->open = false;
}

bool socket_is_reset(int fd)
{
	return socket_end(fd)->err;
}

bool socket_is_ready(int fd, uint32_t events)
{
	const struct end *end = socket_end(fd);

	return end->err || end->peer->consumed != end->peer->carried ||
	       (events & EPOLLOUT && end->launched != end->queued);
}

static uint32_t key_of(const struct weft_rail *rail)
{
	return 1 + (uint32_t)(((const struct link *)rail)->host * PORTS +
			      ((const struct link *)rail)->index);
}

static uint32_t next_bytes(const struct item *item, size_t most)
{
	return (uint32_t)WEFT_MIN(item->piece.len - item->done, most);
}

/* An adapter places a write line by line, and only then completes it. */
static bool place_lines(struct end *end, struct item *item)
{
	uint32_t len = next_bytes(item, (1 + draw(4)) * LINE);
	char *target;

	if (!len)
		return false;
	CHECK(item->piece.rkey == key_of(&end->peer->link->rail));
	memcpy(&target, &item->piece.remote_addr, sizeof(target));
	memcpy(target + item->done, item->copy + item->done, len);
	item->done += len;
	world.seen[LATE_WRITE] += end->fenced;
	return true;
}

static bool carry(struct end *end)
{
	struct item *item = item_at(end, end->carried);
	struct end *peer = end->peer;

	if (end->carried == end->launched || !peer->used || peer->peer != end ||
	    !passes(end->link, peer->link))
		return false;
	if (peer->fenced || peer->err) {
		/* A socket is reset. An adapter gives up only after a long time, if at all. */
		if (end->err || !passes(peer->link, end->link) ||
		    (end->wire->one_sided && draw(256)))
			return false;
		end->err = -ECONNRESET;
	} else if (!end->wire->one_sided || item->kind != PIECE || !place_lines(end, item)) {
		end->carried++;
	}
	return true;
}

static int consume_bytes(struct end *end, struct item *item)
{
	uint32_t len = next_bytes(item, draw(2) ? 8 + 8 * draw(64) : 8192);
	int err = item->done ? 0
			     : end->lane.upcalls->get_dest(&end->lane, &item->piece.hdr,
							   item->piece.len, &item->spot);

	if (err)
		return err;
	/* A read promises no order, so where none was asked for the far end of it comes first. */
	if (len && !item->spot.ordered)
		memcpy(item->spot.data + item->piece.len - item->done - len,
		       item->copy + item->piece.len - item->done - len, len);
	else if (len)
		weft_ordered_copy(item->spot.data + item->done, item->copy + item->done, len);
	item->done += len;
	return item->done < item->piece.len ? -EAGAIN : 0;
}

static void acknowledge(struct end *end)
{
	if (!end->sender && !end->wire->one_sided && !is_full(end, 1))
		queue(end, ACK)->count = end->lane.delivered;
}

static int consume_piece(struct end *end, struct item *item)
{
	struct weft_frag_hdr ticket = { .imm = item->piece.hdr.imm };
	int err = end->wire->one_sided ? 0 : consume_bytes(end, item);

	if (!err)
		err = end->lane.upcalls->on_frag(&end->lane,
						 end->wire->one_sided ? &ticket : &item->piece.hdr,
						 item->piece.len);
	if (err)
		return err;
	end->lane.delivered++;
	if (item->piece.ack_now)
		acknowledge(end);
	return 0;
}

/* Take in the next item, or some of it. A fence takes no more notes. */
static int consume(struct end *end)
{
	struct item *item = item_at(end->peer, end->peer->consumed);
	int err = 0;

	if (item->kind == END)
		return -ESHUTDOWN;
	if (item->kind == PIECE)
		err = consume_piece(end, item);
	if (err)
		return err == -EAGAIN ? 0 : err;
	end->peer->consumed++;
	free(item->copy);
	item->copy = NULL;
	if (item->kind == ACK)
		end->lane.delivered = item->count;
	if (item->kind != NOTE || end->fenced)
		return 0;
	if (item->note.kind == WEFT_CTRL_FENCE) {
		const struct weft_conn *conn = ((struct weft_path *)end->lane.user)->conn;

		world.seen[FENCE_BY_RDMA] += !weft_path_up(conn->paths);
		world.seen[MENDED_UNATTENDED] += world.receiver_away;
	}
	return end->lane.upcalls->on_ctrl(&end->lane, &item->note);
}

static void reap(struct end *end)
{
	for (; end->wire->one_sided && end->reaped != end->acked; end->reaped++)
		end->lane.delivered += end->sender && item_at(end, end->reaped)->kind == PIECE;
}

static int drive(struct end *end)
{
	int err = 0;

	reap(end);
	while (!end->wire->one_sided && end->launched != end->queued && draw(4))
		launch(end);
	for (size_t most = 1 + draw(16); !err && most && end->peer->consumed != end->peer->carried;
	     most--)
		err = consume(end);
	CHECK(err != -EPROTO);
	return err ? err : end->err;
}

static bool step_end(struct end *end)
{
	switch (draw(4)) {
	case 0:
		if (end->launched == end->queued || end->err ||
		    !(end->wire->one_sided || end->threaded))
			return false;
		launch(end);
		return true;
	case 1:
		return carry(end);
	case 2:
		if (end->acked == end->carried || !end->peer->used ||
		    !passes(end->peer->link, end->link))
			return false;
		end->acked = end->carried;
		return true;
	default:
		if (!end->threaded || end->fenced || end->err ||
		    end->peer->consumed == end->peer->carried ||
		    world.now < world.hosts[end->link->host].stopped_until)
			return false;
		end->err = drive(end);
		return true;
	}
}

static bool is_aimed_at(const struct wire *wire)
{
	for (size_t at = 0; at < live_count; at++)
		if (live[at]->ends[0].peer == wire->ends && live[at]->ends[0].open)
			return true;
	return false;
}

static void free_wire(size_t at)
{
	for (struct end *end = live[at]->ends; end < live[at]->ends + 2; end++)
		for (uint32_t i = end->consumed; i != end->launched; i++)
			free(item_at(end, i)->copy);
	for (size_t i = 0; i < live_count; i++)
		if (live[i]->one_sided && live[i]->ends[0].peer == live[at]->ends)
			live[i]->ends[0].peer = &live[i]->ends[1];
	live[at]->serial = 0;
	live[at] = live[--live_count];
}

bool step_wires(void)
{
	bool any = false;

	for (size_t at = 0; at < live_count; at++) {
		struct end *ends = live[at]->ends;

		if (!ends[0].open && !ends[1].open && !is_aimed_at(live[at]))
			free_wire(at);
		else
			for (int i = 0; i < 2; i++)
				any |= ends[i].used && step_end(&ends[i]);
	}
	return any;
}

/* Either end may be the only one to know. */
void break_a_wire(void)
{
	struct end *ends = live_count ? live[draw(live_count)]->ends : NULL;

	for (size_t i = 0, which = 1 + draw(3); ends && i < 2; i++)
		if (which >> i & 1 && ends[i].used)
			ends[i].err = -ECONNRESET;
}

static const struct weft_lane_ops socket_ops, qp_ops;

static int open_lane(struct weft_rail *rail, const struct weft_ep_args *args, struct weft_ep **out,
		     char why[WEFT_WHY_BYTES])
{
	bool places = rail->transport->one_sided;
	struct end *end = places ? new_wire(true)->ends : socket_end(args->fd);

	*why = '\0';
	end->lane = (struct weft_ep){ .ops = places ? &qp_ops : &socket_ops,
				      .rail = rail,
				      .upcalls = args->upcalls,
				      .user = args->user,
				      .depth = places || args->thread >= 0 ? 4 : 8,
				      .min_frag = places ? 2 * LINE : 8 * LINE,
				      .max_frag = places ? 8 * LINE : 32 * LINE,
				      .launched = args->first_count,
				      .delivered = args->first_count,
				      .why = "broken" };
	end->link = (struct link *)rail;
	end->used = end->open = true;
	end->sender = args->sender;
	end->threaded = args->thread >= 0;
	world.lanes++;
	*out = &end->lane;
	return 0;
}

static int pin(struct weft_rail *rail, const struct weft_range *pages, struct weft_rail_mr *out,
	       char why[WEFT_WHY_BYTES])
{
	*why = '\0';
	*out = (struct weft_rail_mr){ pages->data, key_of(rail), key_of(rail) };
	world.pins++;
	return 0;
}

static void unpin(struct weft_rail_mr *pinned)
{
	world.pins -= pinned->object != NULL;
}

static void locate(struct weft_rail *rail, struct weft_rail_addr *own)
{
	own->bytes[0] = (uint8_t)((struct link *)rail)->index;
}

static enum weft_affinity affinity(const struct weft_rail_addr *own,
				   const struct weft_rail_addr *peer)
{
	return own->bytes[0] == peer->bytes[0] ? WEFT_SAME_SUBNET : WEFT_ROUTED;
}

struct address {
	struct wire *wire;
	uint32_t serial;
};

static bool describe(struct weft_ep *lane, struct weft_ep_addr *own)
{
	struct end *end = end_of(lane);

	memcpy(own, &(struct address){ end->wire, end->wire->serial }, sizeof(struct address));
	return end->sender || end->aimed;
}

static uint64_t silence(struct weft_ep *lane, uint64_t now)
{
	struct end *end = end_of(lane);
	bool awaiting = end->acked != end->queued;

	if (!awaiting && !is_full(end, 1))
		queue(end, PROBE);
	while (!end->wire->one_sided && end->launched != end->queued)
		launch(end);
	if (!awaiting || !end->awaited_at || end->acked != end->acked_before)
		end->awaited_at = now;
	end->acked_before = end->acked;
	return now - end->awaited_at;
}

/* Each end began on a wire of its own; connecting crosses the two. */
static int connect_lane(struct weft_ep *lane, const struct weft_ep_addr *peer)
{
	struct end *end = end_of(lane);
	struct address far;

	memcpy(&far, peer, sizeof(far));
	if (!draw(3))
		return -EAGAIN;
	if (!end->aimed && far.wire->serial == far.serial)
		end->peer = far.wire->ends;
	end->aimed = true;
	if (!end->sender || end->acked)
		return 0;
	if (end->err || silence(lane, world.now) >= (uint64_t)world.config.stall_ms * WEFT_MSEC)
		return -ETIMEDOUT;
	return -EAGAIN;
}

static int put(struct weft_ep *lane, const struct weft_frag *piece)
{
	struct end *end = end_of(lane);
	const struct weft_path *path = lane->user;
	bool again = path && weft_replay_pending(path->conn);

	CHECK(!end->fenced && (!piece->hdr.imm || piece->hdr.offset % LINE == 0));
	CHECK(!piece->len ||
	      (end->wire->one_sided
		       ? piece->lkey == key_of(lane->rail)
		       : (uintptr_t)piece->data - (uintptr_t)world.gpu >= world.gpu_bytes));
	queue(end, PIECE)->piece = *piece;
	if (!path) /* the test of the contract has no connection */
		return 0;
	world.seen[SENT_AGAIN] += again;
	world.seen[SPARE_USED] += weft_path_number(path) == WEFT_BACKUP_LANE;
	world.seen[DROPPED_TO_TCP] += path->conn->rdma && !end->wire->one_sided;
	if (again && !draw(8)) {
		world.seen[FAULT_IN_REPLAY]++;
		end->err = -ECONNRESET;
	}
	return 0;
}

static int tell(struct weft_ep *lane, const void *notes, unsigned count)
{
	struct end *end = end_of(lane);

	CHECK(!end->fenced && !end->threaded);
	if (is_full(end, count + 1) || (end->launched != end->queued && !draw(4)))
		return -EAGAIN;
	acknowledge(end);
	for (unsigned i = 0; i < count; i++)
		queue(end, NOTE)->note = ((const struct weft_ctrl_msg *)notes)[i];
	while (!end->wire->one_sided && end->launched != end->queued && draw(16))
		launch(end);
	return 0;
}

static int poll_lane(struct weft_ep *lane)
{
	struct end *end = end_of(lane);

	CHECK(!end->fenced);
	return end->threaded ? end->err : drive(end);
}

static uint32_t waits_for(struct weft_ep *lane, int *fd)
{
	struct end *end = end_of(lane);

	*fd = 2 * (int)(end->wire - wires) + (end != end->wire->ends);
	return EPOLLIN | (end->launched != end->queued ? EPOLLOUT : 0);
}

static void fence(struct weft_ep *lane)
{
	struct end *end = end_of(lane);

	CHECK(!end->fenced);
	shut(end);
	reap(end);
	while (end->wire->one_sided && !end->sender && end->peer->consumed != end->peer->carried)
		CHECK(!consume(end));
	world.seen[LOST_ACK] += end->sender && end->peer->used &&
				(int32_t)(end->peer->lane.delivered - lane->delivered) > 0;
}

static void close_lane(struct weft_ep *lane)
{
	CHECK(end_of(lane)->fenced && end_of(lane)->open);
	end_of(lane)->open = false;
	world.lanes--;
}

#define COMMON_OPS                                                                                 \
	.post_frag = put, .send_ctrl = tell, .poll = poll_lane, .unacked_ns = silence,             \
	.fence = fence, .close = close_lane

static const struct weft_lane_ops socket_ops = { COMMON_OPS, .poll_events = waits_for };
static const struct weft_lane_ops qp_ops = { COMMON_OPS, .get_address = describe,
					     .connect = connect_lane };

static const struct weft_rail_ops tcp_rail_ops = { .create_ep = open_lane };
static const struct weft_rail_ops rdma_rail_ops = {
	.create_ep = open_lane,
	.reg_mr = pin,
	.dereg_mr = unpin,
	.get_address = locate,
	.affinity = affinity,
};

const struct weft_transport fake_sockets = { .name = "tcp",
					     .bit = WEFT_TCP,
					     .rail_ops = &tcp_rail_ops };
const struct weft_transport fake_ports = {
	.name = "ib", .title = "RDMA", .bit = WEFT_IB, .one_sided = true, .rail_ops = &rdma_rail_ops
};
