/*
 * DPDK's frames: arbitrary bytes go through the parser, and arbitrary packets and acknowledgements
 * through a flow.
 */
#include <string.h>

#include "net-dpdk/flow.h"
#include "tests/fuzz/fuzz.h"

#define OWN 0x0100000a
#define KIND_OFFSET offsetof(struct weft_frame, kind)

static char memory[4096];
static struct weft_flow flow;
static struct weft_flow_group group;

static int get_dest(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len,
		    struct weft_frag_dest *dest)
{
	(void)ep;
	require(!flow.sender && hdr->imm);
	if (hdr->offset > sizeof(memory) || len > sizeof(memory) - hdr->offset)
		return -EPROTO;
	*dest = (struct weft_frag_dest){ .data = memory + hdr->offset, .ordered = hdr->imm % 2 };
	return 0;
}

static int on_frag(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len)
{
	(void)ep, (void)hdr, (void)len;
	require(!flow.sender);
	return 0;
}

static int on_ctrl(struct weft_ep *ep, const void *msg)
{
	(void)ep;
	memcpy(memory, msg, WEFT_CTRL_MSG_BYTES);
	return 0;
}

/* Every frame that the flow sends must be valid, whatever the flow has received. */
static void emit_frames(uint64_t now)
{
	static char bytes[1514];
	size_t len;

	if (now >= weft_flow_due(&flow))
		weft_flow_expire(&flow, now);
	for (int i = 0; i < 8 && (len = weft_flow_emit(&flow, (void *)bytes, now)); i++)
		require(weft_frame_check(bytes, len, OWN) == WEFT_FRAME_RECEIVED);
	require(flow.tx.in_flight + flow.tx.lost <= flow.tx.next - flow.tx.unacked);
}

/*
 * Each record of the input has a byte for the payload's length, a byte for a pause, and then a
 * frame from its `kind` field on.
 */
static void feed_frames(const uint8_t *data, size_t size)
{
	static char bytes[sizeof(struct weft_frame) + 256];
	struct weft_frame *frame = (void *)bytes;
	uint64_t now = 1;
	uint32_t posted = 0;

	for (size_t len; size >= 2 && size - 2 >= (len = sizeof(*frame) - KIND_OFFSET + data[0]);
	     data += 2 + len, size -= 2 + len) {
		if (flow.sender && posted++ < WEFT_FLOW_DEPTH)
			weft_flow_group_post(
				&group, &(struct weft_frag){ .data = memory, .len = data[1] * 16u },
				1);
		weft_flow_send_ctrl(&flow, memory, data[1] % 4);
		now += data[1] * data[1] * WEFT_USEC;
		emit_frames(now);
		*frame = flow.header;
		memcpy(bytes + KIND_OFFSET, data + 2, len);
		len = weft_frame_finish(frame, data[0], false) - KIND_OFFSET;
		if (weft_frame_check(bytes, KIND_OFFSET + len, OWN) == WEFT_FRAME_RECEIVED &&
		    frame->kind <= WEFT_FRAME_ACK &&
		    (weft_flow_receive(&flow, frame, now) || weft_flow_group_deliver(&group, true)))
			return;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct weft_ep_upcalls upcalls = { .get_dest = get_dest,
							.on_frag = on_frag,
							.on_ctrl = on_ctrl };
	struct weft_ep ep = { .upcalls = &upcalls };
	uint64_t counts[WEFT_FRAME_COUNTS] = { 0 };

	weft_arp_parse(data, size);
	if (weft_frame_check(data, size, OWN) == WEFT_FRAME_RECEIVED)
		require(sizeof(struct weft_frame) + weft_frame_payload_len((const void *)data) <=
			size);
	memset(&flow, 0, sizeof(flow));
	group = (struct weft_flow_group){ .ep = &ep, .count = 1, .flows = { &flow } };
	flow.ep = &ep;
	flow.counts = counts;
	flow.sender = size && data[0] % 2;
	flow.max_payload = 1408;
	weft_frame_init(&flow.header, &(struct weft_dpdk_host){ .ip = OWN }, OWN, 1, 0);
	weft_flow_init(&flow);
	if (size)
		feed_frames(data + 1, size - 1);
	return 0;
}
