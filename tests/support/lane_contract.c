#include "tests/support/lane_contract.h"

#include <criterion/criterion.h>
#include <errno.h>

#include "base/clock.h"
#include "tests/support/pattern.h"

#define PIECES 12
#define NOTES 5
#define ROOM 1024
#define FIRST (UINT32_MAX - 3) /* so that the counts wrap */

#define PROMISED(condition)                                                                        \
	do {                                                                                       \
		if (!(condition))                                                                  \
			cr_assert_fail("line %d: %s", __LINE__, #condition);                       \
	} while (0)

#define WAIT_UNTIL(condition)                                                                      \
	for (uint64_t deadline = weft_now() + 60 * WEFT_SEC; !(condition); wait_before(deadline))

enum {
	SENDER,
	RECEIVER
};

static _Alignas(4096) char memory[2][PIECES * ROOM];
static const struct lane_rig *rig;
static struct weft_ep *lanes[2];
static struct weft_rail_mr pins[2];
static uint32_t landed_count, heard_counts[2];

static void wait_before(uint64_t deadline)
{
	PROMISED(weft_now() < deadline);
	rig->wait();
}

static uint32_t length_of(uint32_t piece)
{
	return piece % 3 == 1 ? 0 : ROOM - 8 * piece;
}

static int place(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len,
		 struct weft_frag_dest *spot)
{
	PROMISED(lane == lanes[RECEIVER] && label->offset + len <= sizeof(*memory));
	*spot = (struct weft_frag_dest){ memory[RECEIVER] + label->offset, false };
	return 0;
}

static int landed(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len)
{
	uint32_t piece = landed_count++;

	PROMISED(lane == lanes[RECEIVER] && label->imm == piece + 1 && len == length_of(piece));
	PROMISED(pattern_holds(memory[RECEIVER] + (size_t)piece * ROOM, len, piece));
	return 0;
}

/* A note's first byte is its kind, and 0 is none that the fakes act on. */
static void fill_note(char note[WEFT_CTRL_MSG_BYTES], int from, uint32_t number)
{
	pattern_fill(note, WEFT_CTRL_MSG_BYTES, 2 * number + (uint32_t)from);
	*note = 0;
}

static int heard(struct weft_ep *lane, const void *note)
{
	int end = lane == lanes[RECEIVER];
	char expected[WEFT_CTRL_MSG_BYTES];

	fill_note(expected, !end, heard_counts[end]++);
	PROMISED(!memcmp(note, expected, sizeof(expected)));
	return 0;
}

static bool keep(struct weft_ep *lane, const struct weft_frag_hdr *label, const char *payload,
		 uint32_t len, void *packet)
{
	PROMISED(lane == lanes[RECEIVER] && label->imm && (payload || !len) && packet);
	return false;
}

static void open_end(int end)
{
	static const struct weft_ep_upcalls upcalls = { place, landed, heard, keep };
	const struct weft_ep_args args = { .upcalls = &upcalls,
					   .sender = end == SENDER,
					   .first_count = FIRST,
					   .traffic_class = -1,
					   .fd = rig->fds[end],
					   .thread = -1 };
	const struct weft_transport *transport = rig->rails[end]->transport;
	char why[WEFT_WHY_BYTES];
	const struct weft_ep *lane;

	PROMISED(!transport->rail_ops->create_ep(rig->rails[end], &args, &lanes[end], why));
	lane = lanes[end];
	PROMISED(lane->rail == rig->rails[end] && lane->upcalls == &upcalls);
	PROMISED(lane->depth && !(lane->depth & (lane->depth - 1)));
	PROMISED(lane->max_frag >= ROOM && lane->max_frag % 128 == 0);
	PROMISED(lane->delivered == FIRST);
}

static void close_ends(void)
{
	for (int end = SENDER; end <= RECEIVER; end++)
		lanes[end]->ops->close(lanes[end]);
}

static void fence_ends(void)
{
	for (int end = SENDER; end <= RECEIVER; end++)
		lanes[end]->ops->fence(lanes[end]);
}

/* In the order of net/offer.c. Returns false if the lanes could not reach each other yet. */
static bool connect_ends(void)
{
	const struct weft_lane_ops *table = lanes[SENDER]->ops;
	struct weft_ep_addr ends[2] = { 0 };
	int errs[2] = { -EAGAIN, -EAGAIN };
	bool described = false;

	PROMISED(table->get_address(lanes[SENDER], &ends[SENDER]));
	table = lanes[RECEIVER]->ops;
	WAIT_UNTIL(errs[SENDER] != -EAGAIN && (errs[SENDER] || !errs[RECEIVER])) {
		if (errs[RECEIVER])
			errs[RECEIVER] = table->connect(lanes[RECEIVER], &ends[SENDER]);
		PROMISED(!errs[RECEIVER] || errs[RECEIVER] == -EAGAIN);
		described = described || table->get_address(lanes[RECEIVER], &ends[RECEIVER]);
		if (described && errs[SENDER] == -EAGAIN)
			errs[SENDER] = lanes[SENDER]->ops->connect(lanes[SENDER], &ends[RECEIVER]);
	}
	return !errs[SENDER];
}

static bool open_ends(void)
{
	open_end(SENDER);
	open_end(RECEIVER);
	if (!rig->rails[SENDER]->transport->one_sided || connect_ends())
		return true;
	fence_ends();
	close_ends();
	return false;
}

static void poll_ends(void)
{
	for (int end = SENDER; end <= RECEIVER; end++)
		PROMISED(!lanes[end]->ops->poll(lanes[end]));
}

static void put_piece(uint32_t number)
{
	const size_t offset = (size_t)number * ROOM;
	const struct weft_frag piece = { .data = memory[SENDER] + offset,
					 .len = length_of(number),
					 .ack_now = true,
					 .hdr = { .offset = offset, .imm = number + 1 },
					 .remote_addr = (uintptr_t)memory[RECEIVER] + offset,
					 .lkey = pins[SENDER].lkey,
					 .rkey = pins[RECEIVER].rkey };

	pattern_fill(memory[SENDER] + offset, piece.len, number);
	WAIT_UNTIL(FIRST + number - lanes[SENDER]->delivered < lanes[SENDER]->depth)
		poll_ends();
	PROMISED(!lanes[SENDER]->ops->post_frag(lanes[SENDER], &piece));
}

static void tell_note(int from, uint32_t number)
{
	char note[WEFT_CTRL_MSG_BYTES];
	int err;

	fill_note(note, from, number);
	WAIT_UNTIL((err = lanes[from]->ops->send_ctrl(lanes[from], note, 1)) != -EAGAIN)
		poll_ends();
	PROMISED(!err);
}

static void check_traffic(void)
{
	for (uint32_t i = 0; i < PIECES - 2; i++)
		put_piece(i);
	for (uint32_t i = 0; i < 2 * NOTES; i++)
		tell_note((int)(i % 2), i / 2);
	WAIT_UNTIL(lanes[SENDER]->delivered == FIRST + PIECES - 2 && landed_count == PIECES - 2 &&
		   heard_counts[SENDER] == NOTES && heard_counts[RECEIVER] == NOTES)
		poll_ends();
	PROMISED(lanes[SENDER]->launched == FIRST + PIECES - 2);
	PROMISED(lanes[RECEIVER]->delivered == FIRST + PIECES - 2);
}

/* Whatever became of the pieces in flight, the receiver's count is exact and final. */
static void check_fence(void)
{
	static char settled[sizeof(*memory)];
	uint32_t count;

	put_piece(PIECES - 2);
	put_piece(PIECES - 1);
	fence_ends();
	count = landed_count;
	memcpy(settled, memory[RECEIVER], sizeof(settled));
	for (int i = 0; i < 100; i++)
		rig->wait();
	PROMISED(landed_count == count && lanes[RECEIVER]->delivered == FIRST + count);
	PROMISED(lanes[SENDER]->delivered - FIRST <= count);
	PROMISED(!memcmp(settled, memory[RECEIVER], sizeof(settled)));
}

void check_lane_contract(const struct lane_rig *given)
{
	bool places = given->rails[SENDER]->transport->one_sided;
	char why[WEFT_WHY_BYTES];

	rig = given;
	landed_count = heard_counts[SENDER] = heard_counts[RECEIVER] = 0;
	memset(memory, 0, sizeof(memory));
	for (int end = SENDER; places && end <= RECEIVER; end++)
		PROMISED(!rig->rails[end]->transport->rail_ops->reg_mr(
			rig->rails[end],
			&(struct weft_range){ memory[end], sizeof(*memory), .dmabuf_fd = -1 },
			&pins[end], why));
	WAIT_UNTIL(open_ends())
		;
	check_traffic();
	check_fence();
	close_ends();
	for (int end = SENDER; places && end <= RECEIVER; end++)
		rig->rails[end]->transport->rail_ops->dereg_mr(&pins[end]);
}
