#include "tests/support/lane_contract.h"

#include <criterion/criterion.h>
#include <errno.h>

#include "base/clock.h"
#include "tests/support/pattern.h"

#define FRAGS 12
#define CTRL_MSGS 5
#define CAPACITY 1024
#define FIRST (UINT32_MAX - 3) /* The counts wrap during the test. */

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

static _Alignas(4096) char memory[2][FRAGS * CAPACITY];
static const struct lane_rig *rig;
static struct weft_ep *eps[2];
static struct weft_rail_mr mrs[2];
static uint32_t frag_count, ctrl_counts[2];

static void wait_before(uint64_t deadline)
{
	PROMISED(weft_now() < deadline);
	rig->wait();
}

static uint32_t length_of(uint32_t frag)
{
	return frag % 3 == 1 ? 0 : CAPACITY - 8 * frag;
}

static int get_dest(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len,
		    struct weft_frag_dest *dest)
{
	PROMISED(ep == eps[RECEIVER] && hdr->offset + len <= sizeof(*memory));
	*dest = (struct weft_frag_dest){ memory[RECEIVER] + hdr->offset, false };
	return 0;
}

static int on_frag(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len)
{
	uint32_t frag = frag_count++;

	PROMISED(ep == eps[RECEIVER] && hdr->imm == frag + 1 && len == length_of(frag));
	PROMISED(pattern_holds(memory[RECEIVER] + (size_t)frag * CAPACITY, len, frag));
	return 0;
}

/* A control message's first byte is its kind, and the fakes do not act on kind 0. */
static void fill_ctrl_msg(char msg[WEFT_CTRL_MSG_BYTES], int from, uint32_t number)
{
	pattern_fill(msg, WEFT_CTRL_MSG_BYTES, 2 * number + (uint32_t)from);
	*msg = 0;
}

static int on_ctrl(struct weft_ep *ep, const void *msg)
{
	int end = ep == eps[RECEIVER];
	char expected[WEFT_CTRL_MSG_BYTES];

	fill_ctrl_msg(expected, !end, ctrl_counts[end]++);
	PROMISED(!memcmp(msg, expected, sizeof(expected)));
	return 0;
}

static bool keep_packet(struct weft_ep *ep, const struct weft_frag_hdr *hdr, const char *payload,
			uint32_t len, void *packet)
{
	PROMISED(ep == eps[RECEIVER] && hdr->imm && (payload || !len) && packet);
	return false;
}

static void open_end(int end)
{
	static const struct weft_ep_upcalls upcalls = { get_dest, on_frag, on_ctrl, keep_packet };
	const struct weft_ep_args args = { .upcalls = &upcalls,
					   .sender = end == SENDER,
					   .first_count = FIRST,
					   .patience = WEFT_SEC,
					   .traffic_class = -1,
					   .fd = rig->fds[end],
					   .thread = -1 };
	const struct weft_transport *transport = rig->rails[end]->transport;
	char why[WEFT_WHY_BYTES];
	const struct weft_ep *ep;

	PROMISED(!transport->rail_ops->create_ep(rig->rails[end], &args, &eps[end], why));
	ep = eps[end];
	PROMISED(ep->rail == rig->rails[end] && ep->upcalls == &upcalls);
	PROMISED(ep->depth && !(ep->depth & (ep->depth - 1)));
	PROMISED(ep->max_frag >= CAPACITY && ep->max_frag % 128 == 0);
	PROMISED(ep->delivered == FIRST);
}

static void close_ends(void)
{
	for (int end = SENDER; end <= RECEIVER; end++)
		eps[end]->ops->close(eps[end]);
}

static void fence_ends(void)
{
	for (int end = SENDER; end <= RECEIVER; end++)
		eps[end]->ops->fence(eps[end]);
}

/* Connect in the order of net/cm/one_sided_lane.c. Returns false if there is no path yet. */
static bool connect_ends(void)
{
	const struct weft_lane_ops *ops = eps[SENDER]->ops;
	struct weft_ep_addr addrs[2] = { 0 };
	int errs[2] = { -EAGAIN, -EAGAIN };
	bool has_address = false;

	PROMISED(ops->get_address(eps[SENDER], &addrs[SENDER]));
	ops = eps[RECEIVER]->ops;
	WAIT_UNTIL(errs[SENDER] != -EAGAIN && (errs[SENDER] || !errs[RECEIVER])) {
		if (errs[RECEIVER])
			errs[RECEIVER] = ops->connect(eps[RECEIVER], &addrs[SENDER]);
		PROMISED(!errs[RECEIVER] || errs[RECEIVER] == -EAGAIN);
		has_address = has_address || ops->get_address(eps[RECEIVER], &addrs[RECEIVER]);
		if (has_address && errs[SENDER] == -EAGAIN)
			errs[SENDER] = eps[SENDER]->ops->connect(eps[SENDER], &addrs[RECEIVER]);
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
		PROMISED(!eps[end]->ops->poll(eps[end]));
}

static void post_frag(uint32_t number)
{
	const size_t offset = (size_t)number * CAPACITY;
	const struct weft_frag frag = { .data = memory[SENDER] + offset,
					.len = length_of(number),
					.ack_now = true,
					.hdr = { .offset = offset, .imm = number + 1 },
					.remote_addr = (uintptr_t)memory[RECEIVER] + offset,
					.lkey = mrs[SENDER].lkey,
					.rkey = mrs[RECEIVER].rkey };

	pattern_fill(memory[SENDER] + offset, frag.len, number);
	WAIT_UNTIL(FIRST + number - eps[SENDER]->delivered < eps[SENDER]->depth)
		poll_ends();
	PROMISED(!eps[SENDER]->ops->post_frag(eps[SENDER], &frag));
}

static void send_ctrl_msg(int from, uint32_t number)
{
	char msg[WEFT_CTRL_MSG_BYTES];
	int err;

	fill_ctrl_msg(msg, from, number);
	WAIT_UNTIL((err = eps[from]->ops->send_ctrl(eps[from], msg, 1)) != -EAGAIN)
		poll_ends();
	PROMISED(!err);
}

static void check_traffic(void)
{
	for (uint32_t i = 0; i < FRAGS - 2; i++)
		post_frag(i);
	for (uint32_t i = 0; i < 2 * CTRL_MSGS; i++)
		send_ctrl_msg((int)(i % 2), i / 2);
	WAIT_UNTIL(eps[SENDER]->delivered == FIRST + FRAGS - 2 && frag_count == FRAGS - 2 &&
		   ctrl_counts[SENDER] == CTRL_MSGS && ctrl_counts[RECEIVER] == CTRL_MSGS)
		poll_ends();
	PROMISED(eps[SENDER]->launched == FIRST + FRAGS - 2);
	PROMISED(eps[RECEIVER]->delivered == FIRST + FRAGS - 2);
}

/* Whatever became of the fragments in flight, the receiver's count is exact and final. */
static void check_fence(void)
{
	static char settled[sizeof(*memory)];
	uint32_t count;

	post_frag(FRAGS - 2);
	post_frag(FRAGS - 1);
	fence_ends();
	count = frag_count;
	memcpy(settled, memory[RECEIVER], sizeof(settled));
	for (int i = 0; i < 100; i++)
		rig->wait();
	PROMISED(frag_count == count && eps[RECEIVER]->delivered == FIRST + count);
	PROMISED(eps[SENDER]->delivered - FIRST <= count);
	PROMISED(!memcmp(settled, memory[RECEIVER], sizeof(settled)));
}

void check_lane_contract(const struct lane_rig *given)
{
	bool one_sided = given->rails[SENDER]->transport->one_sided;
	char why[WEFT_WHY_BYTES];

	rig = given;
	frag_count = ctrl_counts[SENDER] = ctrl_counts[RECEIVER] = 0;
	memset(memory, 0, sizeof(memory));
	for (int end = SENDER; one_sided && end <= RECEIVER; end++)
		PROMISED(!rig->rails[end]->transport->rail_ops->reg_mr(
			rig->rails[end],
			&(struct weft_range){ memory[end], sizeof(*memory), .dmabuf_fd = -1 },
			&mrs[end], why));
	WAIT_UNTIL(open_ends())
		;
	check_traffic();
	check_fence();
	close_ends();
	for (int end = SENDER; one_sided && end <= RECEIVER; end++)
		rig->rails[end]->transport->rail_ops->dereg_mr(&mrs[end]);
}
