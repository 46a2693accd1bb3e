/* The link that a lane takes: this end's rail and the peer's. The trace has counts for each. */
#ifndef WEFT_NET_CONN_LINK_H
#define WEFT_NET_CONN_LINK_H

#include "net/conn/conn.h"

/* Get the link between two ports, by their indices in the device's rails and the peer's ports. */
struct weft_trace_link *weft_link_of_ports(const struct weft_conn *conn, unsigned rail_index,
					   unsigned peer_rail_index);
/* Get the link between an interface and one of the peer's device, by its index there. */
struct weft_trace_link *weft_link_of_interfaces(const struct weft_conn *conn,
						const struct weft_rail *rail, unsigned peer_index);
/* Get the link of a socket, which may lead to any address of the peer's. */
struct weft_trace_link *weft_link_of_socket(const struct weft_conn *conn,
					    const struct weft_rail *rail,
					    const union weft_addr *peer_addr);

/* Count failures against the link of that number, which their lane is not on now. */
void weft_link_count_failures(const struct weft_conn *conn, uint32_t link, uint32_t retries,
			      uint32_t failovers);

/* Give a lane with a new endpoint its link. */
void weft_lane_set_link(struct weft_lane *lane, struct weft_trace_link *link);
/* Add to the link what the lane has carried since the last call. It must have an endpoint. */
void weft_lane_update_link(struct weft_lane *lane);

#endif
