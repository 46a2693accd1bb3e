/* Checks on the buffers that callers pass. They need no lock. */
#ifndef WEFT_NET_DATA_BUFFER_H
#define WEFT_NET_DATA_BUFFER_H

#include "net/conn/conn.h"
#include "net/mem/mr.h"

/*
 * The largest message that the caller copies and sends itself over TCP. If one caller serves both
 * directions of every channel, it is quicker to hand all but the smallest to the copy threads.
 */
static inline size_t weft_conn_max_copy_bytes(const struct weft_conn *conn)
{
	return conn->agreed.stripes_early ? 16 * WEFT_KIB : WEFT_MAX_EAGER_BYTES;
}

/* Make every check, and log why a buffer is refused. */
int weft_buffer_check_fully(struct weft_conn *conn, const void *data, size_t len,
			    struct weft_mr *mr);

static inline int weft_buffer_check(struct weft_conn *conn, const void *data, size_t len,
				    struct weft_mr *mr)
{
	if (weft_mr_fits(mr, conn->serial, data, len))
		return 0;
	return weft_buffer_check_fully(conn, data, len, mr);
}

/* Log that a TCP connection cannot carry GPU memory which no runtime can copy. Returns an error. */
int weft_buffer_refuse_gpu(const struct weft_conn *conn);

/*
 * Whether mr, which may be NULL, has its keys for the port of the backup lane, which is up. If not,
 * its registration is under way, or has failed and the lane has been given up.
 */
bool weft_buffer_is_on_backup(struct weft_conn *conn, const struct weft_mr *mr);

#endif
