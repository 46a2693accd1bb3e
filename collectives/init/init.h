/*
 * Making a communicator, setting it up together with the other ranks, and destroying it.
 *
 * Set-up has two phases. First a rank learns where all ranks are: by a rendezvous at the roots of
 * its unique ids, or from a parent communicator. Then the ranks negotiate, so that all compute the
 * same graph. The functions that set up wait for the other ranks, until the communicator fails or
 * is aborted.
 */
#ifndef WEFT_COLLECTIVES_INIT_INIT_H
#define WEFT_COLLECTIVES_INIT_INIT_H

#include "collectives/comm/comm.h"
#include "collectives/oob/unique_id.h"

/* What an ncclConfig_t asks for. A negative value leaves the default. */
struct weft_comm_request {
	int blocking, min_blocks, max_blocks, traffic_class, mixes_graphs, orders_launches;
	int rma_contexts, rma_signals, rma_eager;
	bool wants_collnet;
};

/* Where the buffers of a communicator without a parent are. */
struct weft_device_choice {
	int number;   /* of the GPU. If negative: the thread's current one, or with is_firm none. */
	bool is_firm; /* It is from weftCommInitRank, and so comes before the settings. */
};

/*
 * Make a communicator without ranks. It takes its settings and its GPU from the parent, if there is
 * one, and also its options, unless there is a request. Otherwise it reads the settings anew.
 */
int weft_comm_create(const struct weft_comm *parent, struct weft_device_choice device,
		     const struct weft_comm_request *request, struct weft_comm **out);
/* Give the communicator its number of ranks and its own rank. The peers stay to be filled in. */
int weft_comm_set_ranks(struct weft_comm *comm, int ranks, int rank);
/*
 * Wait until the peers have everything that the communicator's calls have sent, and on a GPU first
 * for its kernels. Returns 0, or an error if something is lost. An abort ends the wait.
 */
int weft_comm_drain(struct weft_comm *comm);
/*
 * Once its FIFOs are closed: give the peers a few stall times to learn that their sends have
 * arrived.
 */
void weft_comm_drain_closed(struct weft_comm *comm);
/* No other thread of the application may still use the communicator. */
void weft_comm_destroy(struct weft_comm *comm);

/* Set up a communicator that has its ranks, with all other ranks that pass the same ids. */
int weft_comm_join(struct weft_comm *comm, const struct weft_unique_id *ids, int id_count);
/* Set up a child with the ranks of the same color. With NCCL_SPLIT_NOCOLOR, child is NULL. */
int weft_comm_split(struct weft_comm *parent, int color, int key, struct weft_comm *child);
/* Set up a child without some ranks. `excluded` has a flag for each of the parent's ranks. */
int weft_comm_shrink(struct weft_comm *parent, const bool *excluded, struct weft_comm *child);
/*
 * Set up a communicator that has its ranks: the members of a smaller one, and newcomers. A newcomer
 * has no `smaller`, and passes the id. The members use the id that any of them passes, or else the
 * one that any of them has made. For a member, either may be no valid id. They agree on it in the
 * all-gather of the given number.
 */
int weft_comm_grow(struct weft_comm *smaller, unsigned allgather,
		   const struct weft_unique_id *passed, const struct weft_unique_id *made,
		   struct weft_comm *grown);
/* Free what a communicator remembers of its shrinks. */
void weft_shrinks_free(struct weft_shrink *shrinks);

#endif
