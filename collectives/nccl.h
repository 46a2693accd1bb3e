/*
 * Weft's collective library: the API of NCCL 2.32, with which it is binary-compatible, and a few
 * calls of RCCL's and of its own. docs/api.md says what each call does in Weft.
 */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WEFT_NCCL 1
#define NCCL_MAJOR 2
#define NCCL_MINOR 32
#define NCCL_PATCH 7
#define NCCL_SUFFIX ""
#define NCCL_VERSION(x, y, z) ((x) * ((x) <= 2 && (y) <= 8 ? 1000 : 10000) + (y) * 100 + (z))
#define NCCL_VERSION_CODE 23207
#define RCCL_ALLTOALLV 1
#define RCCL_ALLREDUCE_WITH_BIAS 1

#ifdef __cplusplus
extern "C" {
#endif

/* These repeat the CUDA runtime's typedefs, so CUDA's header is neither needed nor in conflict. */
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;

typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow_vidmem *ncclWindow_t;
typedef struct ncclParamHandle *ncclParamHandle_t;
#define NCCL_COMM_NULL NULL

#define NCCL_UNIQUE_ID_BYTES 128
typedef struct {
	char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
	ncclSuccess,
	ncclUnhandledCudaError,
	ncclSystemError,
	ncclInternalError,
	ncclInvalidArgument,
	ncclInvalidUsage,
	ncclRemoteError,
	ncclInProgress,
	ncclTimeout,
	ncclNumResults
} ncclResult_t;

typedef enum {
	ncclInt8 = 0,
	ncclChar = 0,
	ncclUint8 = 1,
	ncclInt32 = 2,
	ncclInt = 2,
	ncclUint32 = 3,
	ncclInt64 = 4,
	ncclUint64 = 5,
	ncclFloat16 = 6,
	ncclHalf = 6,
	ncclFloat32 = 7,
	ncclFloat = 7,
	ncclFloat64 = 8,
	ncclDouble = 8,
	ncclBfloat16 = 9,
	ncclFloat8e4m3 = 10,
	ncclFloat8e5m2 = 11,
	ncclNumTypes = 12
} ncclDataType_t;

typedef enum {
	ncclSum,
	ncclProd,
	ncclMax,
	ncclMin,
	ncclAvg,
	ncclNumOps,
	ncclMaxRedOp = 0x7fffffff
} ncclRedOp_t;

typedef enum {
	ncclScalarDevice,
	ncclScalarHostImmediate
} ncclScalarResidence_t;

#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_GIN_ONLY 4
#define NCCL_WIN_CFT_COUNTED 8
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2
#define NCCL_SUSPEND_MEM 1

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)

typedef enum {
	ncclHostCftDefault = NCCL_CONFIG_UNDEF_INT,
	ncclHostCftEnable = 1,
	ncclHostCftDisable,
	ncclHostCftFallback
} ncclHostCftMode_t;

typedef enum {
	ncclNvlsHostModeDefault = NCCL_CONFIG_UNDEF_INT,
	ncclNvlsHostModeEnable = 0,
	ncclNvlsHostModeDisableTransport = 1,
	ncclNvlsHostModeDisableSymmetricMultimem = 2,
	ncclNvlsHostModeDisable = INT_MAX
} ncclNvlsHostMode_t;

/* Start from NCCL_CONFIG_INITIALIZER, and set what is wanted. */
typedef struct {
	size_t size;
	unsigned magic, version;
	int blocking, cgaClusterSize, minCTAs, maxCTAs;
	const char *netName;
	int splitShare, trafficClass;
	const char *commName;
	int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer,
		nvlinkCentricSched;
	int graphUsageMode, numRmaCtx, maxP2pPeers, graphStreamOrdering, launchOrderImplicit;
	int numRmaSig, rmaEagerInit, hostCftMode, nvlsHostMode;
} ncclConfig_t;

/* clang-format off */
#define NCCL_CONFIG_INITIALIZER                                                                    \
	{ sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE,                                 \
	  INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, NULL,                        \
	  INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN,                                    \
	  INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN }
/* clang-format on */

/* A list of options for particular vendors' libraries. Weft defines none, and reads none. */
typedef struct ncclConfigExt {
	struct ncclConfigExt *next;
	struct {
		int vendorId, optionId;
	} key;
	union {
		int i;
		const char *s;
		void *raw;
	} val;
} ncclConfigExt_t;

/* The options of one collective, alike on all ranks. Start from NCCL_COLLCONFIG_INITIALIZER. */
typedef struct {
	size_t size;
	unsigned magic, version;
	ncclConfigExt_t *ext;
	int minCTAs, maxCTAs, nvlsCTAs, cgaClusterSize;
	const char *algSelection;
	int forceAlgSelection, CTAPolicy;
	uint64_t userProfilerTag;
	cudaEvent_t launchCompletionEvent;
} ncclCollConfig_t;

/* clang-format off */
#define NCCL_COLLCONFIG_INITIALIZER                                                                \
	{ sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE,                             \
	  NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, 1, INT_MIN, 0, NULL }
/* clang-format on */

typedef enum {
	NCCL_ENCRYPTION_MODE_NONE,
	NCCL_ENCRYPTION_MODE_PSK
} ncclEncryptionMode_t;

typedef struct {
	size_t size;
	unsigned magic, version;
	int mode;
	const char *psk;
} ncclEncryptionConfig_t;

#define NCCL_ENCRYPTION_CONFIG_INITIALIZER                                                         \
	{ sizeof(ncclEncryptionConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE,                       \
	  NCCL_ENCRYPTION_MODE_NONE, NULL }

typedef enum {
	ncclStatGpuMemSuspend,   /* the bytes that ncclCommSuspend frees */
	ncclStatGpuMemSuspended, /* 1 while the communicator is suspended, and otherwise 0 */
	ncclStatGpuMemPersist,   /* the bytes that it keeps */
	ncclStatGpuMemTotal
} ncclCommMemStat_t;

typedef struct {
	int opCnt, peer, sigIdx, ctx;
} ncclWaitSignalDesc_t;

/* NCCL declares the properties in nccl_device.h. Weft has nothing else of that header's. */
typedef enum {
	NCCL_GIN_TYPE_NONE
} ncclGinType_t;

typedef enum {
	NCCL_GIN_CONNECTION_NONE
} ncclGinConnectionType_t;

/* Start from NCCL_COMM_PROPERTIES_INITIALIZER. */
typedef struct ncclCommProperties {
	size_t size;
	unsigned magic, version;
	int rank, nRanks, cudaDev, nvmlDev;
	bool deviceApiSupport, multimemSupport;
	ncclGinType_t ginType;
	int nLsaTeams;
	bool hostRmaSupport;
	ncclGinType_t railedGinType;
	uint64_t commHash;
	int ginMinStride;
	ncclGinConnectionType_t ginConnectionType;
	bool ginSupport[64];
	size_t devCommRuntimeVersionSize;
	bool cftSupport, cftMulticastSupport, cftCountedSupport;
} ncclCommProperties_t;

/* clang-format off */
#define NCCL_COMM_PROPERTIES_INITIALIZER                                                           \
	{ sizeof(ncclCommProperties_t), NCCL_API_MAGIC, NCCL_VERSION_CODE,                         \
	  0, 0, 0, 0, false, false, NCCL_GIN_TYPE_NONE, 0, false, NCCL_GIN_TYPE_NONE,              \
	  0, 0, NCCL_GIN_CONNECTION_NONE, { false }, 0, false, false, false }
/* clang-format on */

typedef struct {
	size_t size;
	unsigned magic, version;
	float estimatedTime; /* microseconds */
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER { sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, -1.0f }

/* Every call also exists with a p before its name, for profilers that take the name over. */
#define WEFT_CALL(type, name, ...)                                                                 \
	__attribute__((visibility("default"))) type name(__VA_ARGS__);                             \
	__attribute__((visibility("default"))) type p##name(__VA_ARGS__)

WEFT_CALL(ncclResult_t, ncclGetVersion, int *version);
WEFT_CALL(const char *, ncclGetErrorString, ncclResult_t result);
/*
 * With NULL this gives the cause of the latest failure in the process. With a communicator it gives
 * the text with which that has failed, or else the calling thread's latest warning.
 */
WEFT_CALL(const char *, ncclGetLastError, ncclComm_t comm);
WEFT_CALL(void, ncclResetDebugInit, void);
/* Weft does not encrypt, so this fails if it is given a key. */
WEFT_CALL(ncclResult_t, ncclSetEncryption, const ncclEncryptionConfig_t *config);

/* These read the settings, which docs/settings.md lists. */
WEFT_CALL(ncclResult_t, ncclParamBind, ncclParamHandle_t *handle, const char *key);
WEFT_CALL(ncclResult_t, ncclParamGetI8, ncclParamHandle_t handle, int8_t *value);
WEFT_CALL(ncclResult_t, ncclParamGetI16, ncclParamHandle_t handle, int16_t *value);
WEFT_CALL(ncclResult_t, ncclParamGetI32, ncclParamHandle_t handle, int32_t *value);
WEFT_CALL(ncclResult_t, ncclParamGetI64, ncclParamHandle_t handle, int64_t *value);
WEFT_CALL(ncclResult_t, ncclParamGetU8, ncclParamHandle_t handle, uint8_t *value);
WEFT_CALL(ncclResult_t, ncclParamGetU16, ncclParamHandle_t handle, uint16_t *value);
WEFT_CALL(ncclResult_t, ncclParamGetU32, ncclParamHandle_t handle, uint32_t *value);
WEFT_CALL(ncclResult_t, ncclParamGetU64, ncclParamHandle_t handle, uint64_t *value);
WEFT_CALL(ncclResult_t, ncclParamGetStr, ncclParamHandle_t handle, const char **text);
WEFT_CALL(ncclResult_t, ncclParamGet, ncclParamHandle_t handle, void *value, int max_len, int *len);
WEFT_CALL(ncclResult_t, ncclParamGetParameter, const char *key, const char **text, int *len);
WEFT_CALL(ncclResult_t, ncclParamGetAllParameterKeys, const char ***keys, int *count);
WEFT_CALL(void, ncclParamDumpAll, void);

WEFT_CALL(ncclResult_t, ncclGetUniqueId, ncclUniqueId *id);
WEFT_CALL(ncclResult_t, ncclCommInitRank, ncclComm_t *comm, int ranks, ncclUniqueId id, int rank);
WEFT_CALL(ncclResult_t, ncclCommInitRankConfig, ncclComm_t *comm, int ranks, ncclUniqueId id,
	  int rank, ncclConfig_t *config);
WEFT_CALL(ncclResult_t, ncclCommInitRankScalable, ncclComm_t *comm, int ranks, int rank,
	  int id_count, ncclUniqueId *ids, ncclConfig_t *config);
WEFT_CALL(ncclResult_t, ncclCommInitAll, ncclComm_t *comms, int ranks, const int *devices);
WEFT_CALL(ncclResult_t, ncclCommSplit, ncclComm_t comm, int color, int key, ncclComm_t *child,
	  ncclConfig_t *config);
WEFT_CALL(ncclResult_t, ncclCommShrink, ncclComm_t comm, int *excluded, int count,
	  ncclComm_t *child, ncclConfig_t *config, int flags);
WEFT_CALL(ncclResult_t, ncclCommGetUniqueId, ncclComm_t comm, ncclUniqueId *id);
/* A member passes rank -1, and needs no id. A newcomer passes a NULL comm, the id and its rank. */
WEFT_CALL(ncclResult_t, ncclCommGrow, ncclComm_t comm, int ranks, const ncclUniqueId *id, int rank,
	  ncclComm_t *grown, ncclConfig_t *config);

WEFT_CALL(ncclResult_t, ncclCommFinalize, ncclComm_t comm);
WEFT_CALL(ncclResult_t, ncclCommDestroy, ncclComm_t comm);
WEFT_CALL(ncclResult_t, ncclCommAbort, ncclComm_t comm);
WEFT_CALL(ncclResult_t, ncclCommRevoke, ncclComm_t comm, int flags);
WEFT_CALL(ncclResult_t, ncclCommCount, ncclComm_t comm, int *ranks);
WEFT_CALL(ncclResult_t, ncclCommCuDevice, ncclComm_t comm, int *device);
WEFT_CALL(ncclResult_t, ncclCommUserRank, ncclComm_t comm, int *rank);
WEFT_CALL(ncclResult_t, ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t *state);
WEFT_CALL(ncclResult_t, ncclCommQueryProperties, ncclComm_t comm, ncclCommProperties_t *properties);
WEFT_CALL(ncclResult_t, ncclCommSuspend, ncclComm_t comm, int flags);
WEFT_CALL(ncclResult_t, ncclCommResume, ncclComm_t comm);
WEFT_CALL(ncclResult_t, ncclCommMemStats, ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value);

WEFT_CALL(ncclResult_t, ncclMemAlloc, void **memory, size_t bytes);
WEFT_CALL(ncclResult_t, ncclMemFree, void *memory);
WEFT_CALL(ncclResult_t, ncclCommRegister, ncclComm_t comm, void *memory, size_t bytes,
	  void **handle);
WEFT_CALL(ncclResult_t, ncclCommDeregister, ncclComm_t comm, void *handle);
WEFT_CALL(ncclResult_t, ncclCommWindowRegister, ncclComm_t comm, void *memory, size_t bytes,
	  ncclWindow_t *window, int flags);
WEFT_CALL(ncclResult_t, ncclCommWindowDeregister, ncclComm_t comm, ncclWindow_t window);
WEFT_CALL(ncclResult_t, ncclWinGetUserPtr, ncclComm_t comm, ncclWindow_t window, void **memory);
WEFT_CALL(ncclResult_t, ncclRedOpCreatePreMulSum, ncclRedOp_t *op, void *scalar,
	  ncclDataType_t type, ncclScalarResidence_t residence, ncclComm_t comm);
WEFT_CALL(ncclResult_t, ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm);

WEFT_CALL(ncclResult_t, ncclGroupStart, void);
WEFT_CALL(ncclResult_t, ncclGroupEnd, void);
WEFT_CALL(ncclResult_t, ncclGroupSimulateEnd, ncclSimInfo_t *info);

WEFT_CALL(ncclResult_t, ncclAllReduce, const void *send, void *recv, size_t count,
	  ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclReduce, const void *send, void *recv, size_t count, ncclDataType_t type,
	  ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclReduceScatter, const void *send, void *recv, size_t count,
	  ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclBroadcast, const void *send, void *recv, size_t count,
	  ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclBcast, void *buffer, size_t count, ncclDataType_t type, int root,
	  ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclAllGather, const void *send, void *recv, size_t count,
	  ncclDataType_t type, ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclAlltoAll, const void *send, void *recv, size_t count,
	  ncclDataType_t type, ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclGather, const void *send, void *recv, size_t count, ncclDataType_t type,
	  int root, ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclScatter, const void *send, void *recv, size_t count,
	  ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclSend, const void *send, size_t count, ncclDataType_t type, int peer,
	  ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclRecv, void *recv, size_t count, ncclDataType_t type, int peer,
	  ncclComm_t comm, cudaStream_t stream);

/* With a NULL config, each is the plain call. */
WEFT_CALL(ncclResult_t, ncclAllReduceConfig, const void *send, void *recv, size_t count,
	  ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
	  const ncclCollConfig_t *config);
WEFT_CALL(ncclResult_t, ncclReduceConfig, const void *send, void *recv, size_t count,
	  ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream,
	  const ncclCollConfig_t *config);
WEFT_CALL(ncclResult_t, ncclReduceScatterConfig, const void *send, void *recv, size_t count,
	  ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
	  const ncclCollConfig_t *config);
WEFT_CALL(ncclResult_t, ncclBroadcastConfig, const void *send, void *recv, size_t count,
	  ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream,
	  const ncclCollConfig_t *config);
WEFT_CALL(ncclResult_t, ncclAllGatherConfig, const void *send, void *recv, size_t count,
	  ncclDataType_t type, ncclComm_t comm, cudaStream_t stream,
	  const ncclCollConfig_t *config);
WEFT_CALL(ncclResult_t, ncclAlltoAllConfig, const void *send, void *recv, size_t count,
	  ncclDataType_t type, ncclComm_t comm, cudaStream_t stream,
	  const ncclCollConfig_t *config);
WEFT_CALL(ncclResult_t, ncclGatherConfig, const void *send, void *recv, size_t count,
	  ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream,
	  const ncclCollConfig_t *config);
WEFT_CALL(ncclResult_t, ncclScatterConfig, const void *send, void *recv, size_t count,
	  ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream,
	  const ncclCollConfig_t *config);

/* One-sided calls. A put's source lies in a window with NCCL_WIN_COLL_SYMMETRIC. */
WEFT_CALL(ncclResult_t, ncclPutSignal, const void *send, size_t count, ncclDataType_t type,
	  int peer, ncclWindow_t window, size_t offset, int signal, int context, unsigned flags,
	  ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclSignal, int peer, int signal, int context, unsigned flags,
	  ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclWaitSignal, int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm,
	  cudaStream_t stream);

/* These calls are RCCL's. Counts and displacements are in elements, with one for each rank. */
WEFT_CALL(ncclResult_t, ncclAllToAll, const void *send, void *recv, size_t count,
	  ncclDataType_t type, ncclComm_t comm, cudaStream_t stream);
WEFT_CALL(ncclResult_t, ncclAllToAllv, const void *send, const size_t send_counts[],
	  const size_t send_displacements[], void *recv, const size_t recv_counts[],
	  const size_t recv_displacements[], ncclDataType_t type, ncclComm_t comm,
	  cudaStream_t stream);
/* recv = op(the all-reduced value, bias). Ranks may give different biases. */
WEFT_CALL(ncclResult_t, ncclAllReduceWithBias, const void *send, void *recv, size_t count,
	  ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
	  const void *bias);

/*
 * Rank r sends counts[r] elements, which arrive on every rank at displacements[r] elements into
 * recv. In place, send is the rank's own part of recv, or MPI_IN_PLACE.
 */
WEFT_CALL(ncclResult_t, weftAllGatherv, const void *send, void *recv, const size_t counts[],
	  const size_t displacements[], ncclDataType_t type, ncclComm_t comm, cudaStream_t stream);

/*
 * Like ncclCommInitRank, but the program says where its buffers are: on the GPU of that number, or
 * with WEFT_HOST_MEMORY in host memory. The communicator and its children are blocking. Neither
 * WEFT_DEVICE nor NCCL_COMM_BLOCKING applies to them.
 */
#define WEFT_HOST_MEMORY (-1)
WEFT_CALL(ncclResult_t, weftCommInitRank, ncclComm_t *comm, int ranks, ncclUniqueId id, int rank,
	  int device);

/*
 * A flag of ncclCommShrink, for a child that works beside its parent. The parent goes on taking
 * calls, no rank need be excluded, and the child's handle is stored before the call waits.
 */
#define WEFT_SHRINK_CONCURRENT 0x10000

/*
 * Set the calling thread's hook, or with NULL remove it, and return the one before. While the
 * thread waits for other ranks, it calls the hook about twice a second, with a rank that it waits
 * for or with -1. The hook may end the wait with ncclCommRevoke, or in set-up with ncclCommAbort.
 * It must make no other call on that communicator.
 */
typedef void (*weftWaitHook_t)(int rank);
WEFT_CALL(weftWaitHook_t, weftSetWaitHook, weftWaitHook_t hook);

#undef WEFT_CALL

#ifdef __cplusplus
}
#endif

#endif
