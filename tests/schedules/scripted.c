/* Cases between two one-sided ranks that no random schedule has, or has often enough. */
#include <criterion/criterion.h>

#include "net/conn/tx.h"
#include "net/rma/origin.h"
#include "net/rma/server.h"
#include "tests/schedules/world.h"
#include "tests/support/capture.h"

#define REGION_BYTES 1000
#define GUARD_BYTES 20480
#define GUARD 0xa5

static _Alignas(4096) char source[GUARD_BYTES];
static _Alignas(4096) struct {
	char before[GUARD_BYTES], region[REGION_BYTES], after[GUARD_BYTES];
} target;

static struct weft_rma_group *groups[2];
static struct weft_rma_region *window; /* The origin's. */

static bool stay_idle(void)
{
	return false;
}

static void do_nothing(void)
{
}

static struct weft_rma_req *start(bool is_get, struct weft_rma_op op)
{
	struct weft_rma_req *req;

	op.rank = 1;
	op.local = op.remote = window;
	world.host = 0;
	CHECK(!(is_get ? weft_rma_get : weft_rma_put)(groups[0], &op, &req));
	return req;
}

static int finish(struct weft_rma_req *req)
{
	int err;

	do {
		world_step();
		world.host = 0;
	} while ((err = weft_rma_test(req)) == -EAGAIN);
	return err;
}

static struct weft_rma_req *start_flush(void)
{
	return start(true, (struct weft_rma_op){ 0 });
}

static void close_groups(void)
{
	weft_rma_close(groups[0]);
	weft_rma_close(groups[1]);
	world_settle();
	world.running = false;
}

static void open_groups(bool rdma, bool to_gpu)
{
	static const struct workload idle = { NULL, stay_idle, do_nothing, do_nothing };
	const struct weft_range ranges[] = { { source, sizeof(source), .dmabuf_fd = -1 },
					     { target.region, REGION_BYTES, to_gpu,
					       .dmabuf_fd = -1 } };
	char handles[2][WEFT_HANDLE_BYTES];

	weft_log_use(capture_log);
	capture_clear();
	world.workload = &idle;
	world.running = world.peer_lies = true;
	world_draw(1, rdma, NULL, 0);
	world.faults = 0;
	memset(source, 1, sizeof(source));
	memset(&target, GUARD, sizeof(target));
	for (world.host = 0; world.host < 2; world.host++)
		CHECK(!weft_rma_open(world.host, handles[world.host], &groups[world.host]));
	for (int rank = 2; rank--;) {
		CHECK(!weft_rma_join(groups[rank], (void *[]){ handles[0], handles[1] }, 2, rank,
				     NULL));
		CHECK(!weft_rma_register(groups[rank], &ranges[rank], false, &window));
	}
}

/*
 * An origin checks ranges before its target does, so give it a credit that overstates the region.
 * The get binds the region's slot, and reads its last byte.
 */
static void mislead_origin(void)
{
	const struct weft_rma_origin *origin;

	CHECK(!finish(
		start(true, (struct weft_rma_op){ .len = 1, .remote_offset = REGION_BYTES - 1 })));
	CHECK(source[0] == (char)GUARD);
	source[0] = 1;
	origin = groups[0]->peers[1].origin;
	origin->conn->tx->credit_of_slot[weft_bindings_find(&origin->bindings, window->id)]
		.msg.capacity = UINT64_MAX;
}

/* A put may be done once it has left, so it is the flush behind it that must fail. */
static void check_is_refused(struct weft_rma_req *req)
{
	if (!finish(req))
		CHECK(finish(start_flush()) == -ENOTCONN);
	close_groups();
	CHECK(WARNINGS_WITH("receiving from rank 0", "broke the protocol") == 1);
	CHECK(all_bytes_are((char *)&target, sizeof(target), GUARD));
	CHECK(all_bytes_are(source, sizeof(source), 1));
}

static void expect_refusal(bool rdma, bool is_get, struct weft_rma_op op)
{
	open_groups(rdma, false);
	mislead_origin();
	op.signal = op.signal_value ? window : NULL;
	check_is_refused(start(is_get, op));
}

/* The last of them comes out just before the region. */
static const struct weft_rma_op outside[] = {
	{ .len = REGION_BYTES + 1 },
	{ .len = 9, .remote_offset = REGION_BYTES - 8 },
	{ .len = 1, .remote_offset = REGION_BYTES },
	{ .len = 8, .remote_offset = REGION_BYTES + 8 },
	{ .len = 8, .remote_offset = UINT64_MAX - 15 },
};

/* On RDMA this check is the adapter's. */
Test(bounds, refuse_a_put_outside_the_region_on_a_socket)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(outside); i++)
		expect_refusal(false, false, outside[i]);
}

Test(bounds, refuse_a_get_outside_the_region)
{
	for (size_t i = 0; i < 2 * WEFT_ARRAY_SIZE(outside); i++)
		expect_refusal(i % 2, true, outside[i / 2]);
}

Test(bounds, refuse_a_signal_outside_the_region)
{
	static const uint64_t offsets[] = { REGION_BYTES, REGION_BYTES + 8, UINT64_MAX - 15 };

	for (size_t i = 0; i < 2 * WEFT_ARRAY_SIZE(offsets); i++)
		expect_refusal(
			i % 2, false,
			(struct weft_rma_op){ .signal_offset = offsets[i / 2], .signal_value = 1 });
}

/*
 * No credit lets such an offset pass, so it is changed in the record before the adapter reads that.
 */
Test(bounds, refuse_a_signal_whose_end_wraps_round_to_zero)
{
	struct weft_rma_origin *origin;
	struct weft_rma_req *req;

	open_groups(true, false);
	mislead_origin();
	origin = groups[0]->peers[1].origin;
	req = start(false, (struct weft_rma_op){ .signal = window, .signal_value = 1 });
	origin->ring->records[origin->records - 1].offset = UINT64_MAX - 7;
	check_is_refused(req);
}

/* The answer is done once the target's kernel has it, and is then lost with its connection. */
Test(gets, fail_when_the_connection_for_answers_ends_and_their_own_lives)
{
	struct weft_rma_origin *answers;
	struct weft_rma_req *req;
	uint32_t records;

	open_groups(false, false);
	CHECK(!finish(start_flush()));
	answers = groups[1]->peers[0].origin;
	records = answers->records;
	for (int i = 0; i < INTERFACES; i++)
		world.hosts[1].tcp_rails[i].tx_drops_until = world.now + 20 * WEFT_MSEC;
	req = start_flush();
	while (answers->records == records || answers->busy)
		world_step();
	for (int i = 0; i < 100; i++)
		break_a_wire();
	weft_lock_acquire(&groups[1]->lock);
	weft_origin_abort(answers);
	weft_lock_release(&groups[1]->lock);
	CHECK(finish(req) == -ENOTCONN);
	CHECK(WARNINGS_WITH("sending to rank 1", "gets") == 1);
	close_groups();
}

/* A tally has 31 bits. Both ends start as if nearly so many puts had come with no signal. */
Test(records, are_not_mistaken_for_a_long_run_of_puts)
{
	const struct weft_rma_op put = { .len = 8 };
	struct weft_rma_origin *origin;
	struct weft_target *tallies;

	open_groups(true, false);
	CHECK(!finish(start(false, put)) && !finish(start_flush()));
	origin = groups[0]->peers[1].origin;
	tallies = &groups[1]->peers[0].server->target;
	tallies->arrived[origin->records] = origin->frags = INT32_MAX;
	origin->frags_at_record = 0;
	CHECK(!finish(start(false, put)) && !finish(start_flush()));
	close_groups();
	CHECK(!warning_count());
}

static void fail_copy_after_close(bool is_signal)
{
	struct weft_rma_op op = { .len = is_signal ? 0 : 8, .signal_value = 1 };

	open_groups(false, true);
	op.signal = window;
	world.copies_fail = false;
	world.jobs_held_until = UINT64_MAX;
	CHECK(!finish(start(false, op)));
	weft_rma_close(groups[0]);
	while (groups[1]->peers[0].server->conn->state != WEFT_CONN_ENDED)
		world_step();
	world.jobs_held_until = 0;
	world.copies_fail = true;
	while (!weft_rma_error(groups[1]))
		world_step();
	CHECK(WARNINGS_WITH("receiving from rank 0", "lost", "GPU memory") == 1);
	weft_rma_close(groups[1]);
	world_settle();
	world.running = false;
}

Test(copies, that_fail_after_the_origin_has_closed_are_an_error_of_the_target)
{
	fail_copy_after_close(false);
	fail_copy_after_close(true);
}
