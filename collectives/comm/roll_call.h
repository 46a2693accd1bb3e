/*
 * The roll call, which keeps a slow rank from hiding another's exit.
 *
 * Probes find the exit of a rank that is waited for. But all ranks may be waiting for a slow one,
 * and a rank that has gone may as well have done its part. So a rank that has waited for a second
 * in a stage that no rank can finish before all have begun it, such as an all-reduce or an
 * all-gather of set-up, also probes the next two ranks and one more in turn. Whoever finds a rank
 * gone spreads that news. It fails the communicator at a rank which then learns that some rank has
 * still not begun the stage, because the rank that has gone cannot have finished it. A rank that is
 * suspended cannot say whether it has begun, so those that wait for it only warn of the news.
 *
 * The answers also tell a rank in set-up which ranks are late.
 */
#ifndef WEFT_COLLECTIVES_COMM_ROLL_CALL_H
#define WEFT_COLLECTIVES_COMM_ROLL_CALL_H

#include "collectives/oob/root.h"

struct weft_comm;

/* A stage is the number of a collective, or this bit and the number of an all-gather. 0 is none. */
#define WEFT_SETUP_STAGE (UINT64_C(1) << 63)

/* The body of a WEFT_OOB_GONE message. */
struct weft_gone_news {
	uint64_t stage;
	int32_t rank;
	int32_t fate;             /* WEFT_OOB_EXITED or WEFT_OOB_CLOSED */
	char why[WEFT_WHY_BYTES]; /* what the finder's tries have met with */
};

struct weft_roll_call {
	_Atomic uint64_t stage; /* that this rank has last been found waiting in */
	_Atomic int late_rank;  /* that holds up this rank's set-up, as far as it knows; or -1 */
	int next_offset; /* of the rank whose turn is next; only the waiting thread uses it */
	/* The oob lock guards the rest. */
	struct weft_known_news {
		struct weft_gone_news body;
		uint64_t came_at;
		bool has_warned;
	} news[2]; /* the latest from a collective, and the latest from set-up */
};

/* Get the ranks to probe in this round, beside those that are waited for. Returns their number. */
int weft_roll_call_choose(struct weft_comm *comm, int ranks[3]);
/* Name the ranks that have lately been found late. Returns false if there are none. */
bool weft_roll_call_list_late(struct weft_comm *comm, char text[WEFT_RANK_LIST_BYTES]);

/* The service thread calls the rest. */

/* Answer a probe from a rank that waits in the stage, if this rank has anything to say. */
void weft_roll_call_answer(struct weft_comm *comm, const struct weft_oob_msg *probe,
			   uint64_t stage);
/* Learn from what has become of a probe. */
void weft_roll_call_on_fate(struct weft_comm *comm, struct weft_oob_sent probe,
			    enum weft_oob_fate fate, const char *why);
/* Handle a LATE or GONE message. Its sender must be a rank of the communicator. */
void weft_comm_on_roll_call_msg(struct weft_comm *comm, const struct weft_oob_msg *msg);

#endif
