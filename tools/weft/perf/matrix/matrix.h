/*
 * What the parts of `weft perf --matrix` share. Rank 0 is the leader. Each host has one agent,
 * which talks only to the leader and forks a worker for each pair that the host is in. So a broken
 * pair holds up no other pair, and a worker that is stuck can be killed. The library's rendezvous
 * would not do here, because it needs most pairs to work.
 *
 * An agent first sends the leader a matrix_hello. Then, in each round, it receives a matrix_order,
 * sends its worker's perf_end, receives the peer's perf_end, and sends a matrix_outcome.
 */
#ifndef WEFT_TOOLS_MATRIX_H
#define WEFT_TOOLS_MATRIX_H

#include <string.h>

#include "net/transport.h"
#include "tools/weft/perf/perf.h"
#include "tools/weft/rendezvous.h"
#include "tools/weft/results.h"

#define MATRIX_MAGIC "weft matrix 3"
#define MATRIX_MAX_RANKS 65536
#define MATRIX_RAILS 32
#define MATRIX_START_SECONDS 30 /* time for a worker to open its devices */
#define MATRIX_LINE_BYTES 1500
#define MATRIX_STAGES 4 /* connecting, and the three tests */

/*
 * The states go from best to worst. Only a pair that is no worse than MATRIX_SLOW has figures. It
 * may be in several of those states at once, and its `state` is the worst.
 */
enum matrix_state {
	MATRIX_OK,
	MATRIX_HIGH_LATENCY,
	MATRIX_WARNED, /* the plugin warned, but worked round the fault */
	MATRIX_SLOW,
	MATRIX_DETOUR, /* its data went by another rail */
	MATRIX_TCP,    /* its data went by TCP, in place of RDMA */
	MATRIX_UNREACHABLE,
	MATRIX_NO_DEVICE,
	MATRIX_FAILED,
	MATRIX_STATES,
};

/* What a pair's figures are held to. */
enum matrix_reference {
	MATRIX_USUAL,    /* the figures of this run's pairs of the same transport and speed */
	MATRIX_BASELINE, /* its own in an earlier run */
	MATRIX_LIMIT,    /* fixed marks, to which no tolerance applies */
	MATRIX_REFERENCES,
};

/* The part of the network that is blamed. The scopes go from widest to narrowest. */
enum matrix_scope {
	MATRIX_RAIL,
	MATRIX_HOST,
	MATRIX_NIC,
	MATRIX_HOST_PAIR, /* two hosts, on all of their rails */
	MATRIX_LINK,
	MATRIX_SCOPES,
};

/* matrix_hello, matrix_order and matrix_outcome cross the sockets, with the structs inside them. */

struct matrix_device {
	char name[WEFT_NAME_BYTES];
	int32_t mbps;
	int32_t attainable_mbps; /* what PCIe lets it reach; 0 if mbps is only a guess */
	int32_t transport;       /* an enum weft_transport_bit */
};

struct matrix_hello {
	char magic[16];
	int32_t rank, ranks;
	char host[PERF_NAME_BYTES];
	char boot[40]; /* the boot id, which tells apart hosts that have the same name */
	uint32_t device_count;
	struct matrix_device devices[MATRIX_RAILS];
};

struct matrix_order {
	uint32_t window; /* 0 dismisses the agent */
	uint32_t client;
	int32_t wait;          /* seconds for the plugin to connect */
	int32_t stage_timeout; /* seconds for each stage */
	uint64_t size;
	double seconds;
	struct perf_settings settings;
	char device[WEFT_NAME_BYTES];
	char hosts[PERF_ENDS][PERF_NAME_BYTES]; /* as the report names them */
};

struct matrix_figures {
	double one_way_us;
	double gbyte_per_s[2]; /* [0] is from the first host, and [1] is to it */
};

struct matrix_outcome {
	uint32_t state;
	uint64_t elapsed_ns;
	struct matrix_figures figures; /* only a client measures them */
	char why[768];
};

/* Only the leader has the structs from matrix_host to matrix. */

struct matrix_host {
	struct matrix_hello hello;
	int control;          /* the socket to its agent; -1 once that is lost */
	int unreachable_host; /* the last host that this host could not reach, or -1 */
	const struct matrix_device *rails[MATRIX_RAILS]; /* NULL for a rail that it lacks */
};

/* A pair is a rail of one host and a rail of another. The first host is the client. */
struct matrix_pair {
	int hosts[2], rails[2];
	int round;
	enum matrix_state state;
	struct matrix_figures figures;
	struct matrix_figures references[MATRIX_REFERENCES]; /* A figure of 0 asks for nothing. */
	char *why;      /* NULL unless it has failed or warned */
	bool explained; /* an outlier accounts for the state being blamed */
};

/* A way to be bad. The reference counts only for MATRIX_SLOW and MATRIX_HIGH_LATENCY. */
struct matrix_fault {
	enum matrix_state state;
	enum matrix_reference reference;
};

struct matrix_outlier {
	struct matrix_fault fault;
	enum matrix_scope scope;
	const struct matrix_pair *pair; /* the least affected pair */
	int end;                        /* which end of the pair is blamed, for a host or a NIC */
};

struct matrix_baseline {
	struct results_file file;                /* Its path is NULL if there is none. */
	size_t compared;                         /* the pairs for which it gives a reference */
	size_t matched;                          /* those of them that it has itself */
	const char *missing_rails[MATRIX_RAILS]; /* its rails that this run lacks */
	int missing_count;
};

struct matrix {
	const struct perf_options *options;
	const struct launcher_job *job;
	bool *joined; /* for each rank, whether it reached the leader */
	struct matrix_host *hosts;
	int host_count, rail_count, round_count;
	/* Each rail has the highest speed that it has on any host. */
	struct matrix_device rails[MATRIX_RAILS];
	struct matrix_pair *pairs; /* in the order of their rounds */
	struct matrix_outlier *outliers;
	size_t pair_count, outlier_count;
	struct matrix_baseline baseline;
};

/*
 * Unless its comment says otherwise, a function that returns an int returns an exit status, and has
 * reported its failure.
 */

/* run.c: the whole command. */
int matrix_run(const struct perf_options *options, const struct perf_plugin *plugin);

/* rendezvous.c. Wait for the other ranks. `own` is the socket to the leader's own agent. */
int matrix_gather(struct matrix *matrix, int own);
void matrix_dismiss(int control);

/* agent.c */
int matrix_agent_discover(const struct launcher_job *job, struct matrix_hello *hello);
int matrix_agent_serve(int leader, const struct matrix_hello *hello,
		       const struct perf_plugin *plugin);

/*
 * worker.c: run one end of a pair. It writes a byte to control after each stage, and keeps outcome
 * up to date.
 */
void matrix_work(int control, const struct matrix_order *order, const struct perf_plugin *plugin,
		 struct matrix_outcome *outcome);

/* plan.c: match the hosts' devices up as rails, and list the pairs. */
int matrix_plan(struct matrix *matrix);

/*
 * rounds.c: measure every pair. With `again`, measure only the pairs that miss a mark, and keep the
 * better of their figures.
 */
void matrix_run_rounds(struct matrix *matrix, bool again);

/* limits.c: give each pair its MATRIX_LIMIT reference. Rates are in GB/s, and 0 if there is none.
 */
int matrix_set_limits(struct matrix *matrix);
double matrix_line_rate(const struct matrix_device *rail);
double matrix_min_rate(const struct perf_options *options, const struct matrix_device *rail);
/* Whether the size and the window can fill a link. If not, there is no default mark. */
bool matrix_can_saturate(const struct perf_options *options);
/* Returns what the host's PCIe links let a port carry, in Mbit/s. */
int matrix_attainable_mbps(const struct weft_rail *rail);

/*
 * baseline.c: read the file, if there is one; and after the plan, give each pair its
 * MATRIX_BASELINE reference. The caller frees the file's document.
 */
int matrix_baseline_read(struct matrix *matrix);
int matrix_baseline_match(struct matrix *matrix);

/* judge.c: give each pair its MATRIX_USUAL reference, and then its state. */
int matrix_judge(struct matrix *matrix);
/* Do only the first of those, among any pairs on the matrix's rails. */
int matrix_find_usual(const struct matrix *matrix, struct matrix_pair *pairs, size_t count);
/* Returns 0 if the pair does not have the fault, and otherwise more for a worse case. */
double matrix_severity(const struct matrix *matrix, const struct matrix_pair *pair,
		       struct matrix_fault fault);
/* Whether the pair is in that bad state, by any reference. */
bool matrix_is_in(const struct matrix *matrix, const struct matrix_pair *pair,
		  enum matrix_state state);
bool matrix_is_slow(const struct matrix *matrix, const struct matrix_pair *pair, int way);
/* Returns the direction that is further below a reference, as an index of gbyte_per_s. */
int matrix_slower_way(const struct matrix_pair *pair, enum matrix_reference reference);

/* blame.c: find what the bad pairs have in common, and list that as the outliers. */
int matrix_blame(struct matrix *matrix);

/* words.c */
extern const char *const matrix_state_names[MATRIX_STATES];
const char *matrix_transport_name(const struct matrix_device *rail);
/* Returns `line`. */
const char *matrix_describe(const struct matrix *matrix, const struct matrix_outlier *outlier,
			    char line[MATRIX_LINE_BYTES]);

/* tables.c and json.c: print the results. */
void matrix_print_tables(const struct matrix *matrix);
void matrix_print_json(const struct matrix *matrix);

static inline bool matrix_has_figures(const struct matrix_pair *pair)
{
	return pair->state <= MATRIX_SLOW;
}

static inline bool matrix_has_absent_ranks(const struct matrix *matrix)
{
	return memchr(matrix->joined, false, (size_t)matrix->job->ranks);
}

static inline bool matrix_has_passed(const struct matrix *matrix)
{
	return !matrix->outlier_count && !matrix->baseline.missing_count &&
	       !matrix_has_absent_ranks(matrix);
}

#endif
