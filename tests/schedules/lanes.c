/*
 * Fake transports that take every liberty that net/transport.h allows. An item is read from its
 * buffer, carried, acknowledged and consumed in separate steps. An item that has been read is still
 * carried after its sender's fence.
 */
#include <stdlib.h>

#include "base/ordered.h"
#include "base/socket.h"
#include "net/conn/tx.h"
#include "tests/schedules/world.h"

#define WIRES 1024
#define ITEMS 512

struct item {
	enum {
		FRAG,
		CTRL,
		KEEPALIVE,
		ACK,
		FIN
	} kind;
	struct weft_frag frag;
	struct weft_ctrl_msg msg;
	char *copy;
	uint32_t count; /* ACK */
	uint32_t done;  /* How many bytes are in place. */
	struct weft_frag_dest dest;
	bool corrupt; /* A socket's bytes were changed on the way. */
};

/* An endpoint and the items it has sent. consumed and acked <= carried <= launched <= queued. */
struct end {
	struct weft_ep ep;
	struct link *link;
	struct end *peer;
	struct wire *wire;
	bool used, open, sender, threaded, connected, fenced, corked, rma;
	int err;
	uint32_t queued, launched, carried, acked, reaped, consumed;
	uint64_t patience, tested_at;
	struct item items[ITEMS];
};

struct wire {
	bool one_sided;
	uint32_t serial; /* 0 while free */
	uint64_t slow_until;
	struct end ends[2];
};

static struct wire wires[WIRES];
static struct wire *live[WIRES];
static size_t live_count;

static struct end *end_of(struct weft_ep *ep)
{
	return WEFT_CONTAINER_OF(ep, struct end, ep);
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
	wire->slow_until = 0;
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

	if (item->kind != FRAG)
		return;
	CHECK(!item->frag.len || !end->wire->one_sided ||
	      adapter_reaches(end->ep.rail, item->frag.lkey, (uintptr_t)item->frag.data,
			      item->frag.len));
	item->copy = malloc(item->frag.len + 1);
	CHECK(item->copy);
	if (item->frag.len)
		memcpy(item->copy, item->frag.data, item->frag.len);
	end->ep.launched++;
}

static void shut(struct end *end)
{
	if (end->fenced)
		return;
	end->fenced = true;
	end->queued = end->launched;
	if (!end->wire->one_sided && !end->err) {
		queue(end, FIN);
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

bool socket_is_filling(const char *start, size_t len)
{
	for (size_t at = 0; at < 2 * live_count; at++) {
		struct end *end = &live[at / 2]->ends[at % 2];
		const struct item *item = item_at(end, end->consumed);

		if (!end->wire->one_sided && end->consumed != end->carried && item->done &&
		    (uintptr_t)item->dest.data - (uintptr_t)start < len)
			return true;
	}
	return false;
}

static uint32_t next_bytes(const struct item *item, size_t most)
{
	return (uint32_t)WEFT_MIN(item->frag.len - item->done, most);
}

/* Only a put may find its memory deregistered. The origin hears why, if the answer gets back. */
static void refuse_key(struct end *end)
{
	CHECK(end->rma);
	world.seen[DEAD_KEY_REFUSED]++;
	end->peer->err = -EIO;
	if (end->err || !passes(end->peer->link, end->link))
		return;
	end->err = -EIO;
	end->ep.memory_fault = true;
}

/* An adapter places a write line by line, and only then completes it. */
static bool place_lines(struct end *end, struct item *item)
{
	uint32_t len = next_bytes(item, (1 + draw(4)) * LINE);
	uint64_t address = item->frag.remote_addr + item->done;

	if (!len)
		return false;
	if (!adapter_reaches(&end->peer->link->rail, item->frag.rkey, address, len)) {
		refuse_key(end);
		return true;
	}
	adapter_write(&end->peer->link->rail, address, item->copy + item->done, len);
	item->done += len;
	world.seen[LATE_WRITE] += end->fenced;
	return true;
}

static bool carry(struct end *end)
{
	struct item *item = item_at(end, end->carried);
	struct end *peer = end->peer;

	if (end->carried == end->launched || !peer->used || peer->peer != end ||
	    !passes(end->link, peer->link) || (world.now < end->wire->slow_until && draw(32)))
		return false;
	/* An adapter has only so many receives posted. */
	if (end->wire->one_sided && !peer->fenced && end->carried - end->consumed >= ITEMS / 2)
		return false;
	item->corrupt = !end->wire->one_sided && world.now < end->link->corrupts_until &&
			item->kind != FIN && !draw(4);
	if (peer->fenced || peer->err) {
		/* A socket is reset. An adapter gives up only after a long time, if at all. */
		if (end->err || !passes(peer->link, end->link) ||
		    (end->wire->one_sided && draw(256)))
			return false;
		end->err = -ECONNRESET;
	} else if (!end->wire->one_sided || item->kind != FRAG || !place_lines(end, item)) {
		end->carried++;
	}
	return true;
}

static int consume_bytes(struct end *end, struct item *item)
{
	uint32_t len = next_bytes(item, draw(2) ? 8 + 8 * draw(64) : 8192);
	int err = item->done ? 0
			     : end->ep.upcalls->get_dest(&end->ep, &item->frag.hdr, item->frag.len,
							 &item->dest);

	if (err)
		return err;
	item->done += len;
	if (item->dest.ordered || weft_may_be_ll(item->copy, item->frag.len)) {
		if (item->done == item->frag.len && !item->corrupt)
			weft_ordered_copy(item->dest.data, item->copy, item->frag.len);
	} else if (len) {
		/*
		 * A read promises no order, so the last bytes land first. They are not yet checked.
		 */
		size_t at = item->frag.len - item->done;

		memcpy(item->dest.data + at, item->copy + at, len);
		((uint8_t *)item->dest.data)[at] ^= item->corrupt;
	}
	return item->done < item->frag.len ? -EAGAIN : 0;
}

static void acknowledge(struct end *end)
{
	if (!end->sender && !end->wire->one_sided && !is_full(end, 1))
		queue(end, ACK)->count = end->ep.delivered;
}

static int consume_frag(struct end *end, struct item *item)
{
	struct weft_frag_hdr imm_only = { .imm = item->frag.hdr.imm };
	int err = end->wire->one_sided ? 0 : consume_bytes(end, item);

	if (!err && item->corrupt)
		return -EBADMSG;
	if (!err)
		err = end->ep.upcalls->on_frag(&end->ep,
					       end->wire->one_sided ? &imm_only : &item->frag.hdr,
					       item->frag.len);
	if (err)
		return err;
	end->ep.delivered++;
	if (item->frag.ack_now)
		acknowledge(end);
	return 0;
}

/* Take in the next item, or some of it. A fenced endpoint takes no control message. */
static int consume(struct end *end)
{
	struct item *item = item_at(end->peer, end->peer->consumed);
	int err = 0;

	if (item->kind == FIN)
		return -ESHUTDOWN;
	if (item->kind == FRAG)
		err = consume_frag(end, item);
	else if (item->corrupt)
		err = -EBADMSG;
	if (err == -EBADMSG && !end->err) {
		world.seen[CORRUPTED]++;
		end->err = err;
		/* The far end may hear why. */
		if (end->peer->used && !end->peer->err && draw(2))
			end->peer->err = err;
	}
	if (err)
		return err == -EAGAIN ? 0 : err;
	end->peer->consumed++;
	free(item->copy);
	item->copy = NULL;
	if (item->kind == ACK)
		end->ep.delivered = item->count;
	if (item->kind != CTRL || end->fenced)
		return 0;
	if (item->msg.kind == WEFT_CTRL_FENCE) {
		const struct weft_conn *conn = ((struct weft_lane *)end->ep.user)->conn;

		world.seen[FENCE_BY_RDMA] += !weft_ctrl_lane_is_up(conn);
		world.seen[FENCED_WITH_OWNER_AWAY] += world.receiver_away;
	}
	return end->ep.upcalls->on_ctrl(&end->ep, &item->msg);
}

static void reap(struct end *end)
{
	for (; end->wire->one_sided && end->reaped != end->acked; end->reaped++)
		end->ep.delivered += end->sender && item_at(end, end->reaped)->kind == FRAG;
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
	CHECK(err != -EPROTO || world.peer_lies);
	return err ? err : end->err;
}

static bool step_end(struct end *end)
{
	CHECK(!end->corked || end->fenced);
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

static bool has_open_peer(const struct wire *wire)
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

		if (!ends[0].open && !ends[1].open && !has_open_peer(live[at]))
			free_wire(at);
		else
			for (int i = 0; i < 2; i++)
				any |= ends[i].used && step_end(&ends[i]);
	}
	return any;
}

/* The error shows at either end, or at both. */
void break_a_wire(void)
{
	struct end *ends = live_count ? live[draw(live_count)]->ends : NULL;

	for (size_t i = 0, which = 1 + draw(3); ends && i < 2; i++)
		if (which >> i & 1 && ends[i].used)
			ends[i].err = -ECONNRESET;
}

void slow_a_wire(uint64_t until)
{
	if (live_count)
		live[draw(live_count)]->slow_until = until;
}

static const struct weft_lane_ops socket_ops, qp_ops;

static int create_ep(struct weft_rail *rail, const struct weft_ep_args *args, struct weft_ep **out,
		     char why[WEFT_WHY_BYTES])
{
	bool one_sided = rail->transport->one_sided;
	struct end *end;

	why[0] = 0;
	if (args->flusher) {
		*out = adapter_open_loopback(rail);
		return 0;
	}
	end = one_sided ? new_wire(true)->ends : socket_end(args->fd);
	end->ep = (struct weft_ep){ .ops = one_sided ? &qp_ops : &socket_ops,
				    .rail = rail,
				    .upcalls = args->upcalls,
				    .user = args->user,
				    .depth = one_sided || args->worker ? 4 : world.ctrl_depth,
				    .min_frag = one_sided ? 2 * LINE : 8 * LINE,
				    .max_frag = one_sided ? 8 * LINE : 32 * LINE,
				    .launched = args->first_count,
				    .delivered = args->first_count,
				    .why = "broken" };
	end->link = (struct link *)rail;
	end->used = end->open = true;
	end->sender = args->sender;
	end->rma = args->user && ((struct weft_lane *)args->user)->conn->rma;
	end->patience = args->patience;
	end->threaded = args->thread >= 0;
	world.lanes++;
	*out = &end->ep;
	return 0;
}

static void get_rail_address(struct weft_rail *rail, struct weft_rail_addr *own)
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

static bool get_ep_address(struct weft_ep *ep, struct weft_ep_addr *own)
{
	struct end *end = end_of(ep);

	memcpy(own, &(struct address){ end->wire, end->wire->serial }, sizeof(struct address));
	return end->sender || end->connected;
}

static struct weft_ep_progress get_progress(struct weft_ep *ep)
{
	const struct end *end = end_of(ep);

	return (struct weft_ep_progress){ .acks = end->acked, .owed = end->acked != end->queued };
}

static void keepalive(struct weft_ep *ep)
{
	struct end *end = end_of(ep);

	CHECK(!end->fenced);
	if (!is_full(end, 64))
		queue(end, KEEPALIVE);
	while (!end->wire->one_sided && end->launched != end->queued)
		launch(end);
}

/* Each end began on a wire of its own; connecting crosses the two. */
static int connect_ep(struct weft_ep *ep, const struct weft_ep_addr *peer)
{
	struct end *end = end_of(ep);
	struct address far;

	memcpy(&far, peer, sizeof(far));
	if (!draw(3))
		return -EAGAIN;
	if (!end->connected && far.wire->serial == far.serial)
		end->peer = far.wire->ends;
	end->connected = true;
	if (!end->sender || end->acked)
		return 0;
	if (!end->queued) {
		end->tested_at = world.now;
		keepalive(ep);
	}
	return end->err || world.now - end->tested_at >= end->patience ? -ETIMEDOUT : -EAGAIN;
}

static int post_frag(struct weft_ep *ep, const struct weft_frag *frag)
{
	struct end *end = end_of(ep);
	const struct weft_lane *lane = ep->user;
	bool retransmitting = lane && lane->conn->tx->requeued;

	CHECK(!end->fenced && (end->rma || !frag->hdr.imm || frag->hdr.offset % LINE == 0));
	CHECK(!frag->len || (end->wire->one_sided ? frag->in_gpu == is_in_gpu(frag->data)
						  : !is_in_gpu(frag->data)));
	queue(end, FRAG)->frag = *frag;
	if (!lane) /* The test of the contract has no connection. */
		return 0;
	world.seen[RETRANSMITTED] += retransmitting;
	world.seen[BACKUP_USED] += weft_lane_number(lane) == WEFT_BACKUP_LANE;
	world.seen[DROPPED_TO_TCP] += lane->conn->agreed.has_one_sided && !end->wire->one_sided;
	world.seen[EXTRA_LANE_USED] += !!(lane->conn->extra & weft_lane_bit(lane));
	if (retransmitting && !draw(8)) {
		world.seen[FAULT_IN_RETRANSMIT]++;
		end->err = -ECONNRESET;
	}
	return 0;
}

static int cork(struct weft_ep *ep, bool corked)
{
	struct end *end = end_of(ep);

	CHECK(!end->fenced && end->sender && end->corked != corked);
	end->corked = corked;
	return 0;
}

static int send_ctrl(struct weft_ep *ep, const void *msgs, unsigned count)
{
	struct end *end = end_of(ep);

	CHECK(!end->fenced && !end->threaded && !end->corked);
	if (is_full(end, count + 1) || (end->launched != end->queued && !draw(4)))
		return -EAGAIN;
	acknowledge(end);
	for (unsigned i = 0; i < count; i++)
		queue(end, CTRL)->msg = ((const struct weft_ctrl_msg *)msgs)[i];
	while (!end->wire->one_sided && end->launched != end->queued && draw(16))
		launch(end);
	return 0;
}

static int poll_ep(struct weft_ep *ep)
{
	struct end *end = end_of(ep);

	CHECK(!end->fenced && !end->corked);
	world.seen[SUSPECT_LANE_WORKED] +=
		ep->user && ((struct weft_lane *)ep->user)->suspect && end->acked == end->queued;
	return end->threaded ? end->err : drive(end);
}

static uint32_t poll_events(struct weft_ep *ep, int *fd)
{
	struct end *end = end_of(ep);

	*fd = 2 * (int)(end->wire - wires) + (end != end->wire->ends);
	return EPOLLIN | (end->launched != end->queued ? EPOLLOUT : 0);
}

static struct weft_acks get_acks(struct weft_ep *ep)
{
	const struct end *end = end_of(ep);

	return (struct weft_acks){ .established = !end->err,
				   .unacked = !end->err && end->acked != end->queued,
				   .dropped = end->err && end->acked != end->queued,
				   .min_rtt_ns = world.rtt_ns,
				   .bytes = end->acked };
}

/* Processes do not exit here, and the seal's effect on a real socket is tested in tests/hosts. */
static void seal(struct weft_ep *ep, bool sealed)
{
	(void)sealed;
	CHECK(end_of(ep)->sender != end_of(ep)->fenced);
}

static void fence(struct weft_ep *ep)
{
	struct end *end = end_of(ep);

	CHECK(!end->fenced);
	if (ep->user && end->sender) {
		const struct weft_lane *lane = ep->user;

		world.seen[LIVING_LANE_REPLACED] += !end->err &&
						    world.now < end->wire->slow_until &&
						    lane->posted != ep->delivered;
		world.seen[EXTRA_LANE_DISMISSED] += !!(lane->conn->dismissed & weft_lane_bit(lane));
		world.seen[RAIL_SHUNNED] += lane->history.keeps_corrupting;
	}
	shut(end);
	reap(end);
	if (!end->sender)
		adapter_drain(ep->rail);
	while (end->wire->one_sided && !end->sender && end->peer->consumed != end->peer->carried)
		CHECK(!consume(end));
	world.seen[LOST_ACK] += end->sender && end->peer->used &&
				(int32_t)(end->peer->ep.delivered - ep->delivered) > 0;
}

static void close_ep(struct weft_ep *ep)
{
	CHECK(end_of(ep)->fenced && end_of(ep)->open);
	end_of(ep)->open = false;
	world.lanes--;
}

#define COMMON_OPS                                                                                 \
	.post_frag = post_frag, .cork = cork, .send_ctrl = send_ctrl, .poll = poll_ep,             \
	.get_progress = get_progress, .keepalive = keepalive, .fence = fence, .close = close_ep

static const struct weft_lane_ops socket_ops = { COMMON_OPS, .poll_events = poll_events,
						 .get_acks = get_acks, .seal = seal };
static const struct weft_lane_ops qp_ops = { COMMON_OPS, .get_address = get_ep_address,
					     .connect = connect_ep };

static const struct weft_rail_ops tcp_rail_ops = { .create_ep = create_ep };
static const struct weft_rail_ops rdma_rail_ops = {
	.create_ep = create_ep,
	.reg_mr = adapter_register,
	.dereg_mr = adapter_deregister,
	.get_address = get_rail_address,
	.affinity = affinity,
};

const struct weft_transport fake_sockets = { .name = "tcp",
					     .bit = WEFT_TCP,
					     .rail_ops = &tcp_rail_ops };
const struct weft_transport fake_ports = {
	.name = "ib", .title = "RDMA", .bit = WEFT_IB, .one_sided = true, .rail_ops = &rdma_rail_ops
};
