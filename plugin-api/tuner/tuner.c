/*
 * The tuner plugin, which serves the nccl rows of WEFT_TUNING_TABLE. NCCL finds it even when it
 * does not use the net plugin, so it never starts the network. Without a table its context is NULL.
 */
#include <stdlib.h>
#include <unistd.h>

#include "base/settings.h"
#include "plugin-api/nccl_tuner.h"
#include "plugin-api/tuner/table.h"

enum {
	LL,
	LL128,
	SIMPLE
};

struct tuner_context {
	struct weft_tuning table;
	size_t hosts;
	/* For each row: [0] that it was skipped has been logged, [1] that it was followed. */
	bool logged[][2];
};

/*
 * A bad table is an error, because a rank that went on without it would choose differently from the
 * other ranks.
 */
static ncclResult_t init_v2(size_t ranks, size_t hosts, weft_logger logger, void **ctx)
{
	struct weft_config config;
	struct weft_tuning table;
	struct tuner_context *tuner;

	*ctx = NULL;
	weft_config_read(&config, environ);
	if (!*config.tuning_table)
		return ncclSuccess;
	if (logger)
		weft_log_use(logger);
	if (weft_tuning_load(&table, config.tuning_table))
		return ncclInvalidUsage;
	weft_tuning_filter(&table, WEFT_ENGINE_NCCL, (int)hosts, (int)ranks);
	tuner = calloc(1, sizeof(*tuner) + table.count * sizeof(*tuner->logged));
	if (!tuner) {
		free(table.rows);
		weft_warn("cannot allocate a tuner");
		return ncclSystemError;
	}
	tuner->table = table;
	tuner->hosts = hosts;
	weft_info(WEFT_LOG_INIT | WEFT_LOG_TUNING,
		  "tuning by %s, which has %zu rows for %zu ranks on %zu hosts",
		  config.tuning_table, table.count, ranks, hosts);
	*ctx = tuner;
	return ncclSuccess;
}

static ncclResult_t init_v5(void **ctx, uint64_t comm_id, size_t ranks, size_t hosts,
			    weft_logger logger, struct nccl_nvl_domains *domains,
			    struct nccl_tuner_constants *constants)
{
	(void)comm_id;
	(void)domains;
	(void)constants;
	return init_v2(ranks, hosts, logger, ctx);
}

static ncclResult_t finalize(void *ctx)
{
	struct tuner_context *tuner = ctx;

	if (tuner)
		free(tuner->table.rows);
	free(tuner);
	return ncclSuccess;
}

static const struct weft_tuning_row *find_row(const struct tuner_context *tuner, int func,
					      size_t bytes)
{
	return tuner ? weft_tuning_find(&tuner->table, (enum nccl_func)func, bytes) : NULL;
}

static void log_once(struct tuner_context *tuner, const struct weft_tuning_row *row, size_t bytes,
		     bool followed)
{
	bool *logged = &tuner->logged[row - tuner->table.rows][followed ? 1 : 0];
	char text[WEFT_TUNING_ROW_BYTES];

	if (*logged)
		return;
	*logged = true;
	weft_tuning_describe(row, text);
	weft_info(WEFT_LOG_TUNING, "a call of %zu bytes %s: %s", bytes,
		  followed ? "follows the row" : "is left to NCCL, which does not offer", text);
}

/*
 * NCCL's scheduler limits a call to the channels that the communicator has, and a tuner is not told
 * their number. But NCCL launches a call that crosses CollNet on as many channels as the tuner
 * asked for, whether or not they exist.
 */
static bool nccl_limits_channels(const struct tuner_context *tuner, int algorithm)
{
	return algorithm != NCCL_COLLNET_DIRECT && algorithm != NCCL_COLLNET_CHAIN &&
	       (algorithm != NCCL_NVLS || tuner->hosts == 1);
}

/* Returns the lowest of the available costs that the row allows, or NULL. */
static float *cheapest_allowed(const struct weft_tuning_row *row, float *costs, int algorithms,
			       int protocols)
{
	float *best = NULL;

	for (int protocol = 0; row->algorithm < algorithms && protocol < protocols; protocol++) {
		float *cost = &costs[row->algorithm * protocols + protocol];

		if ((row->protocol < 0 || row->protocol == protocol) && *cost >= 0 &&
		    (!best || *cost < *best))
			best = cost;
	}
	return best;
}

static ncclResult_t advise_v3(void *ctx, int func, size_t bytes, int calls, float *costs,
			      int algorithms, int protocols, int *channels)
{
	const struct weft_tuning_row *row = find_row(ctx, func, bytes);
	float *cell = row ? cheapest_allowed(row, costs, algorithms, protocols) : NULL;

	(void)calls;
	if (row)
		log_once(ctx, row, bytes, cell != NULL);
	if (cell)
		*cell = 0;
	if (cell && row->channels && nccl_limits_channels(ctx, row->algorithm))
		*channels = row->channels;
	return ncclSuccess;
}

static ncclResult_t advise_v4(void *ctx, int func, size_t bytes, int calls, float *costs,
			      int algorithms, int protocols, int registered, int *channels)
{
	(void)registered;
	return advise_v3(ctx, func, bytes, calls, costs, algorithms, protocols, channels);
}

/*
 * Version 2 passes no costs, so nothing says whether LL128 is safe on these links or which protocol
 * is best. A row is therefore followed only if it names LL or Simple.
 */
static bool is_known_to_run(const struct tuner_context *tuner, const struct weft_tuning_row *row,
			    bool collnet, bool nvls)
{
	bool all_reduce = row->collective == NCCL_ALL_REDUCE;
	bool offloads = all_reduce && row->protocol == SIMPLE;

	if (row->protocol != LL && row->protocol != SIMPLE)
		return false;
	switch (row->algorithm) {
	case NCCL_RING:
		return true;
	case NCCL_TREE:
		return all_reduce;
	case NCCL_COLLNET_CHAIN:
		return offloads && collnet;
	case NCCL_COLLNET_DIRECT: /* It needs an NVSwitch, and NVLS is the only sign of one. */
		return offloads && collnet && nvls;
	case NCCL_NVLS:
		return offloads && nvls && (collnet || tuner->hosts == 1);
	case NCCL_NVLS_TREE:
		return offloads && nvls && tuner->hosts > 1;
	default:
		return false;
	}
}

/* An NCCL with version 2 does not check a tuner's answer, so it is given no channel count. */
static ncclResult_t advise_v2(void *ctx, int func, size_t bytes, int has_collnet, int has_nvls,
			      int calls, int *algorithm, int *protocol, int *channels)
{
	const struct weft_tuning_row *row = find_row(ctx, func, bytes);
	bool runs = row && is_known_to_run(ctx, row, has_collnet, has_nvls);

	(void)calls;
	(void)channels;
	if (row)
		log_once(ctx, row, bytes, runs);
	if (runs) {
		*algorithm = row->algorithm;
		*protocol = row->protocol;
	}
	return ncclSuccess;
}

#define TABLE(version, init_v, advise_v)                                                           \
	WEFT_EXPORT const struct nccl_tuner_##version ncclTunerPlugin_##version = {                \
		.name = "Weft", .init = init_v, .advise = advise_v, .finalize = finalize           \
	}

TABLE(v2, init_v2, advise_v2);
TABLE(v3, init_v2, advise_v3);
TABLE(v4, init_v2, advise_v4);
TABLE(v5, init_v5, advise_v4);
TABLE(v6, init_v5, advise_v4);
