/*
 * A tuning table: which algorithm serves which calls. It is a text file; see docs/planning.md.
 *
 *   weft-tuning 1
 *   # engine  collective  hosts  ranks  up-to-bytes  algorithm  protocol  channels
 *   cpu       AllReduce   1      4      4096         OneShot    *         0
 */
#ifndef WEFT_PLUGIN_API_TUNER_TABLE_H
#define WEFT_PLUGIN_API_TUNER_TABLE_H

#include <stdint.h>
#include <stdio.h>

#include "base/util.h"

#define WEFT_TUNING_MAX_BYTES WEFT_MIB
#define WEFT_TUNING_MAX_ROWS 4096
#define WEFT_TUNING_MAX_CHANNELS 64
#define WEFT_TUNING_ROW_BYTES 128

enum weft_engine {
	WEFT_ENGINE_CPU,  /* Weft's library on host memory */
	WEFT_ENGINE_GPU,  /* Weft's library on GPUs */
	WEFT_ENGINE_NCCL, /* stock NCCL or RCCL, through the tuner plugin */
};

/* The collectives, numbered as in NCCL's tuner ABI. */
enum nccl_func {
	NCCL_BROADCAST,
	NCCL_REDUCE,
	NCCL_ALL_GATHER,
	NCCL_REDUCE_SCATTER,
	NCCL_ALL_REDUCE,
	NCCL_TUNED_FUNCS
};

struct weft_tuning_row {
	enum weft_engine engine;
	enum nccl_func collective;
	int hosts, ranks;   /* 0 for any */
	uint64_t max_bytes; /* limit on the larger buffer; UINT64_MAX for any */
	/* This is an enum weft_algorithm, or for WEFT_ENGINE_NCCL an enum nccl_algorithm. */
	int algorithm;
	int protocol; /* 0 for LL, 1 for LL128, 2 for Simple; -1 for any */
	int channels; /* 0 for any */
};

struct weft_tuning {
	struct weft_tuning_row *rows; /* for the caller to free */
	size_t count;
};

/* On failure, why has the line number and the cause, and the table is empty. */
bool weft_tuning_read(struct weft_tuning *table, FILE *file, char *why, size_t size);
/* Read the table at path. An empty path gives an empty table. A failure is logged. */
int weft_tuning_load(struct weft_tuning *table, const char *path);
void weft_tuning_write(const struct weft_tuning *table, FILE *file);
/* Format a row as its line of the file. */
void weft_tuning_describe(const struct weft_tuning_row *row, char text[WEFT_TUNING_ROW_BYTES]);
/* Keep only the rows that apply to a communicator with this engine and size. */
void weft_tuning_filter(struct weft_tuning *table, enum weft_engine engine, int hosts, int ranks);
/*
 * Returns the row with the lowest limit that is not below bytes, or NULL. The first row wins a tie.
 */
const struct weft_tuning_row *weft_tuning_find(const struct weft_tuning *table,
					       enum nccl_func collective, uint64_t bytes);

#endif
