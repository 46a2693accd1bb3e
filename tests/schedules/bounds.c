/*
 * The target checks offsets and sizes from the wire against its region. An origin checks them
 * first, so here it is given a credit that overstates the region.
 */
#include <criterion/criterion.h>

#include "net/conn/tx.h"
#include "net/rma/origin.h"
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

static int finish(int (*start)(struct weft_rma_group *, const struct weft_rma_op *,
			       struct weft_rma_req **),
		  struct weft_rma_op op)
{
	struct weft_rma_req *req;
	int err;

	op.rank = 1;
	op.local = op.remote = window;
	world.host = 0;
	CHECK(!start(groups[0], &op, &req));
	do {
		world_step();
		world.host = 0;
	} while ((err = weft_rma_test(req)) == -EAGAIN);
	return err;
}

static void open_groups(bool rdma)
{
	static const struct workload idle = { NULL, stay_idle, do_nothing, do_nothing };
	const struct weft_range ranges[] = { { source, sizeof(source), .dmabuf_fd = -1 },
					     { target.region, REGION_BYTES, .dmabuf_fd = -1 } };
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

/* The first get binds the region's slot, and reads its last byte. */
static void mislead_origin(void)
{
	const struct weft_rma_origin *origin;

	CHECK(!finish(weft_rma_get,
		      (struct weft_rma_op){ .len = 1, .remote_offset = REGION_BYTES - 1 }));
	CHECK(source[0] == (char)GUARD);
	source[0] = 1;
	origin = groups[0]->peers[1].origin;
	origin->conn->tx->credit_of_slot[weft_bindings_find(&origin->bindings, window->id)]
		.msg.capacity = UINT64_MAX;
}

/* A put may be done once it has left, so it is the flush behind it that must fail. */
static void expect_refusal(bool rdma, bool is_get, struct weft_rma_op op)
{
	open_groups(rdma);
	mislead_origin();
	op.signal = op.signal_value ? window : NULL;
	if (!finish(is_get ? weft_rma_get : weft_rma_put, op))
		CHECK(finish(weft_rma_get, (struct weft_rma_op){ 0 }) == -ENOTCONN);
	weft_rma_close(groups[0]);
	weft_rma_close(groups[1]);
	world_settle();
	world.running = false;
	CHECK(WARNINGS_WITH("receiving from rank 0", "broke the protocol") == 1);
	CHECK(all_bytes_are((char *)&target, sizeof(target), GUARD));
	CHECK(all_bytes_are(source, sizeof(source), 1));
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
