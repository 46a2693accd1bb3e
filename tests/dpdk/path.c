#include "tests/dpdk/path.h"

#include <stdlib.h>

#include "tests/support/pair.h"

#define MTU 1500
#define BURST 32

struct flying {
	struct flying *next;
	struct side *to;
	size_t len;
	char bytes[WEFT_FRAME_ETHERNET + MTU];
};

static char source[2 * PATH_ROOM];
static const struct path *current;

static uint32_t len_of(uint32_t piece)
{
	uint64_t state = piece;

	return current->mixed
		       ? (uint32_t)random_below(&state, current->piece_len + 1) >> piece % 5 * 4
		       : current->piece_len;
}

static const char *data_of(uint32_t piece)
{
	return source + piece * UINT64_C(7919) % PATH_ROOM;
}

static int place(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len,
		 struct weft_frag_dest *spot)
{
	struct flows *pair = lane->user;
	uint32_t piece = label->imm - 1;

	MUST(piece >= pair->landed && piece < pair->put);
	MUST(label->offset % 128 == 0 && label->offset + len <= len_of(piece));
	*spot = (struct weft_frag_dest){ pair->slots[piece % PATH_SLOTS] + label->offset,
					 piece % 7 == 0 };
	pair->placed_bytes += len;
	return 0;
}

static int landed(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len)
{
	struct flows *pair = lane->user;
	uint32_t piece = pair->landed++;

	MUST(label->imm == piece + 1 && len == len_of(piece));
	MUST(!memcmp(pair->slots[piece % PATH_SLOTS], data_of(piece), len));
	pair->landed_bytes += len;
	return 0;
}

static int heard(struct weft_ep *lane, const void *note)
{
	struct flows *pair = lane->user;

	MUST(pattern_holds(note, WEFT_CTRL_MSG_BYTES, pair->heard++));
	return 0;
}

static void open_side(struct flows *pair, struct side *side, uint32_t first)
{
	static const struct weft_ep_upcalls upcalls = { .get_dest = place,
							.on_frag = landed,
							.on_ctrl = heard };
	struct weft_flow *flow = &side->flow;
	struct weft_outflow *out = &flow->out;

	side->lane = (struct weft_ep){ .upcalls = &upcalls, .user = pair };
	flow->lane = &side->lane;
	flow->counts = side->counts;
	flow->sender = side == &pair->tx;
	flow->payload = 1408;
	flow->window = WEFT_FLOW_MOST_WINDOW;
	weft_frame_begin(&flow->header, &(struct weft_station){ .ip = 1 }, 1, 0, 0);
	weft_flow_init(flow);
	out->queued = out->cut = out->retired = first;
	flow->in.whole = first;
	flow->in.delivered = first;
	out->item_limit += first;
	out->unacked = out->next = flow->in.next = flow->in.end = first;
	out->echoed = flow->in.echo = out->window.cut_at = first;
	out->serial = out->judged = out->window.round_end = first + 1;
}

struct flows *path_add(struct path *path, uint32_t pieces, uint32_t first)
{
	struct flows *pair = calloc(1, sizeof(*pair));

	MUST(pair);
	if (!current)
		pattern_fill(source, sizeof(source), 1);
	current = path;
	pair->wanted = pieces;
	open_side(pair, &pair->tx, first);
	open_side(pair, &pair->rx, first);
	return path->pairs[path->count++] = pair;
}

static bool happens(struct path *path, unsigned chance)
{
	return random_below(&path->seed, 1000) < chance;
}

/* A slot of the calendar is a stack, which arrive() turns over. */
static void launch(struct path *path, const struct flying *frame, uint64_t at)
{
	struct flying *copy = malloc(sizeof(*copy)), **slot;

	MUST(copy);
	at += 1 + path->delay_us + random_below(&path->seed, path->jitter_us + 1);
	slot = &path->calendar[at % PATH_CALENDAR];
	memcpy(copy, frame, offsetof(struct flying, bytes) + frame->len);
	copy->next = *slot;
	*slot = copy;
}

static void carry(struct path *path, struct flying *frame, bool by_port)
{
	const struct weft_frame *head = (const void *)frame->bytes;
	bool lost = happens(path, path->loss), spoilt = happens(path, path->corruption);
	double now = (double)path->now_us;

	path->source_ports |= 1u << ntohs(head->from_port) % 16;
	if (by_port && path->free_at > now + path->buffer_us) {
		path->overflowed++;
		return;
	}
	if (by_port)
		now = path->free_at =
			WEFT_MAX(path->free_at, now) + (double)frame->len / path->bytes_per_us;
	path->dropped += by_port && (lost || spoilt) && head->kind != WEFT_FRAME_ACK;
	if (spoilt)
		frame->bytes[WEFT_FRAME_ETHERNET +
			     random_below(&path->seed, frame->len - WEFT_FRAME_ETHERNET)] ^= 0x10;
	if (!lost)
		launch(path, frame, (uint64_t)now);
	if (!lost && happens(path, path->duplication))
		launch(path, frame, (uint64_t)now);
}

static void arrive(struct path *path, uint64_t now)
{
	struct flying **slot = &path->calendar[path->now_us % PATH_CALENDAR], *oldest = NULL,
		      *frame;

	while ((frame = *slot)) {
		*slot = frame->next;
		frame->next = oldest;
		oldest = frame;
	}
	while ((frame = oldest)) {
		enum weft_frame_count fate = weft_frame_check(frame->bytes, frame->len, 1, false);

		frame->to->counts[fate]++;
		MUST(fate != WEFT_FRAME_RECEIVED ||
		     !weft_flow_receive(&frame->to->flow, (void *)frame->bytes, now));
		oldest = frame->next;
		free(frame);
	}
}

static void drive(struct path *path, struct side *from, struct side *to, uint64_t now)
{
	static struct flying frame;

	if (now >= weft_flow_due(&from->flow))
		weft_flow_expire(&from->flow, now);
	for (int i = 0;
	     i < BURST && (frame.len = weft_flow_emit(&from->flow, (void *)frame.bytes, now));
	     i++) {
		frame.to = to;
		from->counts[WEFT_FRAME_SENT]++;
		carry(path, &frame, from->flow.sender);
	}
}

/* Empty pieces need no slot, so only the receiver's flow control holds them back. */
static void use(struct flows *pair)
{
	char note[WEFT_CTRL_MSG_BYTES];

	MUST(!weft_flow_deliver(&pair->tx.flow, true));
	MUST(pair->away || !weft_flow_deliver(&pair->rx.flow, true));
	MUST(pair->away || pair->tx.lane.delivered <= pair->landed);
	for (; pair->told != pair->landed; pair->told++) {
		pattern_fill(note, sizeof(note), pair->told);
		if (weft_flow_tell(&pair->rx.flow, note, 1))
			break;
	}
	for (;
	     pair->put != pair->wanted && pair->put - pair->tx.lane.delivered < WEFT_FLOW_PIECES &&
	     (!current->piece_len || pair->put - pair->landed < PATH_SLOTS);
	     pair->put++)
		weft_flow_put(&pair->tx.flow, &(struct weft_frag){ .data = data_of(pair->put),
								   .len = len_of(pair->put),
								   .hdr.imm = pair->put + 1 });
}

void path_run(struct path *path, uint64_t us)
{
	while (us--) {
		uint64_t now = ++path->now_us * WEFT_USEC;
		int first = (int)random_below(&path->seed, PATH_PAIRS);

		arrive(path, now);
		for (int i = 0; i < path->count; i++) {
			struct flows *pair = path->pairs[(first + i) % path->count];

			use(pair);
			drive(path, &pair->tx, &pair->rx, now);
			drive(path, &pair->rx, &pair->tx, now);
		}
	}
}

void path_finish(struct path *path)
{
	for (int i = 0; i < path->count; i++) {
		const struct flows *pair = path->pairs[i];

		while (pair->heard != pair->wanted || pair->tx.lane.delivered != pair->wanted) {
			path_run(path, 10);
			MUST(path->now_us < 60000000);
		}
		MUST(pair->placed_bytes == pair->landed_bytes &&
		     pair->rx.lane.delivered == pair->wanted);
	}
}

void path_close(struct path *path)
{
	for (int i = 0; i < path->count; i++)
		free(path->pairs[i]);
	for (struct flying **slot = path->calendar, *frame; slot < path->calendar + PATH_CALENDAR;
	     slot++) {
		while ((frame = *slot)) {
			*slot = frame->next;
			free(frame);
		}
	}
}
