/*
 * EP_ADDR, by which the two ends of a one-sided lane exchange the addresses of their endpoints on
 * the control lane. cm/one_sided_lane.c makes and connects the endpoints.
 */
#ifndef WEFT_NET_PROTO_EP_ADDR_H
#define WEFT_NET_PROTO_EP_ADDR_H

#include "net/conn/conn.h"

/* Send the address of the lane's endpoint, unless it has been sent or is not yet known. */
void weft_ep_addr_send(struct weft_lane *lane);

/* EP_ADDR has come. At a receiver it starts a new epoch of the lane. */
int weft_ep_addr_on_msg(struct weft_conn *conn, const struct weft_ctrl_msg *msg);

/* Name a one-sided lane for messages, after its rail_index and the peer's port. */
void weft_lane_set_name(struct weft_lane *lane, const char *peer_port);

#endif
