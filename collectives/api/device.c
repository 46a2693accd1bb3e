/*
 * What needs symmetric memory: the host side of the device API, which nccl_device.h declares.
 * Programs fail to load without these names. Each function answers as NCCL does on a system that
 * has no such memory.
 */
#include "collectives/api/api.h"

/* The signatures are NCCL's, and few of the arguments matter to an answer that is always no. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

struct nccl_team {
	int ranks, rank, stride;
};

static ncclResult_t refuse_device_api(void)
{
	weft_api_open();
	return weft_api_result(weft_refuse(
		EPERM, "NCCL's device API needs symmetric memory, which Weft does not have"));
}

/* Define a function that always fails. It reads no argument, so none is declared. */
#define REFUSED(name)                                                                              \
	WEFT_EXPORT ncclResult_t p##name(void);                                                    \
	ncclResult_t p##name(void)                                                                 \
	{                                                                                          \
		return refuse_device_api();                                                        \
	}                                                                                          \
	WEFT_EXPORT WEFT_ALIAS(name)

REFUSED(ncclDevCommCreate);
REFUSED(ncclDevCommDestroy);
REFUSED(ncclLsaBarrierCreateRequirement);
REFUSED(ncclGinBarrierCreateRequirement);
REFUSED(ncclLLA2ACreateRequirement);
REFUSED(ncclGinInboxA2ACreateRequirement);
REFUSED(ncclGinOutboxCreateRequirement);
REFUSED(ncclGetLsaDevicePointer);
REFUSED(ncclGetPeerDevicePointer);
REFUSED(ncclGetMultimemDevicePointer);
REFUSED(ncclGetLsaMultimemDevicePointer);
REFUSED(ncclGetCftDeviceLeInfo);
REFUSED(ncclGetPeerDeviceLeInfo);
REFUSED(ncclGetMultimemDeviceLeInfo);

/*
 * Begin a function that cannot return an error. It answers for a rank that can load and store only
 * its own memory.
 */
#define ANSWERED(type, name, ...)                                                                  \
	WEFT_EXPORT type p##name(__VA_ARGS__);                                                     \
	WEFT_EXPORT WEFT_ALIAS(name);                                                              \
	type p##name(__VA_ARGS__)

ANSWERED(struct nccl_team, ncclTeamWorld, ncclComm_t comm)
{
	struct nccl_team team = { .stride = 1 };

	pncclCommCount(comm, &team.ranks);
	pncclCommUserRank(comm, &team.rank);
	return team;
}

ANSWERED(struct nccl_team, ncclTeamRail, ncclComm_t comm)
{
	return pncclTeamWorld(comm);
}

ANSWERED(struct nccl_team, ncclTeamLsa, ncclComm_t comm)
{
	return (struct nccl_team){ WEFT_MIN(pncclTeamWorld(comm).ranks, 1), 0, 1 };
}

ANSWERED(struct nccl_team, ncclTeamCft, ncclComm_t comm, int mode)
{
	return pncclTeamLsa(comm);
}

ANSWERED(struct nccl_team, ncclTeamCftMultimem, ncclComm_t comm)
{
	return pncclTeamLsa(comm);
}

ANSWERED(int, ncclTeamRankToWorld, ncclComm_t comm, struct nccl_team team, int rank)
{
	return pncclTeamWorld(comm).rank + (rank - team.rank) * team.stride;
}

ANSWERED(int, ncclTeamRankToLsa, ncclComm_t comm, struct nccl_team team, int rank)
{
	return pncclTeamLsa(comm).rank + (rank - team.rank) * team.stride;
}

/* A slot holds 8 bytes. */
ANSWERED(int, ncclLLA2ACalcSlots, int elements, int element_bytes)
{
	return elements * WEFT_DIV_UP(element_bytes, 8);
}
/* NOLINTEND(misc-unused-parameters) */
