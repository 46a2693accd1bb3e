/* What the tools may ask about a connection. */
#include <fcntl.h>

#include "net/cm/endpoint.h"

const struct weft_device *weft_conn_device(const struct weft_conn *conn)
{
	return conn->device;
}

int weft_conn_get_traffic(struct weft_conn *conn, struct weft_rail_bytes traffic[WEFT_MAX_TRAFFIC])
{
	int count;

	weft_conn_lock(conn);
	count = weft_conn_list_traffic(conn, traffic);
	weft_conn_unlock(conn);
	return count;
}

int weft_conn_dup_ctrl_socket(struct weft_conn *conn)
{
	struct weft_lane *ctrl = weft_ctrl_lane(conn);
	int fd = -1;

	weft_conn_lock(conn);
	if (weft_lane_is_up(ctrl)) {
		ctrl->ep->ops->poll_events(ctrl->ep, &fd);
		fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	}
	weft_conn_unlock(conn);
	return fd;
}
