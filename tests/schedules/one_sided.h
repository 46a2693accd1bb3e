/*
 * The state of the fault schedules of puts, gets, flushes and signals, among three ranks on
 * the two hosts.
 *
 * Each origin has a few cells in each target's inbox, and all origins add to one word there, each
 * in bits of its own. A reader checks a cell the moment that the word covers it, and then poisons
 * it. A source is overwritten the moment that its put is done. So a signal that is early or
 * doubled, and a fragment that is late or read late, all show. So does a put that is overtaken by a
 * later one to the same bytes.
 */
#ifndef WEFT_TESTS_SCHEDULES_ONE_SIDED_H
#define WEFT_TESTS_SCHEDULES_ONE_SIDED_H

#include "net/rma.h"
#include "tests/schedules/world.h"

#define RANKS 3
#define CELLS 4
#define CELL_BYTES ((size_t)160 * LINE)
#define PAGE 4096
#define COUNT_BITS 20
#define MANY_VIEWS 280    /* More than a connection has slots. */
#define MANY_SIGNALS 2300 /* More than twice what a ring holds. */
#define MANY_OPEN 300     /* More than a connection has sends. */
#define POISON 0xa5

/* The regions, in the order of registration. View k is the inbox and the 8 k bytes before it. */
enum {
	WORDS,
	LOCAL,
	DOOMED, /* One rank deregisters it while the others are using it. */
	FIRST_VIEW
};

struct job_memory {
	_Alignas(PAGE) uint64_t words[RANKS][PAGE / 8];
	struct rank_memory {
		char before[PAGE], inbox[RANKS][CELLS][CELL_BYTES];
		char doomed[CELL_BYTES];
		struct {
			char sources[RANKS][CELLS][CELL_BYTES], landings[RANKS][CELLS][CELL_BYTES];
			char decoy[CELL_BYTES];
			char scrap[CELL_BYTES]; /* The local side of operations on DOOMED. */
		} local;
	} ranks[RANKS];
};

struct cell {
	bool full;             /* It has been put to, and not yet poisoned. */
	bool putting, getting; /* That request is open. */
	size_t offset, len;
	uint64_t pattern;
	int op;      /* The number of its put among the pair's operations. */
	int signals; /* How many had been sent before it. */
};

/* An origin and a target. */
struct pair {
	int origin, target;
	int ops, total; /* The last one is a signal. */
	int signals, seen;
	int open_gets;
	int view;
	bool may_fail; /* One of the two has quit. */
	struct cell cells[CELLS];
};

enum kind {
	PUT,
	SIGNAL,
	GET,
	FLUSH,
	DECOY, /* A put that the next one overwrites. */
	DOOMED_PUT,
	DOOMED_GET
};

struct request {
	struct weft_rma_req *req;
	enum kind kind;
	struct pair *pair;
	int cell, op, signals;
};

struct rank {
	int number;
	char handle[WEFT_HANDLE_BYTES];
	struct weft_rma_group *group; /* It is NULL once it is closed. */
	struct weft_rma_region *regions[FIRST_VIEW + MANY_VIEWS];
	int registered;
	uint64_t paused_until; /* Of its join and its registrations. */
	volatile uint32_t abort_flag;
	bool joined, in_call, has_quit;
	bool polls;          /* It calls for progress. Otherwise only the thread serves it. */
	bool leaves;         /* It tests nothing while it has anything else to do. */
	bool closes_at_once; /* It does not wait until its own signals have been seen. */
	bool local_is_gone, doomed_is_gone;
	int open;
	struct request requests[MANY_OPEN];
};

struct run {
	struct rank ranks[RANKS];
	struct pair pairs[RANKS][RANKS];
	int views, most_open;
	bool only_signals, deregistering;
	int ops;                  /* How many all ranks have started. */
	int victim, doomed_at_op; /* The rank that deregisters DOOMED, or -1. */
	int quitter, quit_at_op;  /* The rank that gives up in the middle, or -1. */
};

extern struct job_memory memory;
extern struct run run;

static inline char *inbox_of(const struct pair *pair, int cell)
{
	return memory.ranks[pair->target].inbox[pair->origin][cell] + pair->cells[cell].offset;
}

static inline char *source_of(const struct pair *pair, int cell)
{
	return memory.ranks[pair->origin].local.sources[pair->target][cell];
}

static inline char *landing_of(const struct pair *pair, int cell)
{
	return memory.ranks[pair->origin].local.landings[pair->target][cell];
}

static inline bool is_get(enum kind kind)
{
	return kind == GET || kind == FLUSH || kind == DOOMED_GET;
}

/* one_sided_checks.c */
int signals_in_word(const struct pair *pair);
/* Check the cells that new signals cover, as a polling kernel would read them. */
void poll_words(void);
/* Check the result of a request that has ended, and reuse its memory. */
void on_end(const struct request *request, int err);
void check_memory_is_untouched(void);

/* one_sided_ops.c. Each returns whether a request has begun or ended. */
bool start_ops(struct rank *rank);
bool test_request(struct rank *rank, int at);
bool test_requests(struct rank *rank);

#endif
