/* Flushes, for callers that hold the connection's lock. weft_conn_flush() is in net/net.h. */
#ifndef WEFT_NET_DATA_FLUSH_H
#define WEFT_NET_DATA_FLUSH_H

#include "net/conn/conn.h"

/* Flush the ports, which are lanes' flush bits, by reading `data`. The connection has a flusher. */
int weft_flush_start(struct weft_conn *conn, unsigned ports, const void *data,
		     const struct weft_mr *mr, struct weft_req **out);
/* Returns 0 and frees it, -EAGAIN, or -ECANCELED if the connection has been aborted. */
int weft_flush_test(struct weft_req *req);
/* Wait for the reads that are posted, post no others, and free it. */
void weft_flush_cancel(struct weft_req *req);

#endif
