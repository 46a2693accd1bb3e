/*
 * GPU memory on a socket. The sender copies a message to the host once, for all of its pieces. The
 * receiver reads a piece into its path's buffer, and copies it to the GPU only when it is whole.
 */
#include <stdlib.h>

#include "gdr/gdr.h"
#include "net/rx.h"
#include "net/tx.h"

bool weft_stage_send(struct weft_conn *conn, struct send *send)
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

int weft_stage_place(struct weft_path *path, const struct slot *slot, uint32_t len,
		     struct weft_frag_dest *spot)
{
	if (!slot->mr->region->stager)
		return -EPROTO;
	if (len > path->stage_bytes) {
		free(path->stage);
		path->stage = malloc(len);
		path->stage_bytes = path->stage ? len : 0;
	}
	*spot = (struct weft_frag_dest){ path->stage, false };
	return path->stage ? 0 : -ENOMEM;
}

int weft_stage_land(const struct slot *slot, size_t offset, const char *bytes, uint32_t len)
{
	return weft_gdr_write(slot->mr->region->stager, slot->data + offset, bytes, len);
}
