#include "net/data/buffer.h"

#include "net/mem/spare.h"

int weft_buffer_refuse_gpu(const struct weft_conn *conn)
{
	return weft_refuse(
		EOPNOTSUPP,
		"the connection with %s runs over TCP, and no loaded GPU runtime can copy this "
		"memory for it: set NCCL_NET_GDR_LEVEL=LOC on the hosts that have RDMA",
		conn->peer.name);
}

int weft_buffer_check_fully(struct weft_conn *conn, const void *data, size_t len,
			    struct weft_mr *mr)
{
	if (len > WEFT_MAX_MESSAGE)
		return weft_refuse(EINVAL, "a message of %zu bytes is over the limit of %zu", len,
				   WEFT_MAX_MESSAGE);
	if (mr && !mr->region)
		return weft_refuse(
			EINVAL,
			"the registration of %p ended with the last connection; register it again",
			data);
	if (conn->agreed.has_one_sided && len &&
	    (!mr || mr->region->device != conn->device || !weft_mr_covers(mr, data, len)))
		return weft_refuse(
			EINVAL,
			"the %zu bytes at %p were passed without a registration on %s that "
			"covers them",
			len, data, conn->device->name);
	if (mr && !conn->agreed.has_one_sided && mr->region->gpu && !mr->region->stager)
		return weft_buffer_refuse_gpu(conn);
	if (mr && mr->conn_serial != conn->serial)
		atomic_store(&mr->shared, true);
	return 0;
}

bool weft_buffer_is_on_backup(struct weft_conn *conn, const struct weft_mr *mr)
{
	struct weft_lane *backup = &conn->lanes[WEFT_BACKUP_LANE];
	int err = mr ? weft_region_use_rail(mr->region, backup->rail_index, backup->why) : 0;

	if (err == -EACCES)
		conn->refused_rails |= WEFT_BIT(backup->rail_index);
	if (err && err != -EAGAIN)
		weft_lane_give_up(backup);
	return !err;
}
