#include "tests/dpdk/path.h"

#include <stdlib.h>

#include "tests/support/pair.h"

#define MTU 1500
#define PAYLOAD 1408
#define BURST 32

struct path_frame {
	struct path_frame *next;
	struct side *to;
	size_t len;
	char bytes[WEFT_FRAME_ETH_HDR_BYTES + MTU];
};

static char source[2 * PATH_SLOT_BYTES];
static const struct path *current;

static uint32_t len_of(uint32_t frag)
{
	uint64_t state = frag;

	if (!current->mixed)
		return current->frag_len;
	/* Shifts of 0 to 16 bits give lengths of every order of magnitude. */
	return (uint32_t)random_below(&state, current->frag_len + 1) >> (frag % 5 * 4);
}

static const char *data_of(uint32_t frag)
{
	return source + frag * UINT64_C(7919) % PATH_SLOT_BYTES;
}

static int get_dest(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len,
		    struct weft_frag_dest *dest)
{
	struct flow_pair *pair = ep->user;
	uint32_t frag = hdr->imm - 1;

	MUST(frag >= pair->arrived && frag < pair->posted);
	MUST(hdr->offset % 128 == 0 && hdr->offset + len <= len_of(frag));
	*dest = (struct weft_frag_dest){ pair->slots[frag % PATH_SLOTS] + hdr->offset,
					 frag % 7 == 0 };
	pair->placed_bytes += WEFT_MIN(len, PAYLOAD);
	return 0;
}

static int on_frag(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len)
{
	struct flow_pair *pair = ep->user;
	uint32_t frag = pair->arrived++;

	MUST(hdr->imm == frag + 1 && len == len_of(frag));
	MUST(!memcmp(pair->slots[frag % PATH_SLOTS], data_of(frag), len));
	pair->arrived_bytes += len;
	return 0;
}

static int on_ctrl(struct weft_ep *ep, const void *msg)
{
	struct flow_pair *pair = ep->user;

	MUST(pattern_holds(msg, WEFT_CTRL_MSG_BYTES, pair->ctrl_received++));
	return 0;
}

static void open_side(struct flow_pair *pair, struct side *side, uint32_t first)
{
	static const struct weft_ep_upcalls upcalls = { .get_dest = get_dest,
							.on_frag = on_frag,
							.on_ctrl = on_ctrl };
	struct weft_flow *flow = &side->flow;
	struct weft_flow_tx *tx = &flow->tx;

	side->ep = (struct weft_ep){ .upcalls = &upcalls, .user = pair };
	side->group = (struct weft_flow_group){ .ep = &side->ep, .count = 1, .flows = { flow } };
	flow->ep = &side->ep;
	flow->counts = side->counts;
	flow->sender = side == &pair->tx;
	flow->max_payload = PAYLOAD;
	flow->rwnd = WEFT_FLOW_MAX_WINDOW;
	weft_frame_init(&flow->header, &(struct weft_dpdk_host){ .ip = 1 }, 1, 0, 0);
	weft_flow_init(flow);
	tx->queued = tx->segmented = tx->completed = first;
	flow->rx.complete = first;
	flow->rx.delivered = first;
	tx->item_limit += first;
	tx->unacked = tx->next = flow->rx.next = flow->rx.end = first;
	tx->echoed = flow->rx.echo = tx->cc.recovery_serial = first;
	tx->serial = tx->oldest_serial = tx->cc.round_end = first + 1;
}

struct flow_pair *path_add(struct path *path, uint32_t frags, uint32_t first)
{
	struct flow_pair *pair = calloc(1, sizeof(*pair));

	MUST(pair);
	if (!current)
		pattern_fill(source, sizeof(source), 1);
	current = path;
	pair->wanted = frags;
	open_side(pair, &pair->tx, first);
	open_side(pair, &pair->rx, first);
	path->pairs[path->count++] = pair;
	return pair;
}

static bool happens(struct path *path, unsigned chance)
{
	return random_below(&path->seed, 1000) < chance;
}

/* A slot of the calendar is a stack, which arrive() reverses. */
static void launch(struct path *path, const struct path_frame *frame, uint64_t at)
{
	struct path_frame *copy = malloc(sizeof(*copy)), **slot;

	MUST(copy);
	at += 1 + path->delay_us + random_below(&path->seed, path->jitter_us + 1);
	slot = &path->calendar[at % PATH_CALENDAR];
	memcpy(copy, frame, offsetof(struct path_frame, bytes) + frame->len);
	copy->next = *slot;
	*slot = copy;
}

static void carry(struct path *path, struct path_frame *frame, bool by_port)
{
	const struct weft_frame *hdr = (const void *)frame->bytes;
	bool lost = happens(path, path->loss), corrupted = happens(path, path->corruption);
	double now = (double)path->now_us;

	path->source_ports |= 1u << ntohs(hdr->src_port) % WEFT_FRAME_SOURCE_PORTS;
	if (by_port && path->free_at > now + path->buffer_us) {
		path->overflowed++;
		return;
	}
	if (by_port) {
		path->free_at =
			WEFT_MAX(path->free_at, now) + (double)frame->len / path->bytes_per_us;
		now = path->free_at;
		if ((lost || corrupted) && hdr->kind != WEFT_FRAME_ACK)
			path->dropped++;
	}
	if (corrupted)
		frame->bytes[WEFT_FRAME_ETH_HDR_BYTES +
			     random_below(&path->seed, frame->len - WEFT_FRAME_ETH_HDR_BYTES)] ^=
			0x10;
	if (!lost)
		launch(path, frame, (uint64_t)now);
	if (!lost && happens(path, path->duplication))
		launch(path, frame, (uint64_t)now);
}

static void arrive(struct path *path, uint64_t now)
{
	struct path_frame **slot = &path->calendar[path->now_us % PATH_CALENDAR], *oldest = NULL,
			  *frame;

	while ((frame = *slot)) {
		*slot = frame->next;
		frame->next = oldest;
		oldest = frame;
	}
	while ((frame = oldest)) {
		enum weft_frame_count verdict = weft_frame_check(frame->bytes, frame->len, 1);

		frame->to->counts[verdict]++;
		if (!path->bursts)
			frame->to->flow.rx.dest.len = 0;
		MUST(verdict != WEFT_FRAME_RECEIVED ||
		     !weft_flow_receive(&frame->to->flow, (void *)frame->bytes, now));
		oldest = frame->next;
		free(frame);
	}
}

static void transmit(struct path *path, struct side *from, struct side *to, uint64_t now)
{
	static struct path_frame frame;

	if (now >= weft_flow_due(&from->flow))
		weft_flow_expire(&from->flow, now);
	for (int i = 0; i < BURST; i++) {
		frame.len = weft_flow_emit(&from->flow, (void *)frame.bytes, now);
		if (!frame.len)
			break;
		frame.to = to;
		from->counts[WEFT_FRAME_SENT]++;
		carry(path, &frame, from->flow.sender);
	}
}

/*
 * Play the connection at both ends. Empty fragments need no slot, so only the receiver's flow
 * control holds them back.
 */
static void play_connection(struct flow_pair *pair)
{
	char msg[WEFT_CTRL_MSG_BYTES];

	MUST(!weft_flow_group_deliver(&pair->tx.group, true));
	MUST(pair->not_polling || !weft_flow_group_deliver(&pair->rx.group, true));
	MUST(pair->not_polling || pair->tx.ep.delivered <= pair->arrived);
	for (; pair->ctrl_sent != pair->arrived; pair->ctrl_sent++) {
		pattern_fill(msg, sizeof(msg), pair->ctrl_sent);
		if (weft_flow_send_ctrl(&pair->rx.flow, msg, 1))
			break;
	}
	for (; pair->posted != pair->wanted &&
	       pair->posted - pair->tx.ep.delivered < WEFT_FLOW_DEPTH &&
	       (!current->frag_len || pair->posted - pair->arrived < PATH_SLOTS);
	     pair->posted++)
		weft_flow_group_post(&pair->tx.group,
				     &(struct weft_frag){ .data = data_of(pair->posted),
							  .len = len_of(pair->posted),
							  .hdr.imm = pair->posted + 1 },
				     1);
}

void path_run(struct path *path, uint64_t us)
{
	while (us--) {
		uint64_t now = ++path->now_us * WEFT_USEC;
		int first = (int)random_below(&path->seed, PATH_PAIRS);

		arrive(path, now);
		for (int i = 0; i < path->count; i++) {
			struct flow_pair *pair = path->pairs[(first + i) % path->count];

			play_connection(pair);
			transmit(path, &pair->tx, &pair->rx, now);
			transmit(path, &pair->rx, &pair->tx, now);
		}
	}
}

void path_finish(struct path *path)
{
	for (int i = 0; i < path->count; i++) {
		const struct flow_pair *pair = path->pairs[i];

		while (pair->ctrl_received != pair->wanted ||
		       pair->tx.ep.delivered != pair->wanted) {
			path_run(path, 10);
			MUST(path->now_us < 60000000);
		}
		MUST((path->bursts || pair->placed_bytes == pair->arrived_bytes) &&
		     pair->rx.ep.delivered == pair->wanted);
	}
}

void path_close(struct path *path)
{
	for (int i = 0; i < path->count; i++)
		free(path->pairs[i]);
	for (struct path_frame **slot = path->calendar, *frame;
	     slot < path->calendar + PATH_CALENDAR; slot++) {
		while ((frame = *slot)) {
			*slot = frame->next;
			free(frame);
		}
	}
}
