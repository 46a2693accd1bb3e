/*
 * The script of a replay, which is worked out from all of a job's recordings. Every process derives
 * the same script, and it holds only calls that can finish.
 *
 * A member is one rank of one communicator. A step is one recorded call. A batch is a step outside
 * any group, or the steps of one outermost group. A match is the steps of different ranks that must
 * run together, such as one collective. A round is one or more consecutive batches of a thread,
 * which the replay runs as one group.
 *
 * Functions that return an int return 0, or -1 with the reason in the script's `why`.
 */
#ifndef WEFT_TOOLS_REPLAY_SCRIPT_H
#define WEFT_TOOLS_REPLAY_SCRIPT_H

#include <nccl.h>

#include "collectives/record/read.h"

#define REPLAY_NOTES 12
#define REPLAY_TEXT 600

struct replay_member {
	const void *handle;                 /* the recorded ncclComm_t */
	uint64_t id;                        /* of its communicator, equal at all ranks */
	const struct weft_record_hdr *made; /* its WEFT_RECORD_COMM_READY */
	struct replay_process *process;
	int rank, ranks;
	size_t comm;              /* the number of its communicator */
	bool exists;              /* at the time of the call that is being read */
	bool registers;           /* the job registered memory with it */
	struct replay_step *uses; /* the steps that act on it, linked by next_use */

	/* `last` and last_collective are used while rounds are formed. */
	struct replay_batch *last;            /* the latest batch or round that uses it */
	struct replay_batch *last_collective; /* the latest round that uses it for more than p2p */

	const struct replay_batch *used_by_round; /* the round that `used` refers to */
	size_t used;                              /* the bytes of its buffer that one round needs */
	size_t buffer_bytes;                      /* the most that any round needs */
};

struct replay_step {
	const struct weft_record_hdr *hdr;
	const struct weft_record_hdr *config; /* of a collective, or NULL */
	/* A biased all-reduce counts as all-reduce, InitAll or Grow as InitRank, abort as destroy.
	 */
	enum weft_record_kind kind;
	struct replay_member *member; /* that it acts on, or NULL */
	struct replay_member *child;  /* that it creates, or NULL */
	struct replay_batch *batch;
	struct replay_batch *after; /* the member's previous batch, if another thread runs that */
	struct replay_step *next;   /* in its batch */
	struct replay_step *next_use;
	int type;
	bool in_place, biased;            /* at any rank of its match */
	size_t bytes;                     /* the size, as nccl-tests counts it */
	size_t send_at, recv_at, bias_at; /* the offsets of its buffers in the member's buffer */
	size_t buffer_bytes;              /* that those buffers take together */
	double microseconds;
};

struct replay_batch {
	struct replay_step *first, *last;
	struct replay_thread *thread;
	struct replay_batch *next; /* of its thread */
	struct replay_batch *next_dropped;
	struct replay_participant *participants;
	/* A round is named by its first batch, even if that batch has since been dropped. */
	const struct replay_batch *round;
	bool dropped; /* it is left out of the replay */
	bool done;
};

/* One step's part in a match. The participants of a match are consecutive in the script's array. */
struct replay_participant {
	/* A match is identified by its communicator's id, a sequence and its number in that. */
	uint64_t id, sequence, number;
	int rank;
	uint64_t count;
	struct replay_step *step;
	struct replay_participant *next;  /* of its batch */
	struct replay_participant *match; /* the first participant of the match */
	/* In the first participant only: how many the match has, and how many have begun. */
	size_t size, arrived;
};

struct replay_thread {
	uint32_t id;
	int depth;                /* of nested groups, at the call that is being read */
	struct replay_batch open; /* the batch that is being read */
	struct replay_batch *first, *last;

	/* `round`, round_end and `waits` are used while rounds are formed. */
	struct replay_batch *round;     /* the first batch of the round that it is in, or NULL */
	struct replay_batch *round_end; /* the last batch that it has begun */
	size_t waits;                   /* the matches of that round that some rank has not begun */
};

struct replay_process {
	char *path;
	struct weft_recording recording;
	struct replay_member *members; /* sorted by handle */
	struct replay_thread *threads;
	size_t member_count, thread_count;
	bool allocates;      /* the job called ncclMemAlloc */
	size_t used;         /* the bytes of its members' buffers at one time */
	size_t buffer_bytes; /* the peak of `used` */
};

struct replay_script {
	struct replay_process *processes; /* only the first active_count have communicators */
	struct replay_member *members;
	struct replay_step *steps;
	struct replay_batch
		*batches; /* process by process, in the order in which they were closed */
	struct replay_participant *participants;
	size_t process_count, active_count, member_count, comm_count, step_count, batch_count,
		participant_count;
	size_t calls;      /* that move data, whether they are replayed or not */
	size_t note_count; /* which may exceed REPLAY_NOTES */
	char notes[REPLAY_NOTES][REPLAY_TEXT], why[REPLAY_TEXT];
};

static inline bool replay_moves_data(enum weft_record_kind kind)
{
	return kind >= WEFT_RECORD_ALL_REDUCE && kind <= WEFT_RECORD_ALL_GATHER_V;
}

static inline bool replay_is_p2p(enum weft_record_kind kind)
{
	return kind == WEFT_RECORD_SEND || kind == WEFT_RECORD_RECV;
}

/* Evaluates to -1, 0 or 1. */
#define REPLAY_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* script.c. The caller has filled in the processes, with their paths and recordings. */
int replay_script_make(struct replay_script *script);
/* This also frees the processes. */
void replay_script_free(struct replay_script *script);
WEFT_PRINTF(2, 3) int replay_refuse(struct replay_script *script, const char *fmt, ...);
/* Tell the user of something that is not replayed. */
WEFT_PRINTF(2, 3) void replay_note(struct replay_script *script, const char *fmt, ...);
/* Returns NULL for a value that is no operator. */
const char *replay_op_name(int64_t op);
/* Returns count + 1 zeroed elements. It exits if there is no memory. */
__attribute__((returns_nonnull)) void *replay_allocate(size_t count, size_t size);

/* members.c: find every communicator's ranks, and sort the processes by their first rank. */
int replay_find_members(struct replay_script *script);
struct replay_member *replay_member_find(const struct replay_process *process, const void *handle);

/* steps.c: turn a process's calls into steps, batches and threads. */
int replay_read_steps(struct replay_script *script, struct replay_process *process);

/* buffers.c: place the step's buffers. Returns false if the library would refuse such a call. */
bool replay_place_buffers(struct replay_step *step, const struct weft_record *call);

/* matching.c: match the steps of all ranks, and drop the batches of matches that cannot run. */
void replay_match_calls(struct replay_script *script);
/* Drop a batch, and every batch that needs it. */
void replay_drop(struct replay_batch *batch);

/* rounds.c: form rounds that all finish, even if every call waits for its partners. */
void replay_form_rounds(struct replay_script *script);
/* Returns this batch, or its thread's next one that has not been dropped, or NULL. */
struct replay_batch *replay_first_kept(struct replay_batch *batch);

#endif
