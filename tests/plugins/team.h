/*
 * A team is all ranks of a CollNet communicator, driven in turn by one thread. The table is called
 * through byte offsets. The entries up to CONNECT, and those for registration, have the same
 * offsets as in the net table.
 */
#ifndef WEFT_TESTS_TEAM_H
#define WEFT_TESTS_TEAM_H

#include "base/reduction.h"
#include "tests/support/pair.h"

#define MAX_RANKS 5
#define RANK_BYTES (4 * MIB)

/* The offsets of the entries that only a CollNet table has. */
#define COLL_REDUCE_SUPPORT ((enum entry)48)
#define COLL_IALLREDUCE ((enum entry)80)
#define COLL_IALLGATHER ((enum entry)88)
#define COLL_IREDUCESCATTER ((enum entry)96)
/* Versions 6 and 7 have no iallgather or ireducescatter, so pass later entries to coll_entry(). */
#define COLL_IFLUSH 104
#define COLL_TEST 112
#define COLL_CLOSE 120
#define COLL_CLOSE_LISTEN 128
#define COLL_FINALIZE 144

enum kind {
	ALL_REDUCE,
	ALL_GATHER,
	REDUCE_SCATTER,
	KINDS
};

struct member {
	void *comm, *mhandle;
	char *memory; /* RANK_BYTES, at the address that the plugin is given */
	char *view;   /* the same bytes, at an address that the CPU can touch */
};

struct team {
	struct net *table;
	int ranks;
	struct member members[MAX_RANKS];
};

/* One operation of all ranks. It uses 2 * bytes + 16 of each rank's memory, starting at `at`. */
struct call {
	enum kind kind;
	enum weft_type type;
	enum weft_op op;
	size_t bytes, offset, share, at;
	bool in_place;
	void *requests[MAX_RANKS];
	bool done[MAX_RANKS];
};

/* Call the table's init, and return its result. */
int coll_try_init(struct net *table, int version);
/* Call the table's init, which must succeed. WEFT_COLLNET is 1 unless the test has set it. */
struct net coll_init(int version);
void coll_finalize(const struct net *table);
/* Given an entry's offset in version 8, returns its offset in the table's own version. */
enum entry coll_entry(const struct net *table, int offset);
int coll_connect(const struct net *table, void **handles, int ranks, int rank, void *listen_comm,
		 void **comm);
void coll_close_listen(const struct net *table, void *listen_comm);

/* Rank r uses device r, modulo the number of devices. */
void team_open(struct team *team, struct net *table, int ranks);
void team_leave(struct team *team, int rank);
void team_close(struct team *team);

/* Write the inputs, and poison the outputs. */
void call_prepare(const struct team *team, struct call *call);
/* Each of these makes one call of the table, and returns its result. */
int call_post(const struct team *team, struct call *call, int rank);
int call_test(const struct team *team, struct call *call, int rank);
int call_post_or_test(const struct team *team, struct call *call, int rank);
/* Post or test, which must succeed. Returns whether the rank's part is done. */
bool call_advance(const struct team *team, struct call *call, int rank);
void call_finish(const struct team *team, struct call *call);
/* Check that the results are right, and that nothing past them was written. */
void call_check(const struct team *team, const struct call *call);
/* Prepare, finish and check. */
void call_run(const struct team *team, struct call call);
/* Run each kind of operation that the version has on floats, out of place and in place. */
void team_exercise(const struct team *team, size_t share);

#endif
