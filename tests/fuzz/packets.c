/* DPDK's frames: any bytes through the parser, and any packets and acknowledgements through a flow.
 */
#include <string.h>

#include "net-dpdk/flow.h"
#include "tests/fuzz/fuzz.h"

#define OWN 0x0100000a
#define OURS offsetof(struct weft_frame, kind)

static char memory[4096];
static struct weft_flow flow;

static int place(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len,
		 struct weft_frag_dest *spot)
{
	(void)lane;
	require(!flow.sender && label->imm);
	if (label->offset > sizeof(memory) || len > sizeof(memory) - label->offset)
		return -EPROTO;
	*spot = (struct weft_frag_dest){ .data = memory + label->offset,
					 .ordered = label->imm % 2 };
	return 0;
}

static int landed(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len)
{
	(void)lane, (void)label, (void)len;
	require(!flow.sender);
	return 0;
}

static int heard(struct weft_ep *lane, const void *note)
{
	(void)lane;
	memcpy(memory, note, WEFT_CTRL_MSG_BYTES);
	return 0;
}

/* What it sends must be whole, whatever it has been told. */
static void answer(uint64_t now)
{
	static char bytes[1514];
	size_t len;

	if (now >= weft_flow_due(&flow))
		weft_flow_expire(&flow, now);
	for (int i = 0; i < 8 && (len = weft_flow_emit(&flow, (void *)bytes, now)); i++)
		require(weft_frame_check(bytes, len, OWN, false) == WEFT_FRAME_RECEIVED);
	require(flow.out.flying + flow.out.lost <= flow.out.next - flow.out.unacked);
}

/* Each is two bytes, for the payload's length and a pause, and then a frame from its kind on. */
static void converse(const uint8_t *data, size_t size)
{
	static char bytes[sizeof(struct weft_frame) + 256];
	struct weft_frame *frame = (void *)bytes;
	uint64_t now = 1;
	uint32_t put = 0;

	for (size_t len; size >= 2 && size - 2 >= (len = sizeof(*frame) - OURS + data[0]);
	     data += 2 + len, size -= 2 + len) {
		if (flow.sender && put++ < WEFT_FLOW_PIECES)
			weft_flow_put(&flow,
				      &(struct weft_frag){ .data = memory, .len = data[1] * 16u });
		weft_flow_tell(&flow, memory, data[1] % 4);
		answer(now += data[1] * data[1] * WEFT_USEC);
		*frame = flow.header;
		memcpy(bytes + OURS, data + 2, len);
		len = weft_frame_seal(frame, data[0], weft_frame_sum(frame + 1, data[0]), false) -
		      OURS;
		if (weft_frame_check(bytes, OURS + len, OWN, false) == WEFT_FRAME_RECEIVED &&
		    frame->kind <= WEFT_FRAME_ACK &&
		    (weft_flow_receive(&flow, frame, now) || weft_flow_deliver(&flow, true)))
			return;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct weft_ep_upcalls upcalls = { .get_dest = place,
							.on_frag = landed,
							.on_ctrl = heard };
	struct weft_ep lane = { .upcalls = &upcalls };
	uint64_t counts[WEFT_FRAME_COUNTS] = { 0 };

	weft_arp_of(data, size);
	if (weft_frame_check(data, size, OWN, size % 2) == WEFT_FRAME_RECEIVED)
		require(sizeof(struct weft_frame) + weft_frame_payload((const void *)data) <= size);
	memset(&flow, 0, sizeof(flow));
	flow.lane = &lane;
	flow.counts = counts;
	flow.sender = size && data[0] % 2;
	flow.payload = 1408;
	weft_frame_begin(&flow.header, &(struct weft_station){ .ip = OWN }, OWN, 1, 0);
	weft_flow_init(&flow);
	if (size)
		converse(data + 1, size - 1);
	return 0;
}
