/* What the files of `weft tune` share. */
#ifndef WEFT_TOOLS_TUNE_H
#define WEFT_TOOLS_TUNE_H

#include "collectives/tuning/funcs.h"
#include "device/work.h"
#include "tools/weft/bench/bench.h"

#define TUNE_MAX_CANDIDATES (1 + WEFT_ALGORITHMS * WEFT_PROTOCOLS)
#define TUNE_MAX_ROUNDS 99

struct tune_options {
	struct bench_options bench;
	unsigned collectives; /* a bit for each */
	size_t rounds;
	const char *path;
};

/*
 * A communicator that is forced to one algorithm and protocol. The first candidate is not forced,
 * and shows the library's own choice.
 */
struct tune_candidate {
	struct bench_rank self;
	int algorithm, protocol; /* -1 where the library chooses */
	char name[32];           /* such as "auto", "Ring" or "Ring/LL" */
	double microseconds;     /* at the current size; 0 if it cannot run that call */
};

struct tune_state {
	const struct tune_options *options;
	struct weft_graph graph;
	struct tune_candidate candidates[TUNE_MAX_CANDIDATES];
	int count;
	char *memory[BENCH_BUFFERS];
};

extern const char *const tune_protocols[WEFT_PROTOCOLS];

/*
 * measure.c. All ranks call these together, and get the same times. tune_open() and tune_measure()
 * return an exit status.
 */
int tune_open(struct tune_state *tune, const struct bench_rank *self);
int tune_measure(struct tune_state *tune, enum weft_collective collective, size_t bytes);
void tune_close(struct tune_state *tune);

/* save.c */
/*
 * Check that the file can be written, and that it is a table if it exists. Returns an exit status.
 */
int tune_check_file(const char *path);
/*
 * Add the rows to the file. They replace its rows for the same engine, collective, hosts and ranks,
 * and all its other lines stay. Returns an exit status.
 */
int tune_save(const char *path, const struct weft_tuning *table);

#endif
