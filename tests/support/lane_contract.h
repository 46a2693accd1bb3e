/*
 * What net/transport.h promises of a lane, as one test. It runs over the real transports and over
 * the fakes of tests/schedules, so that a fake cannot keep a promise that a real lane breaks.
 */
#ifndef WEFT_TESTS_LANE_CONTRACT_H
#define WEFT_TESTS_LANE_CONTRACT_H

#include "net/transport.h"

struct lane_rig {
	struct weft_rail *rails[2]; /* The sender's and the receiver's. */
	int fds[2];                 /* TCP: the two ends of a socket, which the endpoints take. */
	void (*wait)(void);         /* It lets the network move. */
};

/* Fails the Criterion test at the first promise that is broken. */
void check_lane_contract(const struct lane_rig *given);

#endif
