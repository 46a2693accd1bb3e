/*
 * All ranks of a CollNet communicator, driven in turn by one thread. The table is called through
 * byte offsets; up to CONNECT, and for registration, they are the net table's.
 */
#ifndef WEFT_TESTS_TEAM_H
#define WEFT_TESTS_TEAM_H

#include "base/reduction.h"
#include "tests/support/pair.h"

#define MAX_RANKS 5
#define RANK_BYTES (4 * MIB)

enum kind {
	ALL_REDUCE,
	ALL_GATHER,
	REDUCE_SCATTER,
	KINDS
};

struct member {
	void *comm, *mhandle;
	char *memory; /* RANK_BYTES, as the plugin is given them */
	char *view;   /* and as the test sees them */
};

struct team {
	struct net *table;
	int ranks;
	struct member members[MAX_RANKS];
};

/* One operation of all ranks. It takes 2 * bytes + 16 of each one's memory, from `at`. */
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
/* An entry after the windows, by its offset in version 8. */
enum entry coll_entry(const struct net *table, int offset);
int coll_connect(const struct net *table, void **handles, int ranks, int rank, void *listen_comm,
		 void **comm);
void coll_close_listen(const struct net *table, void *listen_comm);

/* Rank r is on device r, modulo their number. */
void team_open(struct team *team, struct net *table, int ranks);
void team_leave(struct team *team, int rank);
void team_close(struct team *team);

/* Write the inputs, and rubbish where the results go. */
void call_prepare(const struct team *team, struct call *call);
/* One call of the table each, whose result they return. */
int call_post(const struct team *team, struct call *call, int rank);
int call_test(const struct team *team, struct call *call, int rank);
/* Post, or test if that has been done. Returns whether the rank's part is over. */
bool call_advance(const struct team *team, struct call *call, int rank);
void call_finish(const struct team *team, struct call *call);
/* The results are right, and nothing past them was written. */
void call_check(const struct team *team, const struct call *call);
/* Prepare, finish and check. */
void call_run(const struct team *team, struct call call);
/* Each kind that the version has, apart and in place, on floats. */
void team_exercise(const struct team *team, size_t share);

#endif
