/* A fragment's parts on the flows of a group. The tests choose when each flow's frames cross. */
#include <errno.h>

#include "net-dpdk/flow.h"
#include "tests/support/pair.h"

#define FLOWS 3
#define LARGE (FLOWS * WEFT_FLOW_MIN_PART + 5)

static struct side {
	struct weft_ep ep;
	struct weft_flow_group group;
	struct weft_flow flows[FLOWS];
} tx, rx;

static char source[LARGE], dest[LARGE];
static uint32_t lens[4]; /* Of the fragments that have arrived. */
static uint64_t now, counts[WEFT_FRAME_COUNTS];

static int get_dest(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len,
		    struct weft_frag_dest *to)
{
	(void)ep;
	MUST(hdr->offset % WEFT_FLOW_LINE_BYTES == 0 && hdr->offset + len <= LARGE);
	*to = (struct weft_frag_dest){ dest + hdr->offset, false };
	return 0;
}

static int on_frag(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len)
{
	MUST(hdr->imm == ep->delivered && !memcmp(dest, source, len));
	lens[hdr->imm - 1] = len;
	return 0;
}

static void open_side(struct side *side)
{
	static const struct weft_ep_upcalls upcalls = { .get_dest = get_dest, .on_frag = on_frag };

	side->ep.upcalls = &upcalls;
	side->group = (struct weft_flow_group){ .ep = &side->ep, .count = FLOWS };
	for (int i = 0; i < FLOWS; i++) {
		struct weft_flow *flow = side->group.flows[i] = &side->flows[i];

		flow->ep = &side->ep;
		flow->counts = counts;
		flow->sender = side == &tx;
		flow->max_payload = 1408;
		flow->rwnd = WEFT_FLOW_MAX_WINDOW;
		weft_flow_init(flow);
	}
}

static unsigned post(uint32_t len)
{
	const struct weft_frag frag = { .data = source,
					.len = len,
					.hdr.imm = tx.group.posted + 1 };

	return weft_flow_group_post(&tx.group, &frag, FLOWS);
}

static void open_sides(void)
{
	pattern_fill(source, sizeof(source), 1);
	open_side(&tx);
	open_side(&rx);
}

TestSuite(groups, .init = open_sides);

static bool pass_frame(struct weft_flow *from, struct weft_flow *to)
{
	char frame[1514];

	if (!weft_flow_emit(from, (void *)frame, ++now))
		return false;
	MUST(!weft_flow_receive(to, (void *)frame, now));
	return true;
}

/* Move all that one flow has. Returns the receiver's error. */
static int run_flow(int index)
{
	if (index)
		weft_flow_take_staged(&tx.flows[index]);
	while (pass_frame(&tx.flows[index], &rx.flows[index]))
		pass_frame(&rx.flows[index], &tx.flows[index]);
	MUST(!weft_flow_group_deliver(&tx.group, true));
	return weft_flow_group_deliver(&rx.group, true);
}

Test(groups, deliver_at_neither_end_before_every_earlier_part_has_arrived)
{
	MUST(post(2 * WEFT_FLOW_MIN_PART - 1) == 1 && post(2 * WEFT_FLOW_MIN_PART) == 2);
	MUST(post(LARGE) == 3 && post(8) == 1);
	MUST(!run_flow(0) && tx.ep.delivered == 1 && rx.ep.delivered == 1);
	MUST(!run_flow(1) && tx.ep.delivered == 2 && rx.ep.delivered == 2);
	MUST(!run_flow(2) && tx.ep.delivered == 4 && rx.ep.delivered == 4);
	MUST(lens[1] == 2 * WEFT_FLOW_MIN_PART && lens[2] == LARGE && lens[3] == 8);
}

Test(groups, refuse_more_parts_than_they_have_flows)
{
	rx.group.count = 2;
	post(LARGE);
	MUST(run_flow(0) == -EPROTO && !rx.ep.delivered);
}

Test(groups, refuse_a_part_of_another_fragment)
{
	post(LARGE);
	tx.flows[2].tx.items[0].imm++;
	MUST(!run_flow(2) && !run_flow(1));
	MUST(run_flow(0) == -EPROTO && !rx.ep.delivered);
}
