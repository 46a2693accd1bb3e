/*
 * `weft perf --matrix`. Rank 0 leads. Each host has one agent, which speaks only to the leader and
 * forks a worker for each pair that it is in. So a broken pair holds up no other, and a worker that
 * is stuck can be killed. The library's bootstrap would not do: it needs most pairs to work.
 *
 *   agent to leader:   matrix_hello
 *   in each round:     matrix_order from the leader, perf_end to it, the peer's perf_end from it,
 *                      matrix_outcome to it
 */
#ifndef WEFT_TOOLS_MATRIX_H
#define WEFT_TOOLS_MATRIX_H

#include "net/transport.h"
#include "tools/weft/bench/launch.h"
#include "tools/weft/perf/perf.h"

#define MATRIX_MAGIC "weft matrix 1"
#define MATRIX_MAX_RANKS 65536
#define MATRIX_RAILS 32
#define MATRIX_START_SECONDS 30 /* for a worker to open its devices */
#define MATRIX_STAGES 4         /* connecting, and the three tests */

/* From best to worst. Only up to MATRIX_SLOW does a pair have figures. */
enum matrix_state {
	MATRIX_OK,
	MATRIX_WARNED, /* the plugin got round something */
	MATRIX_HIGH_LATENCY,
	MATRIX_SLOW,
	MATRIX_DETOUR, /* its data went by another rail */
	MATRIX_TCP,    /* or by TCP, in place of RDMA */
	MATRIX_UNREACHABLE,
	MATRIX_NO_DEVICE,
	MATRIX_FAILED,
	MATRIX_STATES,
};

/* From widest to narrowest. */
enum matrix_scope {
	MATRIX_RAIL,
	MATRIX_HOST,
	MATRIX_NIC,
	MATRIX_HOST_PAIR, /* on all of its rails */
	MATRIX_LINK,
	MATRIX_SCOPES,
};

/* What crosses the sockets. */

struct matrix_device {
	char name[WEFT_NAME_BYTES];
	int32_t mbps, transport; /* the latter is its bit */
};

struct matrix_hello {
	char magic[16];
	int32_t rank, ranks;
	char host[PERF_NAME_BYTES];
	char boot[40]; /* tells hosts of one name apart */
	uint32_t device_count;
	struct matrix_device devices[MATRIX_RAILS];
};

struct matrix_order {
	uint32_t window; /* 0 dismisses the agent */
	uint32_t client;
	int32_t wait, patience; /* seconds for the plugin to connect, and for each stage */
	uint64_t size;
	double seconds;
	char device[WEFT_NAME_BYTES];
};

struct matrix_figures {
	double one_way_us;
	double gbyte_per_s[2]; /* from the first host, and to it */
};

struct matrix_outcome {
	uint32_t state;
	uint64_t elapsed_ns;
	struct matrix_figures figures; /* a client's */
	char why[768];
};

/* What the leader keeps. */

struct matrix_host {
	struct matrix_hello hello;
	int control;  /* -1 once it is lost */
	int cut_from; /* the last host that it could not reach, or -1 */
	const struct matrix_device *rails[MATRIX_RAILS]; /* NULL where it has none */
};

/* A rail of one host and a rail of another. The first is the client. */
struct matrix_pair {
	int hosts[2], rails[2];
	int round;
	enum matrix_state state;
	struct matrix_figures figures;
	double usual_us, usual_gbyte_per_s; /* of its like */
	char *why;                          /* or NULL */
	bool explained;                     /* by an outlier */
};

struct matrix_outlier {
	enum matrix_scope scope;
	const struct matrix_pair *pair; /* the mildest case */
	int end;                        /* which of its two, for a host or a NIC */
};

struct matrix {
	const struct perf_options *options;
	const struct bench_job *job;
	bool *came; /* for each rank */
	struct matrix_host *hosts;
	int host_count, rail_count, round_count;
	struct matrix_device rails[MATRIX_RAILS]; /* with the highest speed that any host has */
	struct matrix_pair *pairs;                /* in the order of their rounds */
	struct matrix_outlier *outliers;
	size_t pair_count, outlier_count;
};

/* Those that return an int return an exit status, and have reported their failure. */

/* run.c: the whole command. */
int matrix_run(const struct perf_options *options, const struct perf_plugin *plugin);

/* meet.c. The leader's own agent is on `own`. */
int matrix_gather(struct matrix *matrix, int own);
void matrix_dismiss(int control);
/* Returns a socket to the leader, or -1. */
int matrix_join(const struct bench_job *job, int seconds);

/* agent.c */
int matrix_agent_survey(const struct bench_job *job, struct matrix_hello *hello);
int matrix_agent_serve(int leader, const struct matrix_hello *hello,
		       const struct perf_plugin *plugin);

/* worker.c: it writes a byte to control after each stage, and keeps outcome up to date. */
void matrix_work(int control, const char *host, const struct matrix_order *order,
		 const struct perf_plugin *plugin, struct matrix_outcome *outcome);

/* route.c: MATRIX_OK if this end of the link has kept to its device; else where it went. */
enum matrix_state matrix_route(const struct perf_link *link, char via[WEFT_NAME_BYTES]);

/* plan.c: match the hosts' devices up as rails, and list the pairs. */
int matrix_plan(struct matrix *matrix);

/* rounds.c: measure every pair; or `again` those that seem slow, keeping their better figures. */
void matrix_play(struct matrix *matrix, bool again);

/* judge.c: mark the pairs that are slow beside their like; then find what they have in common. */
int matrix_compare(struct matrix *matrix);
int matrix_blame(struct matrix *matrix);
bool matrix_is_slow(const struct matrix_pair *pair, int way);

/* report.c. It fails if there is an outlier. */
int matrix_report(const struct matrix *matrix);

static inline bool matrix_has_figures(const struct matrix_pair *pair)
{
	return pair->state <= MATRIX_SLOW;
}

/* The slower way: 0 is from the first host. */
static inline int matrix_slower_way(const struct matrix_pair *pair)
{
	return pair->figures.gbyte_per_s[1] < pair->figures.gbyte_per_s[0];
}

#endif
