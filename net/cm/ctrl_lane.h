/*
 * Making the control lane, at first and after each loss. The sender dials with CONNECT.
 *
 * A receiver that has lost the lane dials too, but only with PROBE. That tells a sender which has
 * noticed nothing. It also shows whether the sender has exited, which the dialler judges. A
 * receiver whose socket is only silent keeps reading it meanwhile, since the kernel of a sender
 * that has exited may still deliver its last messages there.
 *
 * A sender whose lane is up dials with TEST_ROUTE, for one of the purposes below. Only if that is
 * answered does it abandon the lane, and connect again by the route that answered.
 */
#ifndef WEFT_NET_CM_CTRL_LANE_H
#define WEFT_NET_CM_CTRL_LANE_H

#include "net/conn/conn.h"
#include "net/sock/socket.h"

enum weft_dial_purpose {
	WEFT_NO_DIAL,
	WEFT_REPLACE_LANE,      /* The lane is lost, so the dial is a CONNECT or a PROBE. */
	WEFT_FIND_ANY_ROUTE,    /* The lane is suspect. */
	WEFT_FIND_OTHER_ROUTE,  /* The lane's route keeps corrupting. */
	WEFT_FIND_BETTER_ROUTE, /* The lane is on a detour, or has small segments. */
};

struct weft_cm_ctrl_lane {
	struct weft_path path;  /* The path to the peer that last worked, if there is one. */
	struct weft_path taken; /* Sender: the path of the latest socket. */
	unsigned ifindex;       /* Sender: the interface by which that leaves, or 0. */
	bool detour;            /* The lane is not on the two devices' own interfaces. */
	bool same_host;         /* Its socket crosses no network. */
	enum weft_dial_purpose purpose; /* Of the latest dial. */
	bool probe_answered;    /* Receiver: the sender has answered since the lane was lost. */
	uint64_t dialled_at;    /* When the latest dial started. */
	uint64_t refused_since; /* Since when every dial has found the peer gone, or 0. */
};

/* One step of a round: finish a dial, close a fenced socket, and start a dial if one is due. */
void weft_ctrl_lane_step(struct weft_conn *conn, uint64_t now);

/* Sender: a PROBE says that the receiver has lost, or suspects, the lane's present socket. */
void weft_ctrl_lane_on_probe(struct weft_conn *conn, const struct weft_sock *sock);

/* Receiver: make the socket of a CONNECT the control lane. On failure the socket is closed. */
int weft_ctrl_lane_take_incoming(struct weft_conn *conn, const struct weft_sock *sock);

#endif
