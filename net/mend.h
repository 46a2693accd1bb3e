/*
 * Making and mending a connection, which are one thing: a new connection is one with no path yet.
 * The sender decides, and the receiver does as it is told. docs/failover.md tells the story.
 *
 * Whoever finds a lane dead fences it and stirs the service thread, which does the rest. Its steps
 * look at what is so, not at what happened, so they can be run at any time and again.
 * All functions here need the connection's lock.
 */
#ifndef WEFT_NET_MEND_H
#define WEFT_NET_MEND_H

#include "base/clock.h"
#include "base/notice.h"
#include "net/path.h"

/* The search for a spare lane. */
struct weft_search {
	uint64_t since;                        /* no main lane has been up since; or 0 */
	uint32_t tried[WEFT_MAX_USABLE_RAILS]; /* for each of our ports, a bit for each of the
						  peer's */
	unsigned tries;
	unsigned sweeps; /* how often it has started again */
	bool exhausted;  /* every pair has been tried once */
};

/* What the operator has yet to be told. */
struct weft_news {
	char text[WEFT_WHY_BYTES + 128]; /* of the first failure since the last warning */
	uint64_t missed;                 /* lanes whose return will be news */
	uint64_t told;                   /* those of them that were missed at the last warning */
	uint64_t tier;                   /* the lanes that could carry data at the last warning */
	bool outage;                     /* it has been told that there is no path */
};

struct weft_mending {
	_Atomic bool stirred;
	struct weft_task bell; /* stirs, for a dial that has its result */
	uint64_t next_at;      /* the service thread's: when to mend again */
	uint64_t upset_at;     /* when it was last stirred */
	uint64_t attended_at;  /* when the owner was last seen */
	bool asked_for_acks;   /* since then */

	/* The two ends. Before they have met, only the peer's secret and doors are known. */
	struct weft_expected expected; /* this end's secret, by which sockets find it */
	struct weft_listen_addrs doors;
	bool met;
	struct weft_secret peer_secret;
	struct weft_handshake peer;
	bool tcp_allowed;

	/* The home lane. */
	struct weft_listen_addr door; /* the peer's that last worked; port 0 if none has */
	unsigned net;                 /* the interface that it left by */
	int mss;
	bool detour;  /* it is not on the devices' own interfaces */
	bool trying;  /* its dial only tries those, or full-size segments */
	bool hung_up; /* the peer closed it in good order */
	bool knocked; /* receiver: the sender has answered since it was lost */
	uint64_t dialled_at, refused_since;
	uint8_t enclosed[WEFT_MAX_PAYLOAD_BYTES];
	size_t enclosed_len;

	uint64_t mains; /* the main lanes that the sender wants */
	struct weft_search search;
	bool bulk_wanted;
	bool fused_tcp;

	/* The last change of lead. */
	uint32_t round;
	uint64_t lead_on; /* sender: lanes on which the LEAD has yet to go */
	uint32_t repeats; /* sender: credits still to come after the REGRANT */

	uint64_t claim_on; /* sender: lanes on which the CLAIM has yet to go */

	/* The deadline. */
	bool stuck;         /* only TCP is left, for GPU memory that cannot be staged */
	uint64_t stranded;  /* since when there has been no way on; or 0 */
	uint64_t failed_at; /* of any lane or try */
	uint64_t asked_at;  /* since when an answer has been awaited on the home lane; or 0 */
	bool answered;      /* one has come since the last round */
	uint32_t progress, progress_seen;
	struct weft_news news;
};

/* A peer that took longer than this to answer was stopped: ARP holds an answer up for 2 s at most.
 */
#define WEFT_STOPPED_NS (3 * WEFT_SEC)

/* mend.c: one round of all the steps below, on the service thread. It may unlock for a while. */
void weft_conn_mend(struct weft_conn *conn, uint64_t now);
/* Have the next round run no later than this. */
void weft_mend_at(struct weft_conn *conn, uint64_t when);
/* For what raises no event: have the next round run soon, and less soon the older `since` is. */
void weft_mend_poll(struct weft_conn *conn, uint64_t since, uint64_t now);
bool weft_conn_has_way(const struct weft_conn *conn);
/* The lanes whose paths are in a state. */
uint64_t weft_conn_lanes_in(const struct weft_conn *conn, enum weft_path_state state);

/* watch.c: fence the lanes that have stalled. A caller who waits has idle ones probed too. */
WEFT_COLD void weft_conn_look(struct weft_conn *conn, bool waiting);
/* A number that changes whenever a piece is delivered. */
uint32_t weft_conn_deliveries(const struct weft_conn *conn);

/* fence.c: giving a lane up. None may be called from an upcall of that lane. */
/* An operation of the lane gave err. */
WEFT_COLD void weft_path_lost(struct weft_path *path, int err);
/* It has failed, or a try to make it has, for the reason in its why. */
void weft_path_failed(struct weft_path *path);
WEFT_PRINTF(2, 3) void weft_path_fail(struct weft_path *path, const char *fmt, ...);
/* It is no longer wanted. */
void weft_path_leave(struct weft_path *path);
int weft_fence_heard(struct weft_path *on, const struct weft_ctrl_msg *note);
int weft_fence_heard_tally(struct weft_path *on, const struct weft_ctrl_msg *note);
/* Send the fences or tallies that are owed. */
void weft_fence_tell(struct weft_conn *conn);
/* There is a new home lane, and what was told on the old one may be lost. */
void weft_fence_retell(struct weft_conn *conn);

/* lead.c: moving the credits, and with them the data, to another lane. */
void weft_lead_by(struct weft_path *path);
void weft_lead_tell(struct weft_conn *conn);
int weft_lead_heard(struct weft_conn *conn, const struct weft_ctrl_msg *note);
/* A REGRANT, or a credit that did not come by the crediting lane. */
int weft_lead_heard_grant(struct weft_path *on, const struct weft_ctrl_msg *note);
/* The lanes that may carry data beside a lead. */
uint64_t weft_lead_tier(const struct weft_path *lead);

/* claim.c */
/* If the receiver may not know yet that this sender has an owner, say so on these lanes too. */
void weft_claim_on(struct weft_conn *conn, uint64_t lanes);
void weft_claim_tell(struct weft_conn *conn);
/* For connect or accept: 0 if it may return the connection now, -EAGAIN, or the fault. */
int weft_claim_ready(struct weft_conn *conn);

/* notes.c */
/* Any note but an ordinary credit. */
WEFT_COLD int weft_note_heard(struct weft_path *on, const struct weft_ctrl_msg *note);
/* Tell a note on the home lane, with up to WEFT_MAX_PAYLOAD_BYTES more: all of it, or nothing. */
int weft_note_enclose(struct weft_conn *conn, const struct weft_ctrl_msg *note, const void *data,
		      size_t len);

/* greet.c: the sockets that come to this end's doors. Takes the lock itself. */
bool weft_conn_greet(struct weft_expected *expected, const struct weft_caller *caller);
void weft_conn_greeting(const struct weft_conn *conn, enum weft_handshake_kind kind,
			struct weft_handshake *greeting);
/* Learn who the peer is, and agree on transports. Fails the connection if there is none. */
int weft_conn_meet(struct weft_conn *conn, const struct weft_caller *peer);

/* remains.c: for the service thread. */
/* Answer the peer's late calls with the ending of a connection that is about to be freed. */
void weft_remains_leave(const struct weft_conn *conn);
/* Answer so, and close the socket. */
void weft_remains_tell(const struct weft_close_info *ending, const struct weft_caller *caller);

/* home.c: making the home lane, again and again. */
void weft_home_mend(struct weft_conn *conn, uint64_t now);
/* Replace the home lane by the caller's socket, or close that. */
int weft_home_replace(struct weft_conn *conn, const struct weft_caller *caller);

/* offer.c: making placing lanes. */
void weft_offer_start(struct weft_path *path, unsigned rail, unsigned peer_rail, uint64_t now);
/* May unlock for a while. */
void weft_offer_step(struct weft_path *path, uint64_t now);
int weft_offer_heard(struct weft_conn *conn, const struct weft_ctrl_msg *note);

/* pairing.c: which of the sender's ports to try with which of the receiver's. */
/* Whether any two could reach each other. */
bool weft_pairing_possible(const struct weft_conn *conn);
void weft_pairing_plan(struct weft_conn *conn);
/* For a main lane that has never worked: another of the peer's ports that is as likely. */
unsigned weft_pairing_other(const struct weft_path *path);
/* How many of the peer's ports are as likely as the main lane's, that one included. */
unsigned weft_pairing_likely_ports(const struct weft_path *path);
/* How many pairs of addresses the lane's two ports have; at least 1. */
unsigned weft_pairing_address_pairs(const struct weft_path *path);
/* The likeliest pair that the search has not tried, if there is one. */
bool weft_pairing_spare(const struct weft_conn *conn, unsigned *rail, unsigned *peer_rail);

/* choose.c: keep an RDMA sender on the best lanes that work, and keep trying better ones. */
void weft_choose(struct weft_conn *conn, uint64_t now);

/* bulk.c: keep a sender's bulk lanes made, while they are wanted. */
void weft_bulk_mend(struct weft_conn *conn, uint64_t now);

/* report.c */
/* Keep a failure for the next warning, unless that has one already. */
void weft_report_failure(const struct weft_path *path, const char *why);
/* Warn of what has changed, once the sender has a way on again. */
void weft_report(struct weft_conn *conn);
/* Warn that there is no path and Weft keeps trying; or fail the connection, since time is up. */
void weft_report_outage(struct weft_conn *conn, int seconds, bool final);
/* The start of each warning: this host, the direction, the peer and the device. */
void weft_conn_introduce(const struct weft_conn *conn, char *text, size_t size);
WEFT_PRINTF(3, 4)
void weft_conn_warn(const struct weft_conn *conn, enum weft_notice notice, const char *fmt, ...);

#endif
