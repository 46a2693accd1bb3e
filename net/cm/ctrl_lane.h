/*
 * Making the control lane, at first and after each loss. The sender dials with CONNECT.
 *
 * A receiver that has lost the lane dials too, but only with PROBE. That tells a sender which has
 * noticed nothing. It also shows whether the sender has exited, which the dialler judges. A
 * receiver whose socket is only silent keeps reading it meanwhile, since the kernel of a sender
 * that has exited may still deliver its last messages there.
 *
 * While the lane is up on a detour, or with small segments, the sender dials now and then with
 * TEST_ROUTE. If the better route answers, it abandons the lane and connects again by that route.
 */
#ifndef WEFT_NET_CM_CTRL_LANE_H
#define WEFT_NET_CM_CTRL_LANE_H

#include "net/conn/conn.h"
#include "net/sock/socket.h"

struct weft_cm_ctrl_lane {
	struct weft_path path;  /* The path to the peer that last worked, if there is one. */
	bool detour;            /* The lane is not on the two devices' own interfaces. */
	bool testing_route;     /* The latest dial is a TEST_ROUTE, beside a lane that is up. */
	bool probe_answered;    /* Receiver: the sender has answered since the lane was lost. */
	uint64_t dialled_at;    /* When the latest dial started. */
	uint64_t refused_since; /* Since when every dial has found the peer gone, or 0. */
};

/* One step of a round: finish a dial, close a fenced socket, and start a dial if one is due. */
void weft_ctrl_lane_step(struct weft_conn *conn, uint64_t now);

/* Receiver: make the socket of a CONNECT the control lane. On failure the socket is closed. */
int weft_ctrl_lane_take_incoming(struct weft_conn *conn, const struct weft_sock *sock);

#endif
