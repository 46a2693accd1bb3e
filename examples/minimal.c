/*
 * Four ranks, all driven by one thread, add up their numbers.
 *
 *   cc minimal.c -I PREFIX/include/weft -L PREFIX/lib -lweft
 */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

#define RANKS 4

static void check(ncclResult_t result)
{
	if (result == ncclSuccess)
		return;
	fprintf(stderr, "%s: %s\n", ncclGetErrorString(result), ncclGetLastError(NULL));
	exit(1);
}

int main(void)
{
	float numbers[RANKS] = { 1, 2, 3, 4 };
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	ncclComm_t comms[RANKS];
	ncclUniqueId id;

	/* A call waits for the other ranks, so one thread must group the calls of all ranks. */
	check(ncclGetUniqueId(&id));
	check(ncclGroupStart());
	for (int rank = 0; rank < RANKS; rank++)
		check(ncclCommInitRankConfig(&comms[rank], RANKS, id, rank, &config));
	check(ncclGroupEnd());

	check(ncclGroupStart());
	for (int rank = 0; rank < RANKS; rank++)
		check(ncclAllReduce(&numbers[rank], &numbers[rank], 1, ncclFloat, ncclSum,
				    comms[rank], NULL));
	check(ncclGroupEnd());

	for (int rank = 0; rank < RANKS; rank++) {
		printf("rank %d has %g\n", rank, numbers[rank]);
		check(ncclCommDestroy(comms[rank]));
	}
	return 0;
}
