/* `weft tune`, as its files share it. */
#ifndef WEFT_TOOLS_TUNE_H
#define WEFT_TOOLS_TUNE_H

#include "collectives/tuning/funcs.h"
#include "device/work.h"
#include "tools/weft/bench/bench.h"

#define TUNE_ENTRANTS (1 + WEFT_ALGORITHMS * WEFT_PROTOCOLS)
#define TUNE_ROUNDS 99

struct tune_options {
	struct bench_options bench;
	unsigned collectives; /* a bit for each */
	size_t rounds;
	const char *path;
	bool on_gpu;
};

/* A communicator that is forced to one way. The first is left to choose. */
struct tune_entrant {
	struct bench_rank self;
	int algorithm, protocol; /* or -1 */
	double microseconds;     /* at the size in hand; 0 if it cannot serve */
};

struct tune_race {
	const struct tune_options *options;
	struct weft_graph graph;
	struct tune_entrant entrants[TUNE_ENTRANTS];
	int count;
	char *memory[2];
};

extern const char *const tune_protocols[WEFT_PROTOCOLS];

/* race.c. All ranks call these, and get the same times. They return a status. */
int tune_open(struct tune_race *race, const struct bench_rank *self);
int tune_measure(struct tune_race *race, enum weft_collective collective, size_t bytes);
void tune_close(struct tune_race *race);

/* save.c */
/* Whether the file can be written, and is a table if it is there. */
int tune_check_file(const char *path);
/* Add the rows. Those for the same engine, collective, hosts and ranks go, and all else stays. */
int tune_save(const char *path, const struct weft_tuning *table);

#endif
