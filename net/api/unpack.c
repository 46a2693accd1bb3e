/* Turning unpacking on for a receiver. net/mem/unpack.h explains it. */
#include "net/mem/unpack.h"
#include "net/conn/conn.h"

uint64_t weft_conn_unpack(struct weft_conn *conn)
{
	struct weft_unpack *unpack = weft_unpack_open(conn->device->rails[0]->packet_pool);

	if (!unpack)
		return 0;
	weft_conn_lock(conn);
	conn->unpack = unpack;
	weft_conn_unlock(conn);
	return unpack->gpu_address;
}

void weft_conn_consumed(struct weft_conn *conn)
{
	if (conn->unpack)
		weft_unpack_consume(conn->unpack);
}
