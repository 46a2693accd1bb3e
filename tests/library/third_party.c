/*
 * The stand-in plugin of third_party.h. VERSION is its net's and CollNet's, TUNER its tuner's, and
 * RMA its RMA table's.
 */
#include "tests/library/third_party.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "plugin-api/nccl_collnet.h"
#include "plugin-api/nccl_rma.h"
#include "plugin-api/nccl_tuner.h"
#include "reduce/reduce.h"

/* Each pair of macros expands its arguments before it joins or quotes them. */
#define JOINED(stem, version) stem##version
#define NAMED(stem, version) JOINED(stem, version)
#define QUOTED(name) #name
#define TEXT_OF(name) QUOTED(name)
#define NET NAMED(ncclNetPlugin_v, VERSION)
#define COLLNET NAMED(ncclCollNetPlugin_v, VERSION)

union collnet {
	struct nccl_collnet_v6 v6;
	struct nccl_collnet_v9 v9;
	struct nccl_collnet_v12 largest;
};

WEFT_EXPORT struct third_party third_party = { .algorithm = -1 };
WEFT_EXPORT void *exported_net[32] __asm__(TEXT_OF(NET));
WEFT_EXPORT union collnet exported_collnet __asm__(TEXT_OF(COLLNET));
static union collnet weft_collnet;
/* The address of this counter serves as the request of every flush. */
static _Thread_local int flush_tests;

static ncclResult_t get_properties(int device, struct nccl_props_v9 *props)
{
	ncclResult_t result = weft_collnet.v9.get_properties(device, props);

	if (third_party.takes_gpu_memory)
		props->ptr_support |= NCCL_PTR_CUDA;
	if (VERSION >= 9)
		props->force_flush = 1;
	return result;
}

static ncclResult_t collnet_connect(void **handles, int ranks, int rank, void *listening,
				    void **comm)
{
	third_party.collnet_connects++;
	if (third_party.cannot_connect)
		return ncclSystemError;
	return weft_collnet.v6.connect(handles, ranks, rank, listening, comm);
}

static ncclResult_t reduce_support(int type, int op, int *supported)
{
	*supported = 0;
	return op == WEFT_PROD ? ncclSuccess : weft_collnet.v6.reduce_support(type, op, supported);
}

static ncclResult_t reg_mr(void *comm, void *data, size_t len, int type, void **mhandle)
{
	if (third_party.gpu_is_simulated)
		type = NCCL_PTR_HOST;
	return weft_collnet.v9.reg_mr(comm, data, len, type, mhandle);
}

static ncclResult_t iallreduce(void *comm, void *send, void *recv, size_t count, int type, int op,
			       void *send_mhandle, void *recv_mhandle, void **request)
{
	ncclResult_t result = weft_collnet.v9.iallreduce(comm, send, recv, count, type, op,
							 send_mhandle, recv_mhandle, request);

	if (*request)
		third_party.reduced_bytes += count * weft_type_size(type);
	third_party.last_input = send;
	return result;
}

static ncclResult_t iflush(void *comm, void *data, int len, void *mhandle, void **request)
{
	if (comm && data && len && mhandle)
		third_party.flushes_posted++;
	*request = &flush_tests;
	return ncclSuccess;
}

static ncclResult_t test(void *request, int *done, int *size)
{
	if (request != &flush_tests)
		return weft_collnet.v9.test(request, done, size);
	flush_tests++;
	*done = flush_tests % 2 == 0;
	if (*done)
		third_party.flushes_done++;
	return ncclSuccess;
}

/* Copy a table of Weft's plugin, whose size depends on its version. */
static void copy_table(void *to, size_t size, const char *name)
{
	void *table = dlsym(dlopen("libnccl-net-weft.so", RTLD_NOW), name);
	const ElfW(Sym) * symbol;
	Dl_info unused;

	if (dladdr1(table, &unused, (void **)&symbol, RTLD_DL_SYMENT))
		memcpy(to, table, WEFT_MIN(symbol->st_size, size));
}

__attribute__((constructor)) static void wrap_tables(void)
{
	copy_table((void *)exported_net, sizeof(exported_net), TEXT_OF(NET));
	copy_table(&weft_collnet, sizeof(weft_collnet), TEXT_OF(COLLNET));
	exported_collnet = weft_collnet;
	exported_collnet.v6.connect = collnet_connect;
	exported_collnet.v6.reduce_support = reduce_support;
	if (VERSION < 9)
		return;
	exported_collnet.v9.get_properties = get_properties;
	exported_collnet.v9.reg_mr = reg_mr;
	exported_collnet.v9.iallreduce = iallreduce;
	exported_collnet.v9.iflush = iflush;
	exported_collnet.v9.test = test;
}

#if RMA >= 13
#define RMA_TABLE NAMED(ncclRmaPlugin_v, RMA)
WEFT_EXPORT struct NAMED(nccl_rma_v, RMA) exported_rma __asm__(TEXT_OF(RMA_TABLE));
static struct NAMED(nccl_rma_v, RMA) weft_rma;

static void await_all_registrations(void)
{
	int round = third_party.rma_registrations++ / third_party.rma_ranks;

	while (third_party.rma_registrations < (round + 1) * third_party.rma_ranks)
		usleep(1000);
}

#if RMA == 13
static ncclResult_t rma_reg_mr(void *group, void *data, size_t len, int type, uint64_t flags,
			       void **mhandle, void **gin_handle)
{
	await_all_registrations();
	return weft_rma.reg_mr(group, data, len, type, flags, mhandle, gin_handle);
}
#else
static ncclResult_t rma_reg_mr(void *group, void *data, size_t len, int type, uint64_t flags,
			       void **mhandle)
{
	await_all_registrations();
	return weft_rma.reg_mr(group, data, len, type, flags, mhandle);
}
#endif

__attribute__((constructor)) static void wrap_rma_table(void)
{
	copy_table(&weft_rma, sizeof(weft_rma), TEXT_OF(RMA_TABLE));
	exported_rma = weft_rma;
	exported_rma.name = "Other";
	exported_rma.reg_mr = rma_reg_mr;
}
#endif

// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter): the signatures are NCCL's
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-function"

static ncclResult_t init_v2(size_t ranks, size_t hosts, weft_logger logger, void **ctx)
{
	*ctx = &third_party;
	third_party.open_tuners++;
	return ranks >= hosts && hosts && logger ? ncclSuccess : ncclInvalidArgument;
}

static ncclResult_t init_v5(void **ctx, uint64_t id, size_t ranks, size_t hosts, weft_logger logger,
			    struct nccl_nvl_domains *domains,
			    struct nccl_tuner_constants *constants)
{
	/* A tuner may read and write all that it is given, so ASan must find it valid. */
	constants->values[200] = domains->count;
	return init_v2(ranks, hosts, logger, ctx);
}

static ncclResult_t get_coll_info_v2(void *ctx, int func, size_t bytes, int has_collnet,
				     int has_nvls, int calls, int *algorithm, int *protocol,
				     int *channels)
{
	((struct third_party *)ctx)->tuner_queries++;
	third_party.last_query_bytes = bytes;
	*algorithm = third_party.algorithm;
	*protocol = third_party.protocol;
	*channels = third_party.channels;
	return ncclSuccess;
}

static ncclResult_t get_coll_info_v3(void *ctx, int func, size_t bytes, int calls, float *costs,
				     int algorithms, int protocols, int *channels)
{
	int algorithm, protocol;

	get_coll_info_v2(ctx, func, bytes, 0, 0, calls, &algorithm, &protocol, channels);
	if (algorithm >= 0 && costs[algorithm * protocols + protocol] >= 0)
		costs[algorithm * protocols + protocol] = 0;
	return ncclSuccess;
}

static ncclResult_t get_coll_info_v4(void *ctx, int func, size_t bytes, int calls, float *costs,
				     int algorithms, int protocols, int registered, int *channels)
{
	return get_coll_info_v3(ctx, func, bytes, calls, costs, algorithms, protocols, channels);
}

static ncclResult_t finalize(void *ctx)
{
	((struct third_party *)ctx)->open_tuners--;
	return ncclSuccess;
}
// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)

#if TUNER == 2
WEFT_EXPORT const struct nccl_tuner_v2 ncclTunerPlugin_v2 = { "Other", init_v2, get_coll_info_v2,
							      finalize };
#elif TUNER == 3
WEFT_EXPORT const struct nccl_tuner_v3 ncclTunerPlugin_v3 = { "Other", init_v2, get_coll_info_v3,
							      finalize };
#elif TUNER == 4
WEFT_EXPORT const struct nccl_tuner_v4 ncclTunerPlugin_v4 = { "Other", init_v2, get_coll_info_v4,
							      finalize };
#elif TUNER == 5
WEFT_EXPORT const struct nccl_tuner_v5 ncclTunerPlugin_v5 = { "Other", init_v5, get_coll_info_v4,
							      finalize };
#elif TUNER == 6
WEFT_EXPORT const struct nccl_tuner_v6 ncclTunerPlugin_v6 = { "Other", init_v5, get_coll_info_v4,
							      finalize, NULL };
#endif
