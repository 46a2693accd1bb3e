/*
 * What is to be replayed, worked out from all of a job's recordings. Every process derives the same
 * script, and it holds only calls that can finish. Functions return 0, or -1 with a reason in why.
 */
#ifndef WEFT_TOOLS_REPLAY_SCRIPT_H
#define WEFT_TOOLS_REPLAY_SCRIPT_H

#include <nccl.h>

#include "collectives/record/read.h"

#define REPLAY_NOTES 12
#define REPLAY_TEXT 600

/* One rank of one communicator. */
struct replay_member {
	const void *handle;
	uint64_t id;
	const struct weft_record_hdr *made;
	struct replay_process *process;
	int rank, ranks;
	size_t comm; /* the number of its communicator */
	bool exists; /* at the call that is being read */
	bool registers;
	struct replay_step *uses; /* by next_use */
	/* While rounds are formed: the latest that uses it, and for more than sends and receives.
	 */
	struct replay_batch *last, *last_in_step;
	const struct replay_batch *user; /* the round that `used` is of */
	size_t used, room;               /* of its buffer: by one round, and by the largest */
};

struct replay_step {
	const struct weft_record_hdr *head;
	enum weft_record_kind kind;           /* never that of a bias, of InitAll or of an abort */
	struct replay_member *member, *child; /* that it acts on, and that it makes; or NULL */
	struct replay_batch *batch;
	struct replay_batch *after; /* the member's previous one, if that is another thread's */
	struct replay_step *next, *next_use;
	int type;
	bool in_place, biased;                  /* at any rank */
	size_t bytes;                           /* the size, as nccl-tests counts it */
	size_t send_at, recv_at, bias_at, room; /* its buffers, within a stretch of memory */
	double microseconds;
};

/* A lone call, or an outermost group. A round is a batch and those joined to it, run as one group.
 */
struct replay_batch {
	struct replay_step *first, *last;
	struct replay_thread *thread;
	struct replay_batch *next; /* of its thread */
	struct replay_batch *next_dropped;
	struct replay_tie *ties;
	const struct replay_batch *round; /* its first batch, which may since have been dropped */
	bool dropped, done;
};

/* A batch's part in a meeting: a collective, a message, or the making of a communicator. */
struct replay_tie {
	uint64_t id, channel, number; /* which meeting */
	int rank;
	uint64_t count;
	struct replay_step *step;
	struct replay_tie *next; /* of its batch */
	struct replay_tie
		*meeting; /* its first tie, which has the next two; the rest follow that */
	size_t size, arrived;
};

struct replay_thread {
	uint32_t id;
	int depth;
	struct replay_batch open, *first, *last;
	struct replay_batch *round, *tip; /* while rounds are formed: the first and last of one */
	size_t waits;
};

struct replay_process {
	char *path;
	struct weft_recording recording;
	struct replay_member *members; /* by handle */
	struct replay_thread *threads;
	size_t member_count, thread_count;
	bool allocates;    /* with ncclMemAlloc */
	size_t used, room; /* by its members' buffers: at one time, and at the most */
};

struct replay_script {
	struct replay_process *processes; /* the first `acting` have communicators */
	struct replay_member *members;
	struct replay_step *steps;
	struct replay_batch *batches; /* of each process, in the order in which they were closed */
	struct replay_tie *ties;
	size_t process_count, acting, member_count, comm_count, step_count, batch_count, tie_count;
	size_t calls; /* that move data, replayed or not */
	size_t note_count;
	char notes[REPLAY_NOTES][REPLAY_TEXT], why[REPLAY_TEXT];
};

static inline bool replay_moves_data(enum weft_record_kind kind)
{
	return kind >= WEFT_RECORD_ALL_REDUCE && kind <= WEFT_RECORD_ALL_GATHER_V;
}

static inline bool replay_is_message(enum weft_record_kind kind)
{
	return kind == WEFT_RECORD_SEND || kind == WEFT_RECORD_RECV;
}

/* Evaluates to -1, 0 or 1. */
#define REPLAY_ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* script.c. The processes, with their paths and recordings, come from the caller. */
int replay_script_make(struct replay_script *script);
/* With the processes. */
void replay_script_free(struct replay_script *script);
WEFT_PRINTF(2, 3) int replay_refuse(struct replay_script *script, const char *fmt, ...);
/* Tell the user of something that is not replayed. */
WEFT_PRINTF(2, 3) void replay_note(struct replay_script *script, const char *fmt, ...);
/* Or NULL, if it is none. */
const char *replay_op_name(int64_t op);
/* Zeroed; exits if there is no memory. */
__attribute__((returns_nonnull)) void *replay_allocate(size_t count, size_t size);

/* members.c: find every communicator's ranks, and put the processes in their order. */
int replay_find_members(struct replay_script *script);
struct replay_member *replay_member_find(const struct replay_process *process, const void *handle);

/* steps.c: turn a process's calls into steps, batches and threads. */
int replay_read_steps(struct replay_script *script, struct replay_process *process);

/* buffers.c: lay out the step's buffers. False if the library takes no such call. */
bool replay_lay_out(struct replay_step *step, const struct weft_record *call);

/* meetings.c: tie the batches together, and drop those that lack a partner. */
void replay_meet(struct replay_script *script);
/* And all that need it. */
void replay_drop(struct replay_batch *batch);

/* rounds.c: form rounds that end even if no call returns before its partners have begun. */
void replay_form_rounds(struct replay_script *script);
/* The first from this one on that has not been dropped. */
struct replay_batch *replay_kept(struct replay_batch *batch);

#endif
