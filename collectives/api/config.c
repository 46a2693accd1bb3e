#include "collectives/api/config.h"

#include "base/text.h"
#include "collectives/api/recorded.h"

static_assert(NCCL_CONFIG_UNDEF_INT < 0, "a request takes a negative value for the default");

#define ALL_CTA_POLICIES (NCCL_CTA_POLICY_EFFICIENCY | NCCL_CTA_POLICY_ZERO)
#define ALL_NVLS_MODES (ncclNvlsHostModeDisableTransport | ncclNvlsHostModeDisableSymmetricMultimem)
#define GRAPHS_MIXED 2 /* the graphUsageMode that allows any mix of graphs and calls */
#define FIELD(name) #name, offsetof(ncclConfig_t, name)

/* The numbers of an ncclConfig_t, with the ranges that NCCL accepts. */
static const struct config_field {
	const char *name;
	size_t offset;
	int min, max;
	bool has_effect;
} fields[] = {
	{ FIELD(blocking), 0, 1, true },
	{ FIELD(cgaClusterSize), 0, INT_MAX, false },
	{ FIELD(minCTAs), 1, INT_MAX, true },
	{ FIELD(maxCTAs), 1, INT_MAX, true },
	{ FIELD(splitShare), 0, 1, false },
	{ FIELD(trafficClass), INT_MIN, INT_MAX, true },
	{ FIELD(collnetEnable), 0, 1, true },
	{ FIELD(CTAPolicy), 0, ALL_CTA_POLICIES, false },
	{ FIELD(shrinkShare), 0, 1, false },
	{ FIELD(nvlsCTAs), 1, INT_MAX, false },
	{ FIELD(nChannelsPerNetPeer), 1, 64, false },
	{ FIELD(nvlinkCentricSched), 0, 1, false },
	{ FIELD(graphUsageMode), 0, GRAPHS_MIXED, true },
	{ FIELD(numRmaCtx), 0, INT_MAX, true },
	{ FIELD(maxP2pPeers), 1, INT_MAX, false },
	/* NCCL too disregards a 0 while graphs are mixed. Otherwise it only permits less order. */
	{ FIELD(graphStreamOrdering), 0, 1, false },
	{ FIELD(launchOrderImplicit), 0, 1, true },
	{ FIELD(numRmaSig), 0, INT_MAX, true },
	{ FIELD(rmaEagerInit), 0, 1, true },
	{ FIELD(hostCftMode), ncclHostCftEnable, ncclHostCftFallback, false },
	{ FIELD(nvlsHostMode), 0, ALL_NVLS_MODES, false },
};

/* How much of an ncclConfig_t that version of NCCL defines. Its size may also count padding. */
static size_t config_bytes_in(unsigned version)
{
	static const struct {
		unsigned version;
		size_t first_new_field;
	} releases[] = {
		{ NCCL_VERSION(2, 14, 0), offsetof(ncclConfig_t, blocking) },
		{ NCCL_VERSION(2, 17, 0), offsetof(ncclConfig_t, cgaClusterSize) },
		{ NCCL_VERSION(2, 25, 0), offsetof(ncclConfig_t, trafficClass) },
		{ NCCL_VERSION(2, 27, 0), offsetof(ncclConfig_t, commName) },
		{ NCCL_VERSION(2, 28, 0), offsetof(ncclConfig_t, nChannelsPerNetPeer) },
		{ NCCL_VERSION(2, 29, 0), offsetof(ncclConfig_t, graphUsageMode) },
		{ NCCL_VERSION(2, 30, 0), offsetof(ncclConfig_t, maxP2pPeers) },
		{ NCCL_VERSION(2, 30, 5), offsetof(ncclConfig_t, graphStreamOrdering) },
		{ NCCL_VERSION(2, 31, 0), offsetof(ncclConfig_t, launchOrderImplicit) },
		{ NCCL_VERSION(2, 32, 0), offsetof(ncclConfig_t, nvlsHostMode) },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(releases); i++)
		if (version < releases[i].version)
			return releases[i].first_new_field;
	return sizeof(ncclConfig_t);
}

static int value_of(const ncclConfig_t *config, const struct config_field *field)
{
	int value;

	memcpy(&value, (const char *)config + field->offset, sizeof(value));
	return value;
}

static int check_fields(const ncclConfig_t *config)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(fields); i++) {
		const struct config_field *field = &fields[i];
		int value = value_of(config, field);

		if (value != NCCL_CONFIG_UNDEF_INT && (value < field->min || value > field->max))
			return weft_refuse(EINVAL,
					   "ncclConfig_t: %s is %d, and must be from %d to %d",
					   field->name, value, field->min, field->max);
	}
	if (config->maxCTAs != NCCL_CONFIG_UNDEF_INT && config->minCTAs > config->maxCTAs)
		return weft_refuse(EINVAL,
				   "ncclConfig_t: minCTAs is %d, and must not exceed maxCTAs, %d",
				   config->minCTAs, config->maxCTAs);
	return 0;
}

static void log_unused_fields(const ncclConfig_t *config)
{
	char names[WEFT_LINE_BYTES] = "";

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(fields); i++)
		if (!fields[i].has_effect && value_of(config, &fields[i]) != NCCL_CONFIG_UNDEF_INT)
			weft_text_append(names, sizeof(names), " %s", fields[i].name);
	if (config->netName)
		weft_text_append(names, sizeof(names), " netName");
	if (config->commName)
		weft_text_append(names, sizeof(names), " commName");
	if (*names)
		weft_info(WEFT_LOG_INIT, "these fields of ncclConfig_t have no effect in Weft:%s",
			  names);
}

int weft_comm_config_parse(const ncclConfig_t *given, struct weft_comm_request *request)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	int err;

	if (given->magic != NCCL_API_MAGIC)
		return weft_refuse(EINVAL, "ncclConfig_t must start as NCCL_CONFIG_INITIALIZER");
	memcpy(&config, given, WEFT_MIN(config_bytes_in(given->version), given->size));
	if (config.nvlsHostMode == ncclNvlsHostModeDisable)
		config.nvlsHostMode = ALL_NVLS_MODES;
	err = check_fields(&config);
	if (err)
		return err;
	log_unused_fields(&config);
	*request = (struct weft_comm_request){
		.blocking = config.blocking,
		.min_blocks = config.minCTAs,
		.max_blocks = config.maxCTAs,
		.traffic_class = config.trafficClass,
		.mixes_graphs =
			config.graphUsageMode < 0 ? -1 : config.graphUsageMode == GRAPHS_MIXED,
		.orders_launches = config.launchOrderImplicit,
		.rma_contexts = config.numRmaCtx,
		.rma_signals = config.numRmaSig,
		.rma_eager = config.rmaEagerInit,
		.wants_collnet = config.collnetEnable == 1,
	};
	return 0;
}

int weft_coll_config_apply(const ncclCollConfig_t *given, struct weft_call *call)
{
	const char *name = weft_collective_names[call->signature.collective], *why = NULL;
	ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;

	if (given->size < offsetof(ncclCollConfig_t, ext) || given->magic != NCCL_API_MAGIC)
		return weft_refuse(EINVAL,
				   "ncclCollConfig_t must start as NCCL_COLLCONFIG_INITIALIZER");
	memcpy(&config, given, WEFT_MIN(given->size, sizeof(config)));
	if (weft_record_is_on())
		weft_api_record_coll_config(&config);
	if ((unsigned)config.forceAlgSelection > 1)
		return weft_refuse(EINVAL,
				   "nccl%sConfig: forceAlgSelection is %d, and must be 0 or 1",
				   name, config.forceAlgSelection);
	if (config.CTAPolicy != NCCL_CONFIG_UNDEF_INT && (config.CTAPolicy & ~ALL_CTA_POLICIES))
		return weft_refuse(EINVAL,
				   "nccl%sConfig: CTAPolicy is %d, and must be from 0 to %d", name,
				   config.CTAPolicy, ALL_CTA_POLICIES);
	if (config.algSelection && *config.algSelection)
		why = weft_alg_selection_apply(config.algSelection, call);
	if (why && config.forceAlgSelection)
		return weft_refuse(EINVAL,
				   "nccl%sConfig: algSelection \"%.100s\" %s. Use names such as "
				   "ring, tree or ring_simple, or set forceAlgSelection to 0",
				   name, config.algSelection, why);
	if (config.maxCTAs > 0)
		call->limits.max_blocks = (uint8_t)WEFT_MIN(config.maxCTAs, UINT8_MAX);
	call->launch_event = config.launchCompletionEvent;
	return 0;
}
