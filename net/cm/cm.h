/*
 * The connection manager (cm), which runs on the service thread.
 *
 * Setting a connection up and repairing it are one job, since a new connection is simply one that
 * has no path yet. The sender decides which lanes to make and use, and the receiver follows.
 *
 * The manager is level-triggered. Whoever finds a lane dead only fences it and kicks the service
 * thread. That thread then runs a round (cm/round.c), whose steps each read the current state and
 * not a queue of events, so a round is safe to run at any time and any number of times.
 */
#ifndef WEFT_NET_CM_CM_H
#define WEFT_NET_CM_CM_H

#include "net/cm/ctrl_lane.h"
#include "net/cm/deadline.h"
#include "net/cm/endpoint.h"
#include "net/cm/linger.h"
#include "net/cm/multipath.h"
#include "net/cm/report.h"
#include "net/cm/select.h"
#include "net/cm/service.h"
#include "net/cm/worker_lanes.h"
#include "net/sock/listener.h"

/* The manager's state in one connection. Each part is owned by the file of its header's name. */
struct weft_cm {
	struct weft_conn *conn;
	struct weft_acceptor acceptor; /* This end's secret, by which incoming sockets find it. */
	int traffic_class;
	uint64_t scope;                  /* The serial of the scope in which it was made. */
	LIST_ENTRY(weft_cm) link;        /* It is cm/conn_list.c's. */
	struct weft_listen *scope_entry; /* It is api/scope.c's. */
	struct weft_cm_service service;
	struct weft_cm_ctrl_lane ctrl_lane;
	struct weft_cm_select select;
	struct weft_cm_multipath multipath;
	struct weft_cm_endpoints endpoints;
	struct weft_cm_deadline deadline;
	struct weft_cm_report report;
	struct weft_cm_linger linger;
};

/* Allocate a connection with the state of all its layers. Nothing runs until it is started. */
int weft_conn_create(const struct weft_device *device, bool sender, struct weft_conn **out);

/* Fence its lanes and free it. Call it without the lock, when no other thread can reach it. */
void weft_conn_destroy(struct weft_conn *conn);

#endif
