#include <stdlib.h>

#include "collectives/tuning/tuning.h"

int weft_tuning_open(struct weft_comm *comm, uint64_t *digest)
{
	struct weft_advisers *advisers = comm->advisers = calloc(1, sizeof(*advisers));
	const struct weft_config *config = &comm->config;
	int err = advisers ? weft_tuning_load(&advisers->table, config->tuning_table)
			   : weft_fail(ENOMEM, "cannot allocate a communicator");

	if (!err && *config->msccl_folder && comm->graph.ranks > 1)
		err = weft_schedules_load(advisers, config->msccl_folder, comm->graph.ranks,
					  comm->rank);
	if (err)
		return err;
	weft_tuning_narrow(&advisers->table, comm->gpu ? WEFT_ENGINE_GPU : WEFT_ENGINE_CPU,
			   comm->graph.hosts, comm->graph.ranks);
	for (size_t i = 0; i < advisers->table.count; i++) {
		char text[WEFT_TUNING_ROW_BYTES];

		weft_tuning_describe(&advisers->table.rows[i], text);
		*digest = weft_hash(*digest, text, strlen(text));
	}
	for (int i = 0; i < advisers->schedule_count; i++)
		*digest = weft_hash(*digest, &advisers->schedules[i].digest, sizeof(uint64_t));
	return weft_tuner_open(comm, &advisers->tuner, digest);
}

void weft_tuning_close(struct weft_comm *comm)
{
	struct weft_advisers *advisers = comm->advisers;

	if (!advisers)
		return;
	for (int i = 0; i < advisers->schedule_count; i++)
		weft_schedule_free(&advisers->schedules[i]);
	weft_tuner_close(advisers->tuner);
	free(advisers->schedules);
	free(advisers->table.rows);
	free(advisers);
}

static bool is_in_place(const struct weft_call *call, size_t bytes)
{
	size_t own = (size_t)call->comm->rank * bytes;

	return (uintptr_t)call->input +
		       (call->signature.collective == WEFT_REDUCE_SCATTER ? own : 0) ==
	       (uintptr_t)call->output + (call->signature.collective == WEFT_ALL_GATHER ? own : 0);
}

/* A schedule does not say where a reduction begins and ends, so it can neither scale nor divide. */
WEFT_NOINLINE static int find_schedule(const struct weft_call *call,
				       const struct weft_algo_query *query)
{
	const struct weft_advisers *advisers = call->comm->advisers;
	bool reduces = weft_collective_reduces(query->collective);

	if (query->allowed || query->biased ||
	    (reduces && (query->deterministic || call->signature.op >= WEFT_OPS)))
		return -1;
	for (int i = 0; i < advisers->schedule_count; i++)
		if (weft_schedule_matches(
			    &advisers->schedules[i], query->collective, call->signature.count,
			    weft_type_size(call->signature.type), is_in_place(call, query->bytes)))
			return i;
	return -1;
}

WEFT_NOINLINE static void advise(struct weft_comm *comm, const struct weft_algo_query *query)
{
	size_t bytes = query->bytes *
		       (weft_count_is_per_rank(query->collective) ? (size_t)comm->graph.ranks : 1);
	struct weft_advice *advice = &comm->last_advice;
	const struct weft_tuning_row *row;
	double times[WEFT_ALGORITHMS];

	*advice = (struct weft_advice){ weft_plan_choose(&comm->graph, query, times),
					.protocol = -1 };
	if (weft_collective_is_tunable(query->collective)) {
		row = weft_tuning_find(&comm->advisers->table, weft_func_of(query->collective),
				       bytes);
		if (row && times[row->algorithm] >= 0)
			*advice = (struct weft_advice){ row->algorithm, row->protocol,
							row->channels, 0 };
		else if (comm->advisers->tuner)
			weft_tuner_advise(comm->advisers->tuner, weft_func_of(query->collective),
					  bytes, times, advice);
	}
	advice->microseconds = times[advice->algorithm];
	comm->last_query = *query;
}

double weft_call_plan(struct weft_call *call)
{
	struct weft_comm *comm = call->comm;
	struct weft_signature *own = &call->signature;
	bool p2p = weft_call_is_p2p(call);
	struct weft_algo_query query = {
		p2p ? WEFT_SCATTER : own->collective,
		own->count * weft_type_size(own->type),
		(unsigned)comm->config.algorithms,
		comm->config.deterministic,
		call->bias,
		comm->switch_can >> own->collective & 1 &&
			(!weft_collective_reduces(own->collective) ||
			 comm->switch_reduces >> (own->type * WEFT_OPS + call->reduction.op) & 1),
		comm->all_lend
	};
	int schedule = comm->advisers->schedule_count ? find_schedule(call, &query) : -1;

	/* A tuner may learn as it goes, and so is asked every time. */
	if (query.collective != comm->last_query.collective ||
	    query.bytes != comm->last_query.bytes || query.biased != comm->last_query.biased ||
	    query.zcopy_capable != comm->last_query.zcopy_capable ||
	    query.collnet_capable != comm->last_query.collnet_capable || comm->advisers->tuner)
		advise(comm, &query);
	own->algorithm = schedule < 0 ? comm->last_advice.algorithm : WEFT_MSCCL;
	own->channels = (uint8_t)(schedule < 0 && comm->gpu ? comm->last_advice.channels : 0);
	own->root = schedule < 0 ? own->root : schedule;
	return comm->last_advice.microseconds / (p2p ? WEFT_MAX(comm->graph.ranks - 1, 1) : 1);
}
