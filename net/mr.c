/* Registrations on a connection. */
#include <stdlib.h>

#include "net/conn.h"

int weft_mr_register(struct weft_conn *conn, void *data, size_t len, struct weft_mr **out)
{
	struct weft_mr *mr = malloc(sizeof(*mr));
	int err;

	if (!mr)
		return weft_fail(ENOMEM, "cannot record a registration");
	err = weft_region_get(conn->device, data, len, &mr->region);
	if (err) {
		free(mr);
		return err;
	}
	weft_conn_lock(conn);
	LIST_INSERT_HEAD(&conn->mrs, mr, link);
	weft_conn_unlock(conn);
	*out = mr;
	return 0;
}

void weft_mr_deregister(struct weft_conn *conn, struct weft_mr *mr)
{
	weft_conn_lock(conn);
	/* Unpinning would not stop the adapter: the cache may keep the key alive for others. */
	if (conn->sender ? weft_send_uses(conn, mr) : weft_recv_uses(conn, mr))
		weft_conn_abort(conn);
	LIST_REMOVE(mr, link);
	weft_conn_unlock(conn);
	weft_region_put(mr->region);
	free(mr);
}
