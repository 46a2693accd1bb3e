/* Registering and deregistering memory. */
#include "gdr/gdr.h"
#include "net/cm/conn_list.h"
#include "net/data/buffer.h"
#include "net/mem/gpu_copy.h"

int weft_mr_register(struct weft_conn *conn, const struct weft_range *range, struct weft_mr **out)
{
	if (!conn->agreed.has_one_sided && range->gpu && !weft_gdr_stager(range->data))
		return weft_buffer_refuse_gpu(conn);
	if (range->gpu)
		conn->has_gpu_memory = true;
	return weft_mr_create(conn->device, conn->serial, range, out);
}

/*
 * Releasing the region would not stop the adapter, since the cache may keep its key alive for other
 * registrations. So the lanes of any connection that still uses the memory are fenced first.
 */
void weft_mr_deregister(struct weft_mr *mr)
{
	weft_conn_list_abort_users(mr);
	weft_gpu_copies_await_abandoned();
	weft_mr_destroy(mr);
}
