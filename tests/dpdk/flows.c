/*
 * The flow protocol on a simulated path. The figures are counts on a virtual clock, so they are the
 * same on every run.
 */
#include "tests/dpdk/path.h"
#include "tests/support/pair.h"

#define ENDLESS UINT32_MAX

static struct path path;

static void close_path(void)
{
	path_close(&path);
	path = (struct path){ 0 };
}

TestSuite(flows, .fini = close_path);

static struct flow_pair *open_fast(uint32_t frags)
{
	path.delay_us = 10;
	path.bytes_per_us = 5000;
	path.buffer_us = 1000;
	path.frag_len = PATH_SLOT_BYTES;
	return path_add(&path, frags, 0);
}

Test(flows, deliver_each_byte_once_and_in_order_whatever_the_path_does)
{
	for (uint64_t seed = 0; seed < 40; seed++) {
		uint64_t state = seed;

		path = (struct path){ seed, .frag_len = PATH_SLOT_BYTES, .mixed = true };
		path.loss = (unsigned)random_below(&state, 200);
		path.duplication = (unsigned)random_below(&state, 300);
		path.corruption = (unsigned)random_below(&state, 30);
		path.jitter_us = (unsigned)random_below(&state, 2 << seed % 7);
		path.bytes_per_us = 200 + (unsigned)random_below(&state, 5000);
		path.buffer_us = 10 + (unsigned)random_below(&state, 500);
		for (uint32_t i = 0; i <= seed % 2; i++)
			path_add(&path, 120, seed % 3 ? 0 - 64 * (uint32_t)seed : 0);
		path_finish(&path);
		close_path();
	}
}

Test(flows, retransmit_what_is_lost_and_little_else)
{
	const struct flow_pair *pair = open_fast(200);
	uint64_t resent;

	path.loss = 50;
	path.corruption = 10;
	path.duplication = 50;
	path_finish(&path);
	resent = pair->tx.counts[WEFT_FRAME_RESENT];
	cr_assert_gt(path.dropped, 700);
	cr_assert(resent > path.dropped * 9 / 10 && resent <= path.dropped, "%d of %d", (int)resent,
		  (int)path.dropped);
	cr_assert_gt(pair->rx.counts[WEFT_FRAME_DUPLICATE], 500);
	cr_assert_gt(pair->rx.counts[WEFT_FRAME_CORRUPT], 100);
}

Test(flows, ask_for_a_destination_once_in_a_burst_whatever_its_order)
{
	const struct flow_pair *pair = open_fast(100);

	path.bursts = true;
	path.bytes_per_us = 100000;
	path.jitter_us = 1;
	path_finish(&path);
	cr_assert_lt(pair->placed_bytes, pair->arrived_bytes / 4);
}

Test(flows, learn_that_reordering_is_not_loss)
{
	const struct flow_pair *pair = open_fast(300);

	path.jitter_us = 200;
	path_finish(&path);
	cr_assert_gt(pair->rx.counts[WEFT_FRAME_LATE], 15000);
	cr_assert_lt(pair->tx.counts[WEFT_FRAME_RESENT], 100, "%d",
		     (int)pair->tx.counts[WEFT_FRAME_RESENT]);
	cr_assert_eq(path.source_ports, UINT32_MAX);
}

Test(flows, retransmit_nothing_on_a_clean_path_and_then_go_idle)
{
	const struct flow_pair *pair = open_fast(100);

	path_finish(&path);
	path_run(&path, 1000);
	cr_assert_eq(pair->rx.counts[WEFT_FRAME_DUPLICATE] + pair->tx.counts[WEFT_FRAME_DUPLICATE],
		     0);
	cr_assert_eq(weft_flow_due(&pair->tx.flow), WEFT_FLOW_NEVER);
	cr_assert_eq(weft_flow_due(&pair->rx.flow), WEFT_FLOW_NEVER);
}

Test(flows, back_off_in_an_outage_and_go_on_after_it)
{
	const struct flow_pair *pair = open_fast(100);
	uint64_t sent;

	path_run(&path, 500);
	path.loss = 1000;
	path_run(&path, 1000);
	sent = pair->tx.counts[WEFT_FRAME_SENT];
	path_run(&path, 300000);
	cr_assert_lt(pair->tx.counts[WEFT_FRAME_SENT] - sent, 20);
	path.loss = 0;
	path_finish(&path);
}

Test(flows, wait_for_a_receiver_at_its_item_limit)
{
	struct flow_pair *pair = open_fast(3000);

	path.frag_len = 0;
	pair->not_polling = true;
	path_run(&path, 20000);
	cr_assert_eq(pair->tx.ep.delivered, WEFT_FLOW_ITEMS);
	pair->not_polling = false;
	path_finish(&path);
}

Test(flows, keep_within_the_receive_window)
{
	struct flow_pair *pair = open_fast(ENDLESS);

	pair->rx.flow.rwnd = 40;
	for (int i = 0; i < 1000; i++) {
		path_run(&path, 1);
		MUST(pair->tx.flow.tx.in_flight <= 40);
	}
	cr_assert_gt(pair->arrived, 10);
}

Test(flows, keep_a_port_busy_though_one_packet_in_a_hundred_is_lost)
{
	const struct flow_pair *pair = open_fast(ENDLESS);
	double share;

	path.loss = 10;
	path_run(&path, 20000);
	share = (double)pair->arrived_bytes / (20000.0 * path.bytes_per_us * 1408 / 1504);
	cr_assert_gt(share, 0.9, "%g", share);
}

static void check_sharing(unsigned buffer_us, double most_loss)
{
	uint64_t before[PATH_PAIRS], least = UINT64_MAX, most = 0, total = 0, overflowed;

	path = (struct path){ .delay_us = 20,
			      .jitter_us = 2,
			      .bytes_per_us = 125,
			      .buffer_us = buffer_us,
			      .frag_len = 32 << 10 };
	for (int i = 0; i < PATH_PAIRS; i++) {
		path_add(&path, ENDLESS, 0);
		path_run(&path, 30000);
	}
	for (int i = 0; i < PATH_PAIRS; i++)
		before[i] = path.pairs[i]->placed_bytes;
	overflowed = path.overflowed;
	path_run(&path, 400000);
	for (int i = 0; i < PATH_PAIRS; i++) {
		uint64_t bytes = path.pairs[i]->placed_bytes - before[i];

		least = WEFT_MIN(least, bytes);
		most = WEFT_MAX(most, bytes);
		total += bytes;
	}
	cr_assert_lt(most, least * 12 / 10, "%d and %d", (int)least, (int)most);
	cr_assert_gt(total, 400000 * 125 * 0.85, "%d", (int)total);
	cr_assert_lt((double)(path.overflowed - overflowed) * 1408 / (double)total, most_loss, "%d",
		     (int)(path.overflowed - overflowed));
}

Test(flows, that_start_one_by_one_share_a_port_evenly)
{
	check_sharing(1500, 0.02);
}

Test(flows, do_not_flood_a_port_whose_buffer_is_too_short_to_show)
{
	check_sharing(190, 0.15);
}
