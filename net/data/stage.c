#include "net/data/stage.h"

#include <stdlib.h>

#include "gdr/gdr.h"
#include "net/mem/mr.h"

static bool copy_to_host(struct weft_conn *conn, struct weft_send *send)
{
	char *copy = malloc(send->size);
	int err = copy ? weft_gdr_read(send->mr->region->stager, copy, send->data, send->size)
		       : -ENOMEM;

	if (err) {
		free(copy);
		weft_conn_fail(conn, err, "%zu bytes of GPU memory cannot be staged for TCP",
			       send->size);
		return false;
	}
	send->staged = copy;
	return true;
}

bool weft_stage_send(struct weft_conn *conn, struct weft_send *send)
{
	bool in_gpu = weft_mr_in_gpu(send->mr);

	if (send->credit->rdma_only || (in_gpu && !send->mr->region->stager)) {
		if (!conn->credits.cannot_stage)
			weft_conn_kick(conn);
		conn->credits.cannot_stage = true;
		return false;
	}
	if (!in_gpu || send->staged)
		return true;
	return !conn->end.err && copy_to_host(conn, send);
}

int weft_stage_get_dest(struct weft_lane *lane, const struct weft_rx_slot *slot, uint32_t len,
			struct weft_frag_dest *dest)
{
	if (!slot->mr->region->stager)
		return -EPROTO;
	if (len > lane->stage_bytes) {
		free(lane->stage);
		lane->stage = malloc(len);
		lane->stage_bytes = lane->stage ? len : 0;
	}
	*dest = (struct weft_frag_dest){ lane->stage, false };
	return lane->stage ? 0 : -ENOMEM;
}

int weft_stage_to_gpu(const struct weft_rx_slot *slot, size_t offset, const char *bytes,
		      uint32_t len)
{
	return weft_gdr_write(slot->mr->region->stager, slot->data + offset, bytes, len);
}
