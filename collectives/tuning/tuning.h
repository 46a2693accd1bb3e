/*
 * Selecting the algorithm of a call, and making its plan. NCCL_ALGO narrows the choice, and the
 * call's own limits narrow it further, unless that would leave nothing. Within that, an MSCCL
 * schedule comes first, then a row of the tuning table, then a tuner plugin, and then the cost
 * model. All ranks must select alike.
 *
 * A communicator's selector is private to tuning/ (tuning/selector.h).
 */
#ifndef WEFT_COLLECTIVES_TUNING_TUNING_H
#define WEFT_COLLECTIVES_TUNING_TUNING_H

#include "collectives/comm/comm.h"

struct weft_algo_choice {
	enum weft_algorithm algorithm;
	int protocol;               /* on a GPU, as tuned; or -1 */
	int quickest_protocol;      /* on a GPU, by the cost model */
	unsigned allowed_protocols; /* a bit for each that the settings and the call allow */
	int max_blocks;             /* on a GPU; 0 for no limit */
	double microseconds;
};

/*
 * Load the tuning table, the schedules and the tuner, and mix them into *digest, which must come
 * out the same on all ranks. A failure is only logged.
 */
int weft_selector_open(struct weft_comm *comm, uint64_t *digest);
/* selector may be NULL. */
void weft_selector_close(struct weft_selector *selector);

/*
 * Select the call's algorithm, and put the algorithm, the schedule and the limit on blocks in its
 * signature. zcopy_capable says that all ranks' buffers are thought to be in their heaps.
 */
struct weft_algo_choice weft_select_algorithm(struct weft_call *call, bool zcopy_capable);
/* The same for a call on a GPU that has not been made, and of which a tuner must not hear. */
struct weft_algo_choice weft_foresee_algorithm(struct weft_call *call);
/*
 * Make this rank's plan for a send, a receive, or a collective whose algorithm is selected. An
 * MSCCL schedule, or a GPU's all-to-all, gets at most max_workers workers. Returns NULL if there is
 * no memory.
 */
struct weft_plan *weft_make_call_plan(const struct weft_call *call, int max_workers);

#endif
