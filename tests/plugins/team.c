#include "tests/plugins/team.h"

#include <pthread.h>
#include <stdlib.h>

#include "reduce/reduce.h"

#define PERIOD 251 /* of the inputs, in elements; a prime, so that a misplaced piece shows */
#define RUBBISH 0x5a
#define GUARD_BYTES 8

int coll_try_init(struct net *table, int version)
{
	*table = (struct net){ version, plugin_table("CollNet", version), .ctx = table };
	if (version < 11)
		return NET_CALL(table, INIT, void *)(capture_log);
	return NET_CALL(table, INIT, void **, uint64_t, void *)(&table->ctx, 1, capture_log);
}

struct net coll_init(int version)
{
	struct net table;

	setenv("WEFT_COLLNET", "1", 0);
	MUST(coll_try_init(&table, version) == OK);
	return table;
}

void coll_finalize(const struct net *table)
{
	MUST(table->version < 11 ||
	     NET_CALL(table, coll_entry(table, 144), void *)(table->ctx) == OK);
}

enum entry coll_entry(const struct net *table, int offset)
{
	return (enum entry)(table->version < 8 ? offset - 16 : offset);
}

int coll_connect(const struct net *table, void **handles, int ranks, int rank, void *listen_comm,
		 void **comm)
{
	*comm = handles;
	return NET_CALL(table, CONNECT, void **, int, int, void *, void **)(handles, ranks, rank,
									    listen_comm, comm);
}

void coll_close_listen(const struct net *table, void *listen_comm)
{
	MUST(net_close(table, coll_entry(table, 128), listen_comm) == OK);
}

struct joiner {
	struct team *team;
	void **handles, *listen_comm;
	int rank, result;
	pthread_t thread;
	char handle[HANDLE_BYTES];
};

static void *join(void *arg)
{
	struct joiner *joiner = arg;
	struct team *team = joiner->team;

	joiner->result = coll_connect(team->table, joiner->handles, team->ranks, joiner->rank,
				      joiner->listen_comm, &team->members[joiner->rank].comm);
	return NULL;
}

void team_open(struct team *team, struct net *table, int ranks)
{
	struct joiner joiners[MAX_RANKS];
	void *handles[MAX_RANKS];

	*team = (struct team){ .table = table, .ranks = ranks };
	for (int rank = 0; rank < ranks; rank++) {
		joiners[rank] = (struct joiner){ team, handles, .rank = rank };
		handles[rank] = joiners[rank].handle;
		MUST(net_listen(table, rank % net_devices(table), handles[rank],
				&joiners[rank].listen_comm) == OK);
	}
	for (int rank = 0; rank < ranks; rank++)
		MUST(!pthread_create(&joiners[rank].thread, NULL, join, &joiners[rank]));
	for (int rank = 0; rank < ranks; rank++) {
		struct member *member = &team->members[rank];

		MUST(!pthread_join(joiners[rank].thread, NULL) && joiners[rank].result == OK);
		coll_close_listen(table, joiners[rank].listen_comm);
		MUST((member->view = member->memory = malloc(RANK_BYTES)));
		MUST(net_reg(table, member->comm, member->memory, RANK_BYTES, HOST_MEMORY,
			     &member->mhandle) == OK);
		MUST(member->mhandle);
	}
}

void team_leave(struct team *team, int rank)
{
	struct member *member = &team->members[rank];

	if (!member->comm)
		return;
	MUST(net_dereg(team->table, member->comm, member->mhandle) == OK);
	MUST(net_close(team->table, coll_entry(team->table, 120), member->comm) == OK);
	member->comm = NULL;
}

void team_close(struct team *team)
{
	for (int rank = 0; rank < team->ranks; rank++) {
		team_leave(team, rank);
		if (team->members[rank].view == team->members[rank].memory)
			free(team->members[rank].memory);
	}
}

/* Where a stretch of all ranks' shares lies in a rank's memory. */
struct span {
	size_t at, first, len;
};

static struct span own_part(const struct call *call, int rank)
{
	size_t first = WEFT_MAX(call->offset, (size_t)rank * call->share);
	size_t end = WEFT_MIN(call->offset + call->bytes, (size_t)(rank + 1) * call->share);

	return end > first ? (struct span){ 0, first, end - first }
			   : (struct span){ 0, call->offset, 0 };
}

static struct span span_of(const struct call *call, int rank, bool output)
{
	bool partial = call->kind == (output ? REDUCE_SCATTER : ALL_GATHER);
	struct span span =
		partial ? own_part(call, rank) : (struct span){ 0, call->offset, call->bytes };

	span.at = call->at + (call->in_place ? span.first - call->offset
			      : output       ? call->bytes + GUARD_BYTES
					     : 0);
	return span;
}

/* Every type holds these exactly, and their sums and products over three ranks. */
static double input_of(const struct call *call, int rank, size_t index)
{
	uint64_t seed = (call->at * MAX_RANKS + (size_t)rank) * PERIOD + index % PERIOD;

	return (double)random_below(&seed, call->kind == ALL_GATHER ? 100 : 3);
}

static double result_of(const struct call *call, int ranks, size_t index)
{
	double result = input_of(call, 0, index);

	for (int rank = 1; rank < ranks; rank++) {
		double next = input_of(call, rank, index);
		const double by_op[] = { result + next, result * next, WEFT_MAX(result, next),
					 WEFT_MIN(result, next) };

		result = by_op[call->op];
	}
	return result;
}

/* The rank's input, or with -1 the reduction of all, from byte `first` of the shares. */
static void fill(const struct team *team, const struct call *call, int rank, char *to,
		 struct span span)
{
	size_t size = weft_type_size(call->type), at = 0;

	for (; at < WEFT_MIN(span.len, PERIOD * size); at += size) {
		size_t index = (span.first + at) / size;

		weft_element_write(call->type, to + at,
				   rank < 0 ? result_of(call, team->ranks, index)
					    : input_of(call, rank, index));
	}
	for (; at < span.len; at *= 2)
		memcpy(to + at, to, WEFT_MIN(at, span.len - at));
}

void call_prepare(const struct team *team, struct call *call)
{
	MUST(call->at + 2 * (call->bytes + GUARD_BYTES) <= RANK_BYTES);
	for (int rank = 0; rank < team->ranks; rank++) {
		struct span input = span_of(call, rank, false);
		char *view = team->members[rank].view;

		memset(view + call->at, RUBBISH, 2 * (call->bytes + GUARD_BYTES));
		fill(team, call, rank, view + input.at, input);
		call->requests[rank] = NULL;
		call->done[rank] = false;
	}
}

static int post_window(const struct net *table, const struct member *member,
		       const struct call *call, char *window, char *own, void **request)
{
	/* Before version 9 the size is of 32 bits, and rubbish follows it. */
	struct {
		void *mhandle, *address;
		uint64_t bytes;
	} part = { member->mhandle, window, call->bytes | (uint64_t)(table->version < 9) << 40 };

	if (call->kind == ALL_GATHER)
		return NET_CALL(table, (enum entry)88, void *, void *, int, void *, size_t, size_t,
				size_t, void *, void **)(member->comm, own, 1, &part, call->share,
							 call->offset, call->bytes, member->mhandle,
							 request);
	return NET_CALL(table, (enum entry)96, void *, int, void *, void *, size_t, size_t, size_t,
			int, int, void *, void **)(member->comm, 1, &part, own, call->share,
						   call->offset, call->bytes, call->type, call->op,
						   member->mhandle, request);
}

int call_post(const struct team *team, struct call *call, int rank)
{
	const struct member *member = &team->members[rank];
	char *send = member->memory + span_of(call, rank, false).at;
	char *recv = member->memory + span_of(call, rank, true).at;
	size_t count = call->bytes / weft_type_size(call->type % WEFT_TYPES);
	void **request = &call->requests[rank];

	*request = call;
	if (call->kind == ALL_GATHER)
		return post_window(team->table, member, call, recv, send, request);
	if (call->kind == REDUCE_SCATTER)
		return post_window(team->table, member, call, send, recv, request);
	if (team->table->version < 9)
		return NET_CALL(team->table, (enum entry)80, void *, void *, void *, int, int, int,
				void *, void *, void **)(member->comm, send, recv, (int)count,
							 call->type, call->op, member->mhandle,
							 member->mhandle, request);
	return NET_CALL(team->table, (enum entry)80, void *, void *, void *, size_t, int, int,
			void *, void *, void **)(member->comm, send, recv, count, call->type,
						 call->op, member->mhandle, member->mhandle,
						 request);
}

/* NCCL asks for the size at one end only. */
int call_test(const struct team *team, struct call *call, int rank)
{
	int done = RUBBISH, size = -1;
	int result = NET_CALL(team->table, coll_entry(team->table, 112), void *, int *,
			      int *)(call->requests[rank], &done, rank ? NULL : &size);

	MUST(done == 0 || (done == 1 && result == OK && (rank || size == (int)call->bytes)));
	call->done[rank] = done;
	return result;
}

bool call_advance(const struct team *team, struct call *call, int rank)
{
	if (!call->done[rank])
		MUST((call->requests[rank] ? call_test : call_post)(team, call, rank) == OK);
	return call->done[rank];
}

void call_finish(const struct team *team, struct call *call)
{
	int done = 0;

	UNTIL(done == team->ranks) {
		done = 0;
		for (int rank = 0; rank < team->ranks; rank++)
			done += call_advance(team, call, rank);
	}
}

void call_check(const struct team *team, const struct call *call)
{
	char *wanted = malloc(call->bytes + 1);

	MUST(wanted);
	for (int rank = 0; rank < team->ranks && call->kind == ALL_GATHER; rank++) {
		struct span part = own_part(call, rank);

		fill(team, call, rank, wanted + (part.first - call->offset), part);
	}
	if (call->kind != ALL_GATHER)
		fill(team, call, -1, wanted, (struct span){ 0, call->offset, call->bytes });
	for (int rank = 0; rank < team->ranks; rank++) {
		struct span output = span_of(call, rank, true);
		const char *got = team->members[rank].view + output.at;

		MUST(!memcmp(got, wanted + (output.first - call->offset), output.len));
		MUST(call->in_place || all_bytes_are(got + output.len, GUARD_BYTES, RUBBISH));
	}
	free(wanted);
}

void call_run(const struct team *team, struct call call)
{
	call_prepare(team, &call);
	call_finish(team, &call);
	call_check(team, &call);
}

void team_exercise(const struct team *team, size_t share)
{
	for (int i = 0; i < (team->table->version < 8 ? 2 : 2 * KINDS); i++)
		call_run(team, (struct call){ (enum kind)(i / 2), WEFT_FLOAT32, WEFT_SUM,
					      .bytes = share * (size_t)team->ranks, .share = share,
					      .in_place = i % 2 });
}
