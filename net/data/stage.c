#include "net/data/stage.h"

#include <string.h>

#include "net/data/progress.h"
#include "net/mem/gpu_copy.h"
#include "net/mem/mr.h"

#define HELD_UP                                                                                    \
	"a copy of GPU memory for TCP has waited %llu ms for the GPU's runtime, which may be "     \
	"waiting for this transfer, as in cudaFree. Mend the RDMA path, or set "                   \
	"NCCL_NET_GDR_LEVEL=LOC"

int weft_stage_review(struct weft_conn *conn, struct weft_gpu_copy *copy)
{
	uint64_t limit = (uint64_t)weft_conn_config(conn)->retry_timeout * WEFT_SEC, waited;
	int err = weft_gpu_copy_test(copy);

	if (!err)
		return 0;
	if (err != -EAGAIN)
		return weft_conn_fail(conn, err, "%zu bytes of GPU memory cannot be copied for TCP",
				      copy->len);
	waited = weft_now() - copy->started_at;
	if (waited >= limit) {
		weft_gpu_copy_cancel(copy);
		return weft_conn_fail(conn, -ETIMEDOUT, "WEFT_RETRY_TIMEOUT has passed: " HELD_UP,
				      (unsigned long long)(waited / WEFT_MSEC));
	}
	if (waited >= 2 * weft_conn_stall_ns(conn) && !conn->warned_of_staging) {
		conn->warned_of_staging = true;
		weft_conn_warn(conn, WEFT_NOTICE_STAGING, HELD_UP,
			       (unsigned long long)(waited / WEFT_MSEC));
	}
	return -EAGAIN;
}

static struct weft_gpu_copy *create_copy(struct weft_conn *conn, size_t len)
{
	struct weft_gpu_copy *copy = weft_gpu_copy_create(len);

	if (!copy)
		weft_conn_fail(conn, -ENOMEM, "there is no memory to stage %zu bytes for TCP", len);
	return copy;
}

bool weft_stage_send(struct weft_conn *conn, struct weft_send *send)
{
	bool in_gpu = weft_mr_in_gpu(send->mr);

	if (send->credit->memory & WEFT_RDMA_ONLY || (in_gpu && !send->mr->region->stager)) {
		if (!conn->credits.cannot_stage)
			weft_conn_kick(conn);
		conn->credits.cannot_stage = true;
		return false;
	}
	if (!in_gpu)
		return true;
	if (!send->staged && !conn->end.err) {
		send->staged = create_copy(conn, send->size);
		if (send->staged)
			weft_gpu_copy_start(send->staged, send->mr->region, (char *)send->data,
					    false);
	}
	return send->staged && !weft_stage_review(conn, send->staged);
}

int weft_stage_discard(struct weft_lane *lane, uint32_t len, struct weft_frag_dest *dest)
{
	if (weft_lane_is_one_sided(lane)) {
		*dest = (struct weft_frag_dest){ NULL, false };
		return 0;
	}
	weft_gpu_copy_free(lane->stage);
	lane->stage = weft_gpu_copy_create(len);
	if (!lane->stage)
		return -ENOMEM;
	*dest = (struct weft_frag_dest){ lane->stage->bytes, false };
	return 0;
}

int weft_stage_get_dest(struct weft_lane *lane, const struct weft_rx_slot *slot, uint32_t len,
			struct weft_frag_dest *dest)
{
	return slot->mr->region->stager ? weft_stage_discard(lane, len, dest) : -EPROTO;
}

static void start_write(struct weft_conn *conn, struct weft_rx_slot *slot, size_t offset,
			struct weft_gpu_copy *copy)
{
	weft_gpu_copy_start(copy, slot->mr->region, slot->data + offset, true);
	atomic_store_explicit(&conn->rx->has_staged, true, memory_order_relaxed);
	copy->next = atomic_load(&slot->copies);
	while (!atomic_compare_exchange_weak(&slot->copies, &copy->next, copy))
		;
}

void weft_stage_to_gpu(struct weft_lane *lane, struct weft_rx_slot *slot, size_t offset)
{
	start_write(lane->conn, slot, offset, lane->stage);
	lane->stage = NULL;
}

int weft_stage_bytes_to_gpu(struct weft_conn *conn, struct weft_rx_slot *slot, const char *bytes,
			    uint32_t len)
{
	struct weft_gpu_copy *copy = create_copy(conn, len);

	if (!copy)
		return -ENOMEM;
	memcpy(copy->bytes, bytes, len);
	start_write(conn, slot, 0, copy);
	return 0;
}

static void free_first_copy(struct weft_rx_slot *slot)
{
	struct weft_gpu_copy *copy = slot->copies;

	slot->copies = copy->next;
	weft_gpu_copy_free(copy);
}

/* Every copy is tested, so that an adapter is offered all that the runtime holds up. */
WEFT_NOINLINE int weft_stage_test_recv(struct weft_conn *conn, struct weft_recv *recv)
{
	bool waits = false, failed = false;

	for (struct weft_rx_slot *slot = recv->slots; slot < recv->slots + recv->count; slot++) {
		while (slot->copies && !weft_gpu_copy_test(slot->copies))
			free_first_copy(slot);
		for (struct weft_gpu_copy *copy = slot->copies; copy; copy = copy->next) {
			int err = weft_stage_review(conn, copy);

			waits = true;
			failed |= err && err != -EAGAIN;
		}
	}
	if (!waits)
		return 0;
	weft_conn_drive(conn);
	return failed || !conn->end.err ? weft_conn_on_wait(conn) : -EAGAIN;
}

void weft_stage_cancel(struct weft_conn *conn)
{
	for (size_t i = 0; conn->sender && i < WEFT_ARRAY_SIZE(conn->tx->sends); i++)
		if (conn->tx->sends[i].staged)
			weft_gpu_copy_cancel(conn->tx->sends[i].staged);
	for (unsigned i = 0; !conn->sender && i < WEFT_SLOTS; i++)
		for (struct weft_gpu_copy *copy = weft_slot_at(conn->rx, i)->copies; copy;
		     copy = copy->next)
			weft_gpu_copy_cancel(copy);
}

void weft_stage_free(struct weft_conn *conn)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES)
		weft_gpu_copy_free(lane->stage);
	for (size_t i = 0; conn->sender && i < WEFT_ARRAY_SIZE(conn->tx->sends); i++)
		weft_gpu_copy_free(conn->tx->sends[i].staged);
	for (unsigned i = 0; !conn->sender && i < WEFT_SLOTS; i++)
		while (weft_slot_at(conn->rx, i)->copies)
			free_first_copy(weft_slot_at(conn->rx, i));
}
