/* Waiting for oob messages while a communicator is set up or split, and the oob all-gather. */
#include <stdlib.h>

#include "collectives/comm/comm.h"
#include "collectives/comm/error.h"

/* The tag of an all-gather's message has the round's distance in this many low bits. */
#define DISTANCE_BITS 20
/* A message ends the sleep at once, and an error or an abort is seen after at most this long. */
#define SLEEP_NS (20 * WEFT_MSEC)
#define FIRST_WARNING_NS (10 * WEFT_SEC)
#define WARNING_FACTOR 6

/* One wait of the set-up thread. */
struct setup_wait {
	struct weft_wait wait;
	uint64_t warn_after;
};

/*
 * The application has only the parent's handle to abort. And a rank whose parent fails in a split
 * never makes the child, so the other ranks hear of that only through their own parents.
 */
static void follow_parent(struct weft_comm *comm, const struct weft_comm *parent)
{
	struct weft_error_msg failure;

	if (weft_comm_get_state(parent) == WEFT_COMM_ABORTED)
		weft_comm_abort(comm);
	else if (comm->oob.needs_parent && weft_comm_get_failure(parent, &failure))
		weft_comm_fail(comm, weft_comm_error(parent), "its parent has failed: %s",
			       failure.text);
}

/* The error that ends a wait for set-up messages, or 0. */
static int setup_error(struct weft_comm *comm)
{
	int err;

	if (comm->oob.parent)
		follow_parent(comm, comm->oob.parent);
	err = weft_comm_error(comm);
	return err == -ECANCELED && weft_comm_get_state(comm) != WEFT_COMM_ABORTED ? 0 : err;
}

static struct setup_wait begin_wait(void)
{
	uint64_t now = weft_now();

	return (struct setup_wait){ { .since = now, .next_probe = now + WEFT_PROBE_INTERVAL_NS },
				    FIRST_WARNING_NS };
}

/* Sleep a little. Returns whether it is time to probe. */
static bool pause_wait(struct weft_comm *comm, struct weft_wait *wait)
{
	uint64_t now;

	weft_mailbox_wait(&comm->oob.mailbox, SLEEP_NS);
	now = weft_now();
	if (now < wait->next_probe)
		return false;
	wait->next_probe = now + WEFT_PROBE_INTERVAL_NS;
	weft_wait_call_hook();
	return true;
}

/* Returns the seconds that have been waited if it is time to warn, and otherwise 0. */
static unsigned warning_is_due(struct setup_wait *waiting)
{
	uint64_t waited = weft_now() - waiting->wait.since;

	if (waited < waiting->warn_after)
		return 0;
	waiting->warn_after *= WARNING_FACTOR;
	return (unsigned)(waited / WEFT_SEC);
}

static void follow_root(struct weft_comm *comm, struct setup_wait *waiting)
{
	unsigned seconds = warning_is_due(waiting);
	struct weft_join_status status;

	weft_comm_probe_root(comm);
	weft_lock_acquire(&comm->oob.status_lock);
	status = comm->oob.status;
	weft_lock_release(&comm->oob.status_lock);
	if (weft_comm_has_rank(comm, status.first_missing)) {
		atomic_store(&comm->roll_call.late_rank, status.first_missing);
		weft_comm_trace_wait(comm, status.first_missing, WEFT_WAITS_IN_SETUP,
				     &waiting->wait);
		if (seconds)
			weft_warn("rank %d of %d has waited %u s in init for %s to join. Check "
				  "that all were started with this unique id, and reach its "
				  "maker",
				  comm->rank, comm->graph.ranks, seconds, status.missing);
		return;
	}
	/* With NCCL_COMM_ID the root is in rank 0's process. */
	if (*comm->options.config.comm_id && comm->rank)
		weft_comm_trace_wait(comm, 0, WEFT_WAITS_IN_SETUP, &waiting->wait);
	if (seconds)
		weft_warn(
			"rank %d of %d has waited %u s in init for an answer from the process that "
			"made the unique id",
			comm->rank, comm->graph.ranks, seconds);
}

static void follow_rank(struct weft_comm *comm, int from, struct setup_wait *waiting)
{
	unsigned seconds = warning_is_due(waiting);
	char late[WEFT_RANK_LIST_BYTES];

	weft_comm_probe(comm, from, WEFT_WAITS_IN_SETUP, &waiting->wait);
	if (seconds && !setup_error(comm))
		weft_warn("rank %d of %d has waited %u s in an init, a split or a shrink for %s",
			  comm->rank, comm->graph.ranks, seconds,
			  weft_roll_call_list_late(comm, late)
				  ? late
				  : weft_comm_rank_name(comm, from).text);
}

int weft_comm_oob_recv(struct weft_comm *comm, int from, uint64_t tag, struct weft_oob_msg **msg)
{
	struct setup_wait waiting = begin_wait();
	bool has_probed = false;

	while (!(*msg = weft_mailbox_take(&comm->oob.mailbox, from, tag))) {
		int err = setup_error(comm);

		if (err)
			return err;
		if (!pause_wait(comm, &waiting.wait))
			continue;
		if (from == WEFT_OOB_ROOT)
			follow_root(comm, &waiting);
		else
			follow_rank(comm, from, &waiting);
		has_probed = true;
	}
	if (has_probed)
		weft_comm_wait_over(comm);
	return 0;
}

int weft_comm_oob_recv_bytes(struct weft_comm *comm, int from, uint64_t tag, void *bytes,
			     size_t len)
{
	struct weft_oob_msg *msg;
	int err = weft_comm_oob_recv(comm, from, tag, &msg);

	if (err)
		return err;
	if (msg->len == len)
		memcpy(bytes, msg->bytes, len);
	else
		err = weft_comm_fail(comm, -EPERM,
				     "rank %d is making another communicator than rank %d", from,
				     comm->rank);
	free(msg);
	return err;
}

int weft_comm_oob_wait_sent(struct weft_comm *comm)
{
	struct setup_wait waiting = begin_wait();

	while (atomic_load(&comm->oob.mailbox.sending_setup)) {
		int err = setup_error(comm);
		unsigned seconds;

		if (err)
			return err;
		pause_wait(comm, &waiting.wait);
		seconds = warning_is_due(&waiting);
		if (seconds)
			weft_warn("rank %d has waited %u s for another to take the last message of "
				  "set-up; `weft why` names a rank that is suspended",
				  comm->rank, seconds);
	}
	return 0;
}

/*
 * This is Bruck's algorithm. In each round a rank has `distance` items, its own and those of the
 * ranks above it. It sends them to the rank that far below, and gets more from the rank that far
 * above.
 */
int weft_comm_run_allgather(struct weft_comm *comm, uint64_t number, void *all, size_t size)
{
	size_t ranks = (size_t)comm->graph.ranks, rank = (size_t)comm->rank;
	char *rotated = malloc(ranks * size); /* item i is that of rank + i */
	int err = 0;

	if (!rotated)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory to gather %zu ranks",
				      ranks);
	memcpy(rotated, (char *)all + rank * size, size);
	for (size_t distance = 1; !err && distance < ranks; distance *= 2) {
		uint64_t tag = weft_oob_tag(WEFT_OOB_ALLGATHER, number << DISTANCE_BITS | distance);
		size_t len = WEFT_MIN(distance, ranks - distance) * size;
		int below = weft_comm_rank_at(comm, -(int)distance);
		int above = weft_comm_rank_at(comm, (int)distance);

		err = weft_comm_oob_send(comm, below, tag, rotated, len);
		if (!err)
			err = weft_comm_oob_recv_bytes(comm, above, tag, rotated + distance * size,
						       len);
	}
	for (size_t i = 1; !err && i < ranks; i++)
		memcpy((char *)all + (rank + i) % ranks * size, rotated + i * size, size);
	free(rotated);
	return err;
}

unsigned weft_comm_number_allgather(struct weft_comm *comm)
{
	return comm->oob.allgathers++;
}

int weft_comm_allgather(struct weft_comm *comm, void *all, size_t size)
{
	return weft_comm_run_allgather(comm, weft_comm_number_allgather(comm), all, size);
}

int weft_comm_barrier(struct weft_comm *comm)
{
	char *all = calloc((size_t)comm->graph.ranks, 1);
	int err;

	if (!all)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for the list of ranks");
	err = weft_comm_allgather(comm, all, 1);
	free(all);
	return err ? err : weft_comm_oob_wait_sent(comm);
}
