/*
 * One path of a dial: connecting by it, and exchanging the handshakes on it. dial.c decides when
 * each attempt runs, and what their outcomes add up to.
 */
#ifndef WEFT_NET_SOCK_ATTEMPT_H
#define WEFT_NET_SOCK_ATTEMPT_H

#include "base/loop.h"
#include "net/sock/paths.h"

enum weft_attempt_state {
	WEFT_ATTEMPT_UNTRIED,
	WEFT_ATTEMPT_CONNECTING,
	WEFT_ATTEMPT_SENDING, /* The peer's kernel has yet to acknowledge the whole handshake. */
	WEFT_ATTEMPT_AWAITING_ANSWER,
	WEFT_ATTEMPT_REFUSED, /* It is tried again soon, to see whether the refusal lasts. */
	WEFT_ATTEMPT_FAILED,
	WEFT_ATTEMPT_SKIPPED, /* It is not a path after all, or it is the same as an earlier one. */
};

struct weft_attempt {
	struct weft_task task;
	struct weft_dial *dial;
	struct weft_candidate candidate;
	struct weft_egress egress;
	enum weft_attempt_state state;
	int fd, err;
	uint64_t since;      /* When it entered its state, or for AWAITING_ANSWER the one before. */
	uint64_t refused_at; /* When it was last refused. */
	uint64_t refused_ns; /* For how long it has been seen to refuse with no break. */
	unsigned hedges;     /* How often it has connected anew from another source port. */
	unsigned version;    /* After -EPROTONOSUPPORT: the peer's. */
};

/* The request that a dial sends, on one attempt at a time, and the answer that it reads. */
struct weft_exchange {
	size_t sent, received;
	size_t head; /* So many bytes of the request go first, in a small packet of their own. */
	struct weft_handshake answer;
	union {
		struct weft_handshake request;
		char padded[WEFT_MAX_PADDING];
	};
};

/* Open a socket by the attempt's egress, and start to connect. Returns 0 or a negative errno. */
int weft_attempt_connect(struct weft_attempt *attempt, uint64_t now);
/*
 * Returns 0 once it has connected, -EAGAIN, or why it has not. -EACCES is a firewall's rejection.
 */
int weft_attempt_poll_connect(struct weft_attempt *attempt);
/*
 * CONNECTING to SENDING. The request is padded to a full packet, to test the path's MTU. The
 * candidate gets the round trip that the connect has measured.
 */
void weft_attempt_begin_exchange(struct weft_attempt *attempt, struct weft_exchange *exchange,
				 uint64_t now);
/*
 * Returns 0 once the peer has answered, and -EAGAIN after watching the socket. If the request has
 * not got through within send_timeout, returns -EMSGSIZE if its head has, and otherwise -ETIME.
 */
int weft_attempt_exchange(struct weft_attempt *attempt, struct weft_exchange *exchange,
			  uint64_t send_timeout, uint64_t now);
/*
 * After -EMSGSIZE: choose a smaller segment size for the next try. Returns false if none is left.
 */
bool weft_attempt_shrink_segments(struct weft_attempt *attempt);
void weft_attempt_close(struct weft_attempt *attempt);

/* Append "ADDRESS what happened" for each distinct address of the attempts. */
void weft_attempts_explain(const struct weft_attempt *attempts, unsigned count,
			   char why[WEFT_WHY_BYTES]);

#endif
