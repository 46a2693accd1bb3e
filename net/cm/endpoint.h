/* Giving a lane a new endpoint, and accounting for the bytes that it carried on earlier rails. */
#ifndef WEFT_NET_CM_ENDPOINT_H
#define WEFT_NET_CM_ENDPOINT_H

#include "net/conn/conn.h"
#include "net/sock/socket.h"

struct weft_cm_endpoints {
	int first_thread; /* The copy thread of the first worker lane, or -1 before there is one. */
	/* What lanes carried on rails that they have since left. A NULL rail ends the list. */
	struct weft_rail_bytes former[WEFT_MAX_USABLE_RAILS + WEFT_MAX_TCP_RAILS];
};

/* As weft_conn_get_traffic() in net/net.h, for a caller that holds the lock. */
int weft_conn_list_traffic(const struct weft_conn *conn,
			   struct weft_rail_bytes traffic[WEFT_MAX_TRAFFIC]);

/* Get the arguments for the lane's next endpoint, with no socket, copy thread or patience. */
struct weft_ep_args weft_lane_ep_args(struct weft_lane *lane);

/* Give the lane an endpoint made with those. Without memory it is closed, and lane->why is set. */
int weft_lane_attach_ep(struct weft_lane *lane, struct weft_ep *ep);

/* Bring an idle lane up on the socket, in its handshake's epoch. Else close that and set why. */
int weft_lane_open_socket(struct weft_lane *lane, const struct weft_sock *sock);

#endif
