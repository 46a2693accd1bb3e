/*
 * What the parts of `weft perf` share. A client and a server talk over a control socket, and run
 * trials over a link, which is one plugin connection each way. Everything goes through an ncclNet
 * table, so that a benchmark can put another plugin under the same measurement. Only the one-sided
 * tests and path.c call Weft's core. The window, as in --window, is the number of messages in
 * flight.
 *
 * A function that returns false has reported its failure.
 */
#ifndef WEFT_TOOLS_PERF_H
#define WEFT_TOOLS_PERF_H

#include <stdbool.h>
#include <sys/types.h>

#include "base/addr.h"
#include "net/net.h"
#include "plugin-api/nccl_net.h"
#include "tools/weft/cli.h"
#include "tools/weft/control.h"

#define PERF_DIAL_MS 10000
#define PERF_MAX_SIZES 64
#define PERF_MAX_WINDOW 32
#define PERF_MAX_SIZE ((size_t)1 << 30)
#define PERF_MAX_BUFFER ((size_t)8 << 30) /* size x window */
#define PERF_MAX_SAMPLES 1000000
#define PERF_NAME_BYTES 128
#define PERF_SETTINGS 7
#define PERF_MAX_RAILS 32 /* at one end of a path */
#define PERF_DETOUR_BYTES 400
#define PERF_POLLS_BEFORE_YIELD 64

struct perf_plugin {
	const struct nccl_net_v11 *table;
	const char *(*transport_of)(int device);
	/* Only Weft's own table has one-sided tests, and lanes that say what they carried. */
	bool is_weft;
};

enum perf_test {
	PERF_LATENCY,
	PERF_SEND,    /* client to server */
	PERF_RECEIVE, /* server to client */
	PERF_BOTH,
	/* The rest are one-sided, and the client is their origin. */
	PERF_PUT,
	PERF_GET,
	PERF_SIGNAL, /* puts that each have a signal */
	PERF_PUT_LATENCY,
	PERF_GET_LATENCY,
	PERF_SIGNAL_LATENCY,
	PERF_TESTS,
};

struct perf_test_info {
	const char *name, *title;
	bool latency;  /* It times each round trip. */
	unsigned ways; /* the messages that carry data, for each one of a trial's count */
};

extern const struct perf_test_info perf_tests[PERF_TESTS];

enum perf_memory {
	PERF_HOST,
	PERF_GPU,    /* GPU memory, registered by its pointer */
	PERF_DMABUF, /* GPU memory, exported and registered as a dma-buf */
	PERF_MEMORIES,
};

extern const char *const perf_memory_names[PERF_MEMORIES];

/* The settings that perftest's flags stand for. They apply at both ends. */
struct perf_settings {
	uint32_t mask; /* a bit for each value that was given */
	uint32_t values[PERF_SETTINGS];
	uint32_t rdma_cm;
};

/* What a pair of the matrix must reach. A mark of 0 asks for nothing. */
struct perf_marks {
	bool given, bandwidth_given;
	double min_share; /* of the line rate */
	double min_gbyte_per_s, max_us;
	double tolerance; /* the share by which it may fall short of the usual, or the baseline */
	const char *baseline; /* a path, or NULL */
};

struct perf_options {
	const char *host;   /* the server to dial */
	const char *listen; /* address to serve on; "" for all */
	const char *device, *peer_device;
	size_t sizes[PERF_MAX_SIZES];
	int size_count;
	unsigned tests; /* a bit for each enum perf_test */
	uint32_t window, batch;
	uint32_t count; /* the messages of each measurement, or 0 to fill `seconds` */
	uint32_t port;  /* of the server, or 0 */
	uint32_t ib_port, gpu;
	int memory;
	double seconds;
	size_t wait; /* seconds for a pair of the matrix to connect */
	struct perf_settings settings;
	struct perf_marks marks;
	bool matrix, cross, yields, gbits, json, help;
};

/* perf_hello, perf_end, perf_trial and perf_outcome pass between the client and the server. */

struct perf_hello {
	char magic[12];
	char device[PERF_NAME_BYTES]; /* the device that the server should use */
	uint32_t memory, yields, ib_port, gpu;
	struct perf_settings settings;
};

struct perf_end {
	char error[512]; /* if it is not empty, no other field is valid */
	char host[PERF_NAME_BYTES];
	char device[PERF_NAME_BYTES];
	char transport[16];
	char handle[NCCL_NET_HANDLE_BYTES];
};

struct perf_trial {
	uint32_t test; /* PERF_TESTS ends the run */
	uint32_t window;
	uint64_t size, count;
	uint64_t batch; /* how many operations of a one-sided stream are posted together */
};

enum perf_way {
	PERF_SENT,
	PERF_RECEIVED,
	PERF_WAYS,
};

struct perf_rail {
	char transport[8];
	char name[WEFT_NAME_BYTES]; /* For TCP it is the interface that the kernel chose. */
	uint64_t bytes[PERF_WAYS];
	uint64_t of_device; /* whether it is one of the own rails of its end's device */
};

/* The rails that carried a trial at one end. Under another plugin there are none. */
struct perf_path {
	uint64_t count;
	struct perf_rail rails[PERF_MAX_RAILS];
};

struct perf_outcome {
	uint64_t elapsed_ns, cpu_ns;
	uint64_t wrong; /* messages of a wrong size or content */
	struct perf_path path;
};

struct perf_buffer {
	void *comm, *mhandle;
	struct weft_rma_region *region; /* in place of those, for the one-sided tests */
	char *data;
	size_t len;
	/* These are NULL unless data is on a GPU. */
	const struct weft_gpu_runtime *gpu;
	struct weft_stager *stager;
};

enum perf_role {
	PERF_CLIENT,
	PERF_SERVER,
	PERF_ENDS,
};

struct perf_link {
	const struct nccl_net_v11 *net;
	int control;
	bool client, is_weft;
	/* At a client: whether its own device, and the server's, must carry every trial. */
	bool named[PERF_ENDS];
	bool yields; /* The end yields its core while it waits, since it may have to share it. */
	enum perf_memory memory;
	const struct weft_gpu_runtime *gpu; /* NULL for PERF_HOST */
	uint32_t gpu_index;
	uint32_t ib_port; /* the port that the device must be, or 0 */
	int device;
	void *ctx, *send_comm, *recv_comm;
	struct weft_rma_group *group; /* NULL until the first one-sided trial */
	struct perf_end own, peer;
	/* These are allocated once the messages about trials go in band. */
	struct perf_buffer send_buffer, recv_buffer;
};

/* A measurement, with both ends' outcomes combined. */
struct perf_result {
	struct perf_trial trial;
	struct perf_outcome outcome;
	double min_us, p50_us, p99_us, p999_us, max_us; /* for a test of latency */
	struct perf_path paths[PERF_ENDS];
};

/* What the lanes of one end's two connections have carried so far. */
struct perf_counts {
	struct weft_route_bytes routes[PERF_WAYS][WEFT_MAX_TRAFFIC];
	int count[PERF_WAYS];
};

/* run.c: the whole command. */
int perf_main(int argc, char **argv, const struct perf_plugin *plugin);
int perf_run(const struct perf_options *options, const struct perf_plugin *plugin);
/* Like fork(), but the child dies with this process. */
pid_t perf_fork(void);

/* options.c: returns an exit status. */
int perf_parse_options(int argc, char **argv, struct perf_options *options);
/* Returns why the test cannot run at that size on that memory, or NULL. */
const char *perf_why_not(uint32_t test, size_t size, int memory);
extern const char perf_help[];

/* perftest.c: put the settings in the environment, before the plugin starts. */
void perf_settings_apply(const struct perf_settings *given);

/*
 * link.c: device is a name, a number, or NULL for the first. Close the link even after a failure.
 */
bool perf_link_open(struct perf_link *link, const struct perf_plugin *plugin, const char *device);
void perf_link_close(struct perf_link *link);
/* Write and read on a control socket, and report a failure. */
bool perf_control_send(int fd, const void *data, size_t len);
bool perf_control_recv(int fd, void *data, size_t len);
bool perf_check(ncclResult_t result, const char *call);

/*
 * sync.c: the two ends' messages about trials. They go on the control socket or in band, which is
 * on the link itself.
 */
bool perf_link_go_in_band(struct perf_link *link);
bool perf_link_send(struct perf_link *link, const void *data, size_t len);
bool perf_link_recv(struct perf_link *link, void *data, size_t len);
/* Wait until the other end has called this too. */
bool perf_link_barrier(struct perf_link *link);

/*
 * measure.c: the client measures result->trial, and finally ends the run. The server serves trials
 * until then. If the trial's count is 0, one is chosen that fills the time.
 */
bool perf_measure(struct perf_link *link, double seconds, struct perf_result *result);
/*
 * A measurement stops at a trial that leaves a named device, and then has no figures. This returns
 * the end at which it did, or -1.
 */
int perf_measure_off_device(const struct perf_link *link, const struct perf_result *result);
bool perf_measure_end(struct perf_link *link);
bool perf_measure_serve(struct perf_link *link);

/* path.c: read the counts before the peer can start a trial, and find the path after it. */
void perf_counts_read(const struct perf_link *link, const struct perf_trial *trial,
		      struct perf_counts *counts);
/* This uses `before` up. */
void perf_path_find(const struct perf_link *link, const struct perf_trial *trial,
		    struct perf_counts *before, struct perf_path *path);
/* Make a path that the peer has sent safe to read and to print. */
void perf_path_sanitize(struct perf_path *path);
/* Returns a rail of the path that is not of its end's device, or NULL. */
const struct perf_rail *perf_path_detour(const struct perf_path *path);
/* Append a clause that says where the data went in place of that end's device. */
void perf_path_explain(const struct perf_rail *detour, const struct perf_end *end, const char *host,
		       char *text, size_t size);

/* memory.c */
/*
 * Find the GPU runtime, or put the reason in link->own.error. Call this before the plugin starts,
 * because the plugin looks for a loaded runtime only once.
 */
void perf_memory_find(struct perf_link *link);
/* If the device cannot take the link's kind of memory, put the reason in link->own.error. */
void perf_memory_check_device(struct perf_link *link, int ptr_support);
/* Allocate and register a buffer in the link's kind of memory. Close it even after a failure. */
bool perf_buffer_open(const struct perf_link *link, void *comm, size_t len,
		      struct perf_buffer *buffer);
/* The same, as the next region of the link's group. Memory for signals is always the host's. */
bool perf_region_open(const struct perf_link *link, size_t len, bool signals,
		      struct perf_buffer *buffer);
void perf_buffer_close(const struct perf_link *link, struct perf_buffer *buffer);
/* Copy into a buffer on a GPU. */
bool perf_buffer_write(const struct perf_buffer *buffer, size_t offset, const char *data,
		       size_t len);
/* Returns where the CPU can read a part of a buffer, which for a GPU's is `copy`; or NULL. */
const char *perf_buffer_read(const struct perf_buffer *buffer, size_t offset, char *copy,
			     size_t len);

/* trial.c: run this end's part. The client of a latency trial gets each round trip in samples. */
bool perf_trial_run(struct perf_link *link, const struct perf_trial *trial,
		    struct perf_outcome *outcome, uint64_t *samples);
/* Start and stop an outcome's clocks. */
void perf_outcome_start(struct perf_outcome *outcome);
void perf_outcome_stop(struct perf_outcome *outcome);

/* one_sided.c: as perf_trial_run(). */
bool perf_one_sided_run(struct perf_link *link, const struct perf_trial *trial,
			struct perf_outcome *outcome, uint64_t *samples);

/* report.c */
struct perf_report {
	const struct perf_options *options;
	const struct perf_link *link;
	json_object *document, *results;
	int last_test;
	unsigned transports;            /* a bit for each that has carried a measurement */
	char detour[PERF_DETOUR_BYTES]; /* where a measurement first left a device, or "" */
};

void perf_report_begin(struct perf_report *report);
void perf_report_progress(const struct perf_trial *next, int done, int total);
void perf_report_clear(void); /* erases the line of progress */
void perf_report_result(struct perf_report *report, const struct perf_result *result);
/* Report the failure of a measurement that left the named device of that end. */
void perf_report_off_device(struct perf_report *report, const struct perf_result *result, int end);
void perf_report_end(struct perf_report *report, bool complete);

/* Returns the client's end of a link, or the server's. Only a client calls it. */
static inline const struct perf_end *perf_end_of(const struct perf_link *link, int end)
{
	return end == PERF_CLIENT ? &link->own : &link->peer;
}

#endif
