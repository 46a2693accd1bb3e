/* Flushing receives into GPU memory. */
#include "tests/rdma/gpu_memory.h"

static void open_fused(struct pair *pair)
{
	setenv("WEFT_FUSE", "a,b;c,d", 1);
	add_devices(true);
	connect_named(pair, newest_net(), "a+b", "c+d", MIB);
	gpu_transfer(pair, 100);
	cr_assert(!flush(pair, 100), "host memory was flushed");
	MUST(reg_dmabuf(&pair->rx, 0, MIB, 0) == OK);
}

Test(flush, reads_through_every_rail_that_wrote_and_no_other)
{
	struct pair pair;

	open_fused(&pair);
	gpu_transfer(&pair, 100);
	cr_assert(flush(&pair, 100));
	cr_assert(devices[2]->counts.reads == 1 && devices[3]->counts.reads == 0);
	gpu_transfer(&pair, MIB);
	cr_assert(flush(&pair, MIB));
	cr_assert(devices[2]->counts.reads == 2 && devices[3]->counts.reads == 1);
	cr_assert(!flush(&pair, 0));
	for (int i = 0; i < 600; i++)
		MUST(flush(&pair, MIB));
}

Test(flush, works_after_the_sender_has_closed)
{
	struct pair pair;

	open_fused(&pair);
	gpu_transfer(&pair, MIB);
	end_close(&pair.tx);
	COUNTERS_AWAIT(!lanes_on(SELF, RECEIVERS, "").up);
	cr_assert(flush(&pair, MIB));
}

Test(flush, can_be_turned_off)
{
	struct pair pair;

	setenv("NCCL_GDR_FLUSH_DISABLE", "1", 1);
	open_fused(&pair);
	gpu_transfer(&pair, MIB);
	cr_assert(!flush(&pair, MIB));
}

/* Connect the pairs. From then on, a read that b posts stays open until its queue is polled. */
static void open_several(struct pair *pairs, size_t count)
{
	add_devices(true);
	for (size_t i = 0; i < count; i++) {
		connect_named(&pairs[i], newest_net(), "a", "b", 4096);
		MUST(reg_dmabuf(&pairs[i].rx, i * 4096, 4096, i * 4096) == OK);
		pairs[i].rx.bytes = 0;
		gpu_transfer(&pairs[i], 100 + i);
	}
	sim_lock();
	devices[1]->works_when_polled = true;
	sim_unlock();
}

Test(flush, connections_share_one_small_lane_for_each_port_and_queue_for_it)
{
	void *requests[5][40];
	struct pair pairs[5];

	open_several(pairs, WEFT_ARRAY_SIZE(pairs));
	cr_assert_eq(sim_usage().queue_pairs, 2 * WEFT_ARRAY_SIZE(pairs) + 1);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(pairs); i++)
		for (size_t j = 0; j < WEFT_ARRAY_SIZE(*requests); j++) {
			requests[i][j] = start_flush(&pairs[i], 100);
			MUST(requests[i][j]);
		}
	for (int i = WEFT_ARRAY_SIZE(pairs) - 1; i >= 0; i--)
		for (size_t j = 0; j < WEFT_ARRAY_SIZE(*requests); j++)
			await_done(&pairs[i].rx, requests[i][j], NULL);
	cr_assert_eq(devices[1]->counts.reads, 200);
	cr_assert_lt(sim_usage().pinned_bytes, WEFT_ARRAY_SIZE(pairs) * 600 * KIB);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(pairs); i++)
		pair_close(&pairs[i]);
	UNTIL(!sim_usage().queue_pairs && !sim_usage().pinned_bytes)
		;
}

/* A read that ran after its memory had gone would break the lane under the other connection. */
Test(flush, an_abort_with_one_open_does_no_harm_to_other_connections)
{
	struct pair pairs[2];

	open_several(pairs, 2);
	for (int i = 0; i < 100; i++)
		MUST(start_flush(&pairs[0], 100));
	pair_close(&pairs[0]);
	cr_assert(flush(&pairs[1], 100));
	cr_assert_eq(counters_of(SELF, NEWEST_RECEIVER).failovers, 0);
}

static void open_on_amd(struct pair *pair)
{
	load_runtime("libhsa-runtime64.so.9");
	load_runtime("libamdhip64.so.9");
	setenv("SIM_GPU_CALL", "hsa_amd_portable_export_dmabuf", 1);
	add_devices(true);
	connect_named(pair, newest_net(), "a", "b", MIB);
	MUST(reg_dmabuf(&pair->rx, 0, MIB, 0) == OK);
	sim_lock();
	for (int i = 0; i < 4; i++)
		devices[i]->holds_relaxed_writes = true;
	sim_unlock();
}

enum visibility {
	NOT_VISIBLE,
	AFTER_RECEIVE,
	AFTER_FLUSH
};

/* Move and flush a message. Returns when the GPU could first see all of it. */
static enum visibility visibility_of_message(struct pair *pair, uint64_t seed)
{
	bool seen_before_flush;

	pattern_fill(pair->tx.memory, 5000, seed);
	send_as_it_is(pair, 5000);
	seen_before_flush = pattern_holds(gpu.view, 5000, seed);
	MUST(flush(pair, 5000));
	if (seen_before_flush)
		return AFTER_RECEIVE;
	return pattern_holds(gpu.view, 5000, seed) ? AFTER_FLUSH : NOT_VISIBLE;
}

Test(flush, on_amd_is_a_strict_write_that_pushes_relaxed_ones_also_on_a_backup_port)
{
	struct pair pair;

	open_on_amd(&pair);
	cr_assert_eq(visibility_of_message(&pair, 1), AFTER_FLUSH);
	set_port(devices[1], false);
	await_backup_lane();
	/* The spare port's trial may still be under way, and its write pushes this message too. */
	cr_assert_neq(visibility_of_message(&pair, 2), NOT_VISIBLE);
	cr_assert_eq(visibility_of_message(&pair, 3), AFTER_FLUSH);
	pair.rx.bytes = 0;
	pair_close(&pair);
	UNTIL(!sim_usage().regions)
		;
}

Test(flush, on_amd_with_no_scratch_page_the_buffer_itself_is_strictly_ordered)
{
	struct pair pair;

	setenv("SIM_GPU_FULL", "1", 1);
	open_on_amd(&pair);
	cr_assert_eq(visibility_of_message(&pair, 1), AFTER_RECEIVE);
	cr_assert_eq(warning_count(), 0);
}

Test(flush, on_amd_is_a_read_alone_if_rccls_setting_says_so)
{
	struct pair pair;

	setenv("RCCL_GDR_FLUSH_GPU_MEM_NO_RELAXED_ORDERING", "0", 1);
	open_on_amd(&pair);
	cr_assert_eq(visibility_of_message(&pair, 1), NOT_VISIBLE);
}
