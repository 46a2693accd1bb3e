/* Keeping a connection's entry in the trace, which `weft top`, `weft stats` and `weft why` read. */
#ifndef WEFT_NET_DATA_TRACE_H
#define WEFT_NET_DATA_TRACE_H

#include "net/conn/conn.h"

static inline void weft_req_trace_start(struct weft_conn *conn, struct weft_req *req, int tag)
{
	req->number = ++conn->trace->begun;
	req->tag = tag;
}

static inline void weft_req_trace_end(struct weft_conn *conn, const struct weft_req *req,
				      size_t bytes)
{
	struct weft_trace_conn *trace = conn->trace;

	trace->recent[trace->finished++ % WEFT_TRACE_RECENT] =
		(struct weft_trace_request){ req->number, req->tag, bytes };
}

/* Write the peer, the lanes that are up, the route, and the counts of the links. */
void weft_conn_trace_lanes(struct weft_conn *conn);

/* For a call that waits: also write the open requests, and dump the trace after a long wait. */
WEFT_COLD void weft_conn_trace_wait(struct weft_conn *conn);

#endif
