/*
 * Weft's collective library: the API of NCCL 2.28, with which it is binary-compatible, and a few
 * calls of RCCL's and of its own. docs/library.md says what each call does in Weft.
 */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stddef.h>

#define WEFT_NCCL 1
#define NCCL_MAJOR 2
#define NCCL_MINOR 28
#define NCCL_PATCH 9
#define NCCL_SUFFIX ""
#define NCCL_VERSION(x, y, z) ((x) * ((x) <= 2 && (y) <= 8 ? 1000 : 10000) + (y) * 100 + (z))
#define NCCL_VERSION_CODE 22809
#define RCCL_ALLTOALLV 1
#define RCCL_ALLREDUCE_WITH_BIAS 1

#ifdef __cplusplus
extern "C" {
#endif

/* This repeats the CUDA runtime's typedef, so CUDA's header is neither needed nor in conflict. */
typedef struct CUstream_st *cudaStream_t;

typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow_vidmem *ncclWindow_t;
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
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2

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
} ncclConfig_t;

#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_CONFIG_INITIALIZER                                                                    \
	{ sizeof(ncclConfig_t),                                                                    \
	  0xcafebeef,                                                                              \
	  NCCL_VERSION_CODE,                                                                       \
	  INT_MIN,                                                                                 \
	  INT_MIN,                                                                                 \
	  INT_MIN,                                                                                 \
	  INT_MIN,                                                                                 \
	  NULL,                                                                                    \
	  INT_MIN,                                                                                 \
	  INT_MIN,                                                                                 \
	  NULL,                                                                                    \
	  INT_MIN,                                                                                 \
	  INT_MIN,                                                                                 \
	  INT_MIN,                                                                                 \
	  INT_MIN,                                                                                 \
	  INT_MIN,                                                                                 \
	  INT_MIN }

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
 * With NULL this gives the latest warning in the process. With a communicator it gives the text
 * with which that has failed, or else the calling thread's latest warning.
 */
WEFT_CALL(const char *, ncclGetLastError, ncclComm_t comm);
WEFT_CALL(void, ncclResetDebugInit, void);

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

WEFT_CALL(ncclResult_t, ncclCommFinalize, ncclComm_t comm);
WEFT_CALL(ncclResult_t, ncclCommDestroy, ncclComm_t comm);
WEFT_CALL(ncclResult_t, ncclCommAbort, ncclComm_t comm);
WEFT_CALL(ncclResult_t, ncclCommRevoke, ncclComm_t comm, int flags);
WEFT_CALL(ncclResult_t, ncclCommCount, ncclComm_t comm, int *ranks);
WEFT_CALL(ncclResult_t, ncclCommCuDevice, ncclComm_t comm, int *device);
WEFT_CALL(ncclResult_t, ncclCommUserRank, ncclComm_t comm, int *rank);
WEFT_CALL(ncclResult_t, ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t *state);

WEFT_CALL(ncclResult_t, ncclMemAlloc, void **memory, size_t bytes);
WEFT_CALL(ncclResult_t, ncclMemFree, void *memory);
WEFT_CALL(ncclResult_t, ncclCommRegister, ncclComm_t comm, void *memory, size_t bytes,
	  void **handle);
WEFT_CALL(ncclResult_t, ncclCommDeregister, ncclComm_t comm, void *handle);
WEFT_CALL(ncclResult_t, ncclCommWindowRegister, ncclComm_t comm, void *memory, size_t bytes,
	  ncclWindow_t *window, int flags);
WEFT_CALL(ncclResult_t, ncclCommWindowDeregister, ncclComm_t comm, ncclWindow_t window);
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

/* As MPI_Allgatherv: rank r's counts[r] elements arrive at recv + displacements[r] everywhere. */
WEFT_CALL(ncclResult_t, weftAllGatherv, const void *send, void *recv, const size_t counts[],
	  const size_t displacements[], ncclDataType_t type, ncclComm_t comm, cudaStream_t stream);

#undef WEFT_CALL

#ifdef __cplusplus
}
#endif

#endif
