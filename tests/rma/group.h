/*
 * Groups of the RMA tables for tests, set up and closed in NCCL's order, and blocking forms of the
 * calls that assert success.
 *
 * Rank 0, the usual target, is on TEST_RECV_DEVICE. The other ranks are on TEST_SEND_DEVICE.
 */
#ifndef WEFT_TESTS_RMA_GROUP_H
#define WEFT_TESTS_RMA_GROUP_H

#include "tests/support/counters.h"
#include "tests/support/rma_abi.h"

#define TARGET 0
#define ORIGIN 1
#define MAX_RANKS 4
#define MANY_CONTEXTS 256
#define SIGNAL_BYTES 4096
#define FREE_WORDS 256 /* The later words of a signal region are for fence(). */

/* A test whose body runs for each version with `rma` initialised, or as TEST_NEWEST_ABI says. */
#define EACH_RMA_VERSION(suite, name)                                                              \
	static void suite##_##name(struct rma *rma);                                               \
	Test(suite, name)                                                                          \
	{                                                                                          \
		run_rma_versions(suite##_##name);                                                  \
	}                                                                                          \
	static void suite##_##name(struct rma *rma)

/* Keep the group's ranks making progress until the condition holds. */
#define GROUP_UNTIL(group, condition)                                                              \
	UNTIL(condition)                                                                           \
	group_progress(group)

struct region {
	void *mhandle; /* NULL unless it is registered */
	char *view;    /* where the test sees the memory */
	size_t len;
	bool is_mapped; /* region_close() unmaps it */
};

struct rank {
	struct group *group;
	int number;
	void *comm, *block; /* NULL if the rank is closed, or is in another process */
	volatile uint32_t abort_flag;
	struct region data, signals;
};

struct group {
	struct rma *rma;
	int size;
	bool never_progresses; /* as under the host RMA of NCCL 2.30.4 */
	struct rank ranks[MAX_RANKS];
};

void run_rma_versions(void (*body)(struct rma *rma));
/* The newest version. The first call initialises the plugin, which reads the settings. */
struct rma *newest_rma(void);
int device_of_rank(int number);

/* Connect the ranks, and give each a block with this traffic class, but no regions. */
void group_connect(struct group *group, struct rma *rma, int size, int traffic_class);
/* Also give each rank `bytes` of data and its signals, in host memory. */
void group_open(struct group *group, struct rma *rma, int size, size_t bytes);
/* Open a group of two whose target is a peer process. Its script goes on with `script`. */
void group_open_with_peer(struct group *group, struct rma *rma, struct peer *peer,
			  const char *script);
/* Open the first two ranks of a group of 1,024, each with a block of MANY_CONTEXTS. */
void group_open_among_many(struct group *group, struct rma *rma);
void rank_close(struct rank *rank);
/* Close the ranks that are still open. */
void group_close(struct group *group);
/* Call each open rank's progress function once, unless the group never does. */
void group_progress(struct group *group);

/* Register zeroed host memory. */
struct region region_open(struct rank *rank, size_t len, uint64_t flags);
void region_deregister(struct rank *rank, struct region *region);
/* Deregister the region unless that has been done, and free its memory. */
void region_close(struct rank *rank, struct region *region);

/* Operations between the ranks' data regions. */
struct rma_op put_op(const struct rank *from, int to, size_t src_offset, size_t dst_offset,
		     size_t len);
struct rma_op get_op(const struct rank *by, int from, size_t src_offset, size_t dst_offset,
		     size_t len);
/* Have a put add to a word of the target's signals. */
struct rma_op with_signal(const struct rank *from, struct rma_op put, size_t word, uint64_t value);
/* A signal with no data, and no regions for data. */
struct rma_op signal_op(const struct rank *from, int to, size_t word, uint64_t value);

/* Start an operation, which must give a request. */
void *post(struct rank *rank, struct rma_op op);
bool request_is_done(struct rank *rank, void *request);
void await_request(struct rank *rank, void *request);
/* Call post() and await_request(). */
void perform(struct rank *rank, struct rma_op op);
/* Test a request until it is done or fails. Returns the result. */
int result_of_request(struct rank *rank, void *request);
/* Start an operation and wait for it. Returns the error of either step, or OK. */
int result_of_op(struct rank *rank, struct rma_op op);

uint64_t signal_at(const struct rank *rank, size_t word);
/* Wait until a word of the rank's signals changes from `old`, and return what it then is. */
uint64_t await_signal(struct rank *rank, size_t word, uint64_t old);
/* Wait until the target has seen a signal that follows all that `from` has sent it. */
void fence(struct rank *from, int to);
/* Put `len` bytes with a signal, check them when the signal is seen, and get them back. */
void check_round_trip(struct rank *from, int to, size_t len, uint64_t seed);

#endif
