#include "tests/plugins/team.h"

#include <pthread.h>
#include <stdlib.h>

#include "reduce/reduce.h"

/* The inputs repeat after so many elements. It is prime, so that a misplaced chunk shows. */
#define PERIOD 251
#define POISON 0x5a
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
	     NET_CALL(table, coll_entry(table, COLL_FINALIZE), void *)(table->ctx) == OK);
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
	MUST(net_close(table, coll_entry(table, COLL_CLOSE_LISTEN), listen_comm) == OK);
}

struct connector {
	struct team *team;
	void **handles, *listen_comm;
	int rank, result;
	pthread_t thread;
	char handle[HANDLE_BYTES];
};

static void *connect_rank(void *arg)
{
	struct connector *connector = arg;
	struct team *team = connector->team;

	connector->result =
		coll_connect(team->table, connector->handles, team->ranks, connector->rank,
			     connector->listen_comm, &team->members[connector->rank].comm);
	return NULL;
}

void team_open(struct team *team, struct net *table, int ranks)
{
	struct connector connectors[MAX_RANKS];
	void *handles[MAX_RANKS];

	*team = (struct team){ .table = table, .ranks = ranks };
	for (int rank = 0; rank < ranks; rank++) {
		connectors[rank] = (struct connector){ team, handles, .rank = rank };
		handles[rank] = connectors[rank].handle;
		MUST(net_listen(table, rank % net_devices(table), handles[rank],
				&connectors[rank].listen_comm) == OK);
	}
	for (int rank = 0; rank < ranks; rank++)
		MUST(!pthread_create(&connectors[rank].thread, NULL, connect_rank,
				     &connectors[rank]));
	for (int rank = 0; rank < ranks; rank++) {
		struct member *member = &team->members[rank];

		MUST(!pthread_join(connectors[rank].thread, NULL) && connectors[rank].result == OK);
		coll_close_listen(table, connectors[rank].listen_comm);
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
	MUST(net_close(team->table, coll_entry(team->table, COLL_CLOSE), member->comm) == OK);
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

/*
 * A range of all ranks' shares: len bytes from byte `first`, held at offset `at` of a rank's
 * memory.
 */
struct extent {
	size_t at, first, len;
};

static struct extent own_part(const struct call *call, int rank)
{
	size_t first = WEFT_MAX(call->offset, (size_t)rank * call->share);
	size_t end = WEFT_MIN(call->offset + call->bytes, (size_t)(rank + 1) * call->share);

	return end > first ? (struct extent){ 0, first, end - first }
			   : (struct extent){ 0, call->offset, 0 };
}

static struct extent extent_of(const struct call *call, int rank, bool output)
{
	bool partial = call->kind == (output ? REDUCE_SCATTER : ALL_GATHER);
	struct extent extent =
		partial ? own_part(call, rank) : (struct extent){ 0, call->offset, call->bytes };

	extent.at = call->at;
	if (call->in_place)
		extent.at += extent.first - call->offset;
	else if (output)
		extent.at += call->bytes + GUARD_BYTES;
	return extent;
}

/* Every type holds these inputs exactly, and also their sums and products over three ranks. */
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

/* Write the extent of the rank's input to `to`. With rank -1, write the reduction of all inputs. */
static void fill(const struct team *team, const struct call *call, int rank, char *to,
		 struct extent extent)
{
	size_t size = weft_type_size(call->type), at = 0;

	for (; at < WEFT_MIN(extent.len, PERIOD * size); at += size) {
		size_t index = (extent.first + at) / size;

		weft_element_write(call->type, to + at,
				   rank < 0 ? result_of(call, team->ranks, index)
					    : input_of(call, rank, index));
	}
	for (; at < extent.len; at *= 2)
		memcpy(to + at, to, WEFT_MIN(at, extent.len - at));
}

void call_prepare(const struct team *team, struct call *call)
{
	MUST(call->at + 2 * (call->bytes + GUARD_BYTES) <= RANK_BYTES);
	for (int rank = 0; rank < team->ranks; rank++) {
		struct extent input = extent_of(call, rank, false);
		char *view = team->members[rank].view;

		memset(view + call->at, POISON, 2 * (call->bytes + GUARD_BYTES));
		fill(team, call, rank, view + input.at, input);
		call->requests[rank] = NULL;
		call->done[rank] = false;
	}
}

static int post_range(const struct net *table, const struct member *member, const struct call *call,
		      char *range, char *own, void **request)
{
	/* Before version 9 the size has 32 bits. The padding after it is poisoned. */
	uint64_t padding = table->version < 9 ? UINT64_C(1) << 40 : 0;
	struct {
		void *mhandle, *address;
		uint64_t bytes;
	} part = { member->mhandle, range, call->bytes | padding };

	if (call->kind == ALL_GATHER)
		return NET_CALL(table, COLL_IALLGATHER, void *, void *, int, void *, size_t, size_t,
				size_t, void *, void **)(member->comm, own, 1, &part, call->share,
							 call->offset, call->bytes, member->mhandle,
							 request);
	return NET_CALL(table, COLL_IREDUCESCATTER, void *, int, void *, void *, size_t, size_t,
			size_t, int, int, void *, void **)(member->comm, 1, &part, own, call->share,
							   call->offset, call->bytes, call->type,
							   call->op, member->mhandle, request);
}

int call_post(const struct team *team, struct call *call, int rank)
{
	const struct member *member = &team->members[rank];
	char *send = member->memory + extent_of(call, rank, false).at;
	char *recv = member->memory + extent_of(call, rank, true).at;
	size_t count = call->bytes / weft_type_size(call->type % WEFT_TYPES);
	void **request = &call->requests[rank];

	*request = call;
	if (call->kind == ALL_GATHER)
		return post_range(team->table, member, call, recv, send, request);
	if (call->kind == REDUCE_SCATTER)
		return post_range(team->table, member, call, send, recv, request);
	if (team->table->version < 9)
		return NET_CALL(team->table, COLL_IALLREDUCE, void *, void *, void *, int, int, int,
				void *, void *, void **)(member->comm, send, recv, (int)count,
							 call->type, call->op, member->mhandle,
							 member->mhandle, request);
	return NET_CALL(team->table, COLL_IALLREDUCE, void *, void *, void *, size_t, int, int,
			void *, void *, void **)(member->comm, send, recv, count, call->type,
						 call->op, member->mhandle, member->mhandle,
						 request);
}

/* NCCL does not always ask for the size, so only rank 0 does. */
int call_test(const struct team *team, struct call *call, int rank)
{
	int done = POISON, size = -1;
	int result = NET_CALL(team->table, coll_entry(team->table, COLL_TEST), void *, int *,
			      int *)(call->requests[rank], &done, rank ? NULL : &size);

	MUST(done == 0 || (done == 1 && result == OK && (rank || size == (int)call->bytes)));
	call->done[rank] = done;
	return result;
}

int call_post_or_test(const struct team *team, struct call *call, int rank)
{
	return call->requests[rank] ? call_test(team, call, rank) : call_post(team, call, rank);
}

bool call_advance(const struct team *team, struct call *call, int rank)
{
	if (!call->done[rank])
		MUST(call_post_or_test(team, call, rank) == OK);
	return call->done[rank];
}

void call_finish(const struct team *team, struct call *call)
{
	int done = 0;

	UNTIL(done == team->ranks) {
		done = 0;
		for (int rank = 0; rank < team->ranks; rank++)
			if (call_advance(team, call, rank))
				done++;
	}
}

void call_check(const struct team *team, const struct call *call)
{
	char *wanted = malloc(call->bytes + 1);

	MUST(wanted);
	for (int rank = 0; rank < team->ranks && call->kind == ALL_GATHER; rank++) {
		struct extent part = own_part(call, rank);

		fill(team, call, rank, wanted + (part.first - call->offset), part);
	}
	if (call->kind != ALL_GATHER)
		fill(team, call, -1, wanted, (struct extent){ 0, call->offset, call->bytes });
	for (int rank = 0; rank < team->ranks; rank++) {
		struct extent output = extent_of(call, rank, true);
		const char *got = team->members[rank].view + output.at;

		MUST(!memcmp(got, wanted + (output.first - call->offset), output.len));
		MUST(call->in_place || all_bytes_are(got + output.len, GUARD_BYTES, POISON));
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
