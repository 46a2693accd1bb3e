/* A lane's history, which decides when the lane is tried again. */
#ifndef WEFT_NET_CONN_BACKOFF_H
#define WEFT_NET_CONN_BACKOFF_H

#include <stdbool.h>
#include <stdint.h>

struct weft_lane;

/* After so many stall times without a fault, earlier faults are forgiven. */
#define WEFT_STEADY_STALL_TIMES 32

struct weft_lane_history {
	uint64_t since;         /* When it came up, or when the present try last made progress. */
	uint64_t failed_at;     /* When it was last lost, or a try last failed. */
	uint64_t held_until;    /* It is not tried before then, unless data has no other lane. */
	uint32_t count_when_up; /* Its count of fragments when it last came up. */
	uint32_t working_mtu;   /* The size that passed in the last try in which larger did not. */
	uint8_t losses;         /* How often it has been lost with no steady spell in between. */
	uint32_t failed_tries;  /* How many tries have failed since it was last up. */
	/* If it has never worked: how many ports and addresses there are to try. Otherwise 0. */
	uint16_t candidates;
	uint8_t stall_doublings; /* How often it has been lost by silence, likewise. */
	uint8_t address_pair;    /* The pair of addresses with which it was last up. */
	bool retried_best;       /* It has gone back to its best addresses after others worked. */
	bool has_worked;         /* It has been up; a control lane, on its best route. */
	bool stalled;            /* It was last lost by silence, and not by an error. */
	bool left_path;          /* It was last lost while another path between its ports worked. */
	bool delivered_nothing;  /* It was last lost without delivering any of its fragments. */
	bool port_was_down;      /* The last try was not made, because this end's port was down. */
	/* A FENCE_ACK has said that the peer's port is down. cm/select.c reads and clears it. */
	bool peer_port_down;
	uint32_t corruptions; /* How many checksums were wrong, with no steady spell in between. */
	uint64_t corrupted_at;
	uint64_t shunned_until; /* It is held out for those until then. */
	bool keeps_corrupting;  /* It has been shunned, and that has yet to be acted on or told. */
};

/* Whether it has been up for long enough that its earlier losses are forgiven. */
bool weft_backoff_is_steady(const struct weft_lane *lane, uint64_t now);
/* Record that a lane which was up has been lost. */
void weft_backoff_on_loss(struct weft_lane *lane, uint64_t now);
/* Record that a try to connect the lane has failed. */
void weft_backoff_on_failed_try(struct weft_lane *lane, uint64_t now);
/*
 * On the service thread: whether it is time to try the lane again. If not, a round is scheduled for
 * that time. `urgent` means that data is waiting for the lane.
 */
bool weft_backoff_is_due(struct weft_lane *lane, bool urgent, uint64_t now);

#endif
