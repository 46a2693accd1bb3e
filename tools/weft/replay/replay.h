/*
 * What the files of `weft replay` share. Functions that return an int print their own errors, and
 * return an exit status.
 */
#ifndef WEFT_TOOLS_REPLAY_H
#define WEFT_TOOLS_REPLAY_H

#include "device/runtime.h"
#include "tools/weft/bench/bench.h"
#include "tools/weft/replay/script.h"

/* A member's communicator and buffer while the replay runs. */
struct replay_live {
	ncclComm_t comm;
	char *memory;
	bool from_library; /* the memory is from ncclMemAlloc */
	int device;
	void *stream, *event;  /* on a GPU */
	bool busy;             /* the stream has calls that were not yet waited for */
	double sent, received; /* bytes in the current round */
};

/* One process's part in the replay. */
struct replay_context {
	struct replay_script *script;
	const struct weft_gpu_runtime *runtime; /* NULL on host memory */
	struct replay_live *live;               /* by member */
	ncclUniqueId *ids;                      /* by communicator */
};

static inline struct replay_live *replay_live(const struct replay_context *context,
					      const struct replay_member *member)
{
	return &context->live[member - context->script->members];
}

/* files.c: add a process for one file, or for each file of a BASE.EXT. The files stay mapped. */
int replay_open(struct replay_script *script, const char *name);
/* Whether this value of WEFT_RECORD could give a file of that name, in any folder. */
bool replay_is_file_of(const char *path, const char *setting);

/* convert.c */
void replay_print_json(const struct replay_script *script);
void replay_print_timeline(const struct replay_script *script);

/* run.c: run as one process of the replay. */
int replay_run(struct replay_script *script, const struct bench_rank *self, bool on_gpu, bool json);

/* perform.c: run the round that starts at a batch, and time its steps. */
int replay_run_round(const struct replay_context *context, struct replay_batch *round);
/* The next batch of the same round, or NULL. */
struct replay_batch *replay_next_in_round(const struct replay_batch *batch);
/* Destroy the communicator, and if `frees` is set, also free the buffer. */
void replay_destroy_member(struct replay_live *live, bool frees);

/* report.c. All processes call this, and rank 0 prints. */
int replay_report(const struct replay_context *context, const struct bench_rank *self,
		  double seconds, bool json);

static inline int replay_status(ncclResult_t result)
{
	return result ? cli_error(CLI_FAILED, "the replay has failed: %s", ncclGetLastError(NULL))
		      : CLI_OK;
}

#endif
