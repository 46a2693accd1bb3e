/* Selecting a call's algorithm from the schedules, the table, the tuner and the cost model. */
#include <stdlib.h>

#include "base/hash.h"
#include "collectives/collnet/collnet.h"
#include "collectives/plans/blocks.h"
#include "collectives/tuning/selector.h"

static void digest_files(const struct weft_selector *selector, uint64_t *digest)
{
	for (size_t i = 0; i < selector->table.count; i++) {
		char text[WEFT_TUNING_ROW_BYTES];

		weft_tuning_describe(&selector->table.rows[i], text);
		*digest = weft_hash(*digest, text, strlen(text));
	}
	for (int i = 0; i < selector->schedule_count; i++)
		*digest = weft_hash(*digest, &selector->schedules[i].digest, sizeof(uint64_t));
}

int weft_selector_open(struct weft_comm *comm, uint64_t *digest)
{
	const struct weft_config *config = &comm->options.config;
	struct weft_selector *selector = calloc(1, sizeof(*selector));
	int err;

	if (!selector)
		return weft_fail(ENOMEM, "cannot allocate a communicator");
	comm->selector = selector;
	selector->cached_query.collective = WEFT_SEND; /* which no query has */
	err = weft_tuning_load(&selector->table, config->tuning_table);
	if (!err && *config->msccl_folder && comm->graph.ranks > 1)
		err = weft_msccl_dir_load(selector, config->msccl_folder, comm->graph.ranks,
					  comm->rank);
	if (err)
		return err;
	weft_tuning_filter(&selector->table, comm->gpu ? WEFT_ENGINE_GPU : WEFT_ENGINE_CPU,
			   comm->graph.hosts, comm->graph.ranks);
	digest_files(selector, digest);
	comm->graph.single_tree = weft_wants_single_tree(config);
	*digest = weft_hash(*digest, &comm->graph.single_tree, sizeof(bool));
	return weft_tuner_open(comm, &selector->tuner, digest);
}

void weft_selector_close(struct weft_selector *selector)
{
	if (!selector)
		return;
	for (int i = 0; i < selector->schedule_count; i++)
		weft_schedule_free(&selector->schedules[i]);
	weft_tuner_close(selector->tuner);
	free(selector->schedules);
	free(selector->table.rows);
	free(selector);
}

/* Whether the call is in place as NCCL defines that: the smaller buffer is this rank's share. */
static bool is_in_place(const struct weft_call *call, size_t share_bytes)
{
	uintptr_t input = (uintptr_t)call->input, output = (uintptr_t)call->output;
	size_t own_offset = (size_t)call->comm->rank * share_bytes;

	if (call->signature.collective == WEFT_REDUCE_SCATTER)
		return input + own_offset == output;
	if (call->signature.collective == WEFT_ALL_GATHER)
		return input == output + own_offset;
	return input == output;
}

/*
 * The index of the first schedule that fits the call, or -1. A schedule does not say where a
 * reduction begins and ends, so it can neither scale nor divide.
 */
WEFT_NOINLINE static int find_schedule(const struct weft_call *call,
				       const struct weft_algo_query *query)
{
	const struct weft_selector *selector = call->comm->selector;
	bool scales = call->signature.op >= WEFT_OPS;

	if (query->allowed || query->requested || query->biased)
		return -1;
	if (weft_collective_reduces(query->collective) && (query->deterministic || scales))
		return -1;
	for (int i = 0; i < selector->schedule_count; i++)
		if (weft_schedule_matches(
			    &selector->schedules[i], query->collective, call->signature.count,
			    weft_type_size(call->signature.type), is_in_place(call, query->bytes)))
			return i;
	return -1;
}

/* Let a row of the table, or else the tuner, override the cost model's choice. */
static void apply_tuning(const struct weft_comm *comm, const struct weft_algo_query *query,
			 const double *times, struct weft_algo_choice *choice)
{
	const struct weft_selector *selector = comm->selector;
	enum nccl_func func = weft_func_of(query->collective);
	size_t shares = weft_count_is_per_rank(query->collective) ? (size_t)comm->graph.ranks : 1;
	size_t total_bytes = query->bytes * shares;
	const struct weft_tuning_row *row = weft_tuning_find(&selector->table, func, total_bytes);

	if (row && times[row->algorithm] >= 0)
		*choice = (struct weft_algo_choice){ .algorithm = row->algorithm,
						     .protocol = row->protocol,
						     .max_blocks = row->channels };
	else if (selector->tuner)
		weft_tuner_adjust(selector->tuner, func, total_bytes, times, choice);
}

WEFT_NOINLINE static void answer_query(struct weft_comm *comm, const struct weft_algo_query *query)
{
	struct weft_algo_choice choice = { .protocol = -1 };
	double times[WEFT_ALGORITHMS];

	choice.algorithm = weft_plan_choose(&comm->graph, query, times);
	if (weft_collective_is_tunable(query->collective))
		apply_tuning(comm, query, times, &choice);
	choice.microseconds = times[choice.algorithm];
	if (comm->gpu)
		choice.quickest_protocol = weft_gpu_estimate(&comm->graph, query->collective,
							     choice.algorithm, query->bytes)
						   .protocol;
	comm->selector->cached_query = *query;
	comm->selector->cached_choice = choice;
}

/* A tuner may learn as it goes, so it is asked every time. A query's other fields never change. */
static bool is_cached(const struct weft_selector *selector, const struct weft_algo_query *query)
{
	const struct weft_algo_query *cached = &selector->cached_query;

	return query->collective == cached->collective && query->bytes == cached->bytes &&
	       query->biased == cached->biased && query->zcopy_capable == cached->zcopy_capable &&
	       query->collnet_capable == cached->collnet_capable &&
	       query->requested == cached->requested && !selector->tuner;
}

static unsigned allowed_protocols(const struct weft_call *call)
{
	unsigned by_setting = weft_collective_set(&call->comm->options.config.protocols,
						  call->signature.collective);

	return weft_narrow(weft_narrow(WEFT_BIT(WEFT_PROTOCOLS) - 1, by_setting),
			   call->limits.protocols);
}

/* The lower of two limits, where 0 is no limit. */
static int lower_limit(int a, int b)
{
	return a && b ? WEFT_MIN(a, b) : WEFT_MAX(a, b);
}

/*
 * A send or a receive comes here only to be timed. On host memory it takes one rank's share of a
 * scatter's time, and on a GPU half that of a send beside a receive.
 */
struct weft_algo_choice weft_select_algorithm(struct weft_call *call, bool zcopy_capable)
{
	struct weft_comm *comm = call->comm;
	struct weft_selector *selector = comm->selector;
	struct weft_signature *signature = &call->signature;
	bool is_p2p = weft_call_is_p2p(call);
	const struct weft_algo_query query = {
		.collective = is_p2p ? WEFT_SCATTER : signature->collective,
		.bytes = weft_call_count_bytes(call),
		.allowed = weft_allowed_algorithms(&comm->options.config, signature->collective),
		.requested = is_p2p ? WEFT_BIT(WEFT_DIRECT) : call->limits.algorithms,
		.deterministic = comm->options.config.deterministic,
		.biased = call->bias != NULL,
		.collnet_capable = weft_collnet_supports(comm->collnet, call),
		.zcopy_capable = zcopy_capable,
	};
	int schedule = selector->schedule_count ? find_schedule(call, &query) : -1;
	struct weft_algo_choice choice;

	if (!is_cached(selector, &query))
		answer_query(comm, &query);
	choice = selector->cached_choice;
	choice.allowed_protocols = allowed_protocols(call);
	if (schedule >= 0) {
		choice.algorithm = WEFT_MSCCL;
		choice.max_blocks = 0;
		signature->schedule = schedule;
	}
	choice.max_blocks = lower_limit(choice.max_blocks, call->limits.max_blocks);
	signature->algorithm = choice.algorithm;
	signature->max_blocks = (uint8_t)(comm->gpu ? choice.max_blocks : 0);
	if (is_p2p && comm->gpu)
		choice.microseconds =
			weft_gpu_estimate(&comm->graph, WEFT_SEND, WEFT_DIRECT, query.bytes)
				.microseconds /
			2;
	else if (is_p2p)
		choice.microseconds /= WEFT_MAX(comm->graph.ranks - 1, 1);
	return choice;
}

struct weft_algo_choice weft_foresee_algorithm(struct weft_call *call)
{
	struct weft_selector *selector = call->comm->selector;
	struct weft_tuner *tuner = selector->tuner;
	struct weft_algo_choice choice;

	selector->tuner = NULL;
	choice = weft_select_algorithm(call, false);
	selector->tuner = tuner;
	return choice;
}

struct weft_plan *weft_make_call_plan(const struct weft_call *call, int max_workers)
{
	const struct weft_comm *comm = call->comm;
	const struct weft_signature *signature = &call->signature;
	bool is_p2p = weft_call_is_p2p(call);
	enum weft_algorithm algorithm = is_p2p ? WEFT_DIRECT : signature->algorithm;
	struct weft_graph graph = comm->graph;

	weft_info(WEFT_LOG_NET, "rank %d plans %s by %s", comm->rank,
		  weft_collective_names[signature->collective], weft_algorithm_names[algorithm]);
	if (algorithm == WEFT_MSCCL)
		return weft_plan_fold(
			comm->selector->schedules[signature->schedule].plans[comm->rank],
			signature->schedule, max_workers);
	graph.gpu.blocks = max_workers;
	return weft_plan_make(signature->collective, algorithm, &graph, comm->rank,
			      is_p2p ? call->peer : signature->root);
}
