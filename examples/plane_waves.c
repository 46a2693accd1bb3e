/*
 * How a plane-wave code hands its collectives from MPI to Weft: a communicator for each MPI one,
 * made on first use and destroyed at exit, and complex numbers as pairs of reals. Each result is
 * checked against MPI's. With -DON_GPU and the CUDA runtime, Weft's buffers are on the GPU.
 *
 *   mpicc plane_waves.c -I PREFIX/include/weft -L PREFIX/lib -lweft && mpirun -np 4 ./a.out
 */
#include <complex.h>
#include <mpi.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef ON_GPU
#include <cuda_runtime_api.h>
#endif

#define WAVES 10007
#define MAX_RANKS 64
#define MAX_COMMS 8

static struct {
	MPI_Comm mpi;
	ncclComm_t comm;
} comms[MAX_COMMS];
static int comm_count;

static void require(int condition, const char *what)
{
	if (condition)
		return;
	fprintf(stderr, "%s failed. %s\n", what, ncclGetLastError(NULL));
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

/* This runs at exit, after MPI_Finalize. Destroying a communicator does not need MPI. */
static void destroy_all(void)
{
	for (int i = comm_count - 1; i >= 0; i--)
		ncclCommDestroy(comms[i].comm);
}

static ncclComm_t comm_for(MPI_Comm mpi)
{
	ncclUniqueId id;
	int rank, ranks;

	for (int i = 0; i < comm_count; i++)
		if (comms[i].mpi == mpi)
			return comms[i].comm;
	MPI_Comm_rank(mpi, &rank);
	MPI_Comm_size(mpi, &ranks);
	require(comm_count < MAX_COMMS, "Fitting the communicators into this example");
	if (rank == 0)
		require(ncclGetUniqueId(&id) == ncclSuccess, "Making an id");
	MPI_Bcast(&id, sizeof(id), MPI_BYTE, 0, mpi);
	require(!ncclCommInitRank(&comms[comm_count].comm, ranks, id, rank),
		"Making a communicator");
	comms[comm_count].mpi = mpi;
	return comms[comm_count++].comm;
}

#define BYTES (WAVES * sizeof(double complex))

static double complex mpi_result[WAVES], input[WAVES];
/* ncclMemAlloc puts these on the GPU if Weft works there, and otherwise in host memory. */
static void *weft_result, *weft_input;

/* On a GPU this also waits for the null stream, and so for Weft. */
static void copy(void *to, const void *from)
{
#ifdef ON_GPU
	require(!cudaMemcpy(to, from, BYTES, cudaMemcpyDefault), "Copying");
#else
	memcpy(to, from, BYTES);
#endif
}

/* The inputs are small whole numbers, so that the order of adding does not change a sum. */
static void fill(int rank)
{
	for (int i = 0; i < WAVES; i++)
		mpi_result[i] = input[i] = (rank + i) % 17 + (double)((rank * i) % 5) * I;
	copy(weft_result, input);
	copy(weft_input, input);
}

static void compare(ncclResult_t result, const char *what)
{
	static char got[BYTES];

	copy(got, weft_result);
	require(!result && !memcmp(got, (char *)mpi_result, BYTES), what);
}

static void exercise(MPI_Comm mpi)
{
	size_t reals[MAX_RANKS], real_offsets[MAX_RANKS];
	int counts[MAX_RANKS] = { 0 }, offsets[MAX_RANKS], rank, ranks;
	ncclComm_t comm = comm_for(mpi);

	MPI_Comm_rank(mpi, &rank);
	MPI_Comm_size(mpi, &ranks);
	require(ranks <= MAX_RANKS, "Fitting the ranks into this example");

	fill(rank);
	MPI_Bcast(mpi_result, WAVES, MPI_C_DOUBLE_COMPLEX, 0, mpi);
	compare(ncclBroadcast(weft_result, weft_result, 2 * (size_t)WAVES, ncclDouble, 0, comm,
			      NULL),
		"Broadcast");

	fill(rank);
	MPI_Allreduce(MPI_IN_PLACE, mpi_result, WAVES, MPI_C_DOUBLE_COMPLEX, MPI_SUM, mpi);
	compare(ncclAllReduce(weft_result, weft_result, 2 * (size_t)WAVES, ncclDouble, ncclSum,
			      comm, NULL),
		"Sum");

	/* The parts are uneven, and need no padding. */
	for (int i = 0; i < ranks; i++) {
		offsets[i] = WAVES * i * i / (ranks * ranks);
		counts[i] = WAVES * (i + 1) * (i + 1) / (ranks * ranks) - offsets[i];
		real_offsets[i] = 2 * (size_t)offsets[i];
		reals[i] = 2 * (size_t)counts[i];
	}
	MPI_Allgatherv(input, counts[rank], MPI_C_DOUBLE_COMPLEX, mpi_result, counts, offsets,
		       MPI_C_DOUBLE_COMPLEX, mpi);
	compare(weftAllGatherv(weft_input, weft_result, reals, real_offsets, ncclDouble, comm,
			       NULL),
		"Allgatherv");
}

int main(int argc, char **argv)
{
	MPI_Comm pool;
	int rank;

	MPI_Init(&argc, &argv);
	atexit(destroy_all);
	require(!ncclMemAlloc(&weft_result, BYTES) && !ncclMemAlloc(&weft_input, BYTES),
		"Allocating");
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &pool);
	for (int step = 0; step < 3; step++) {
		exercise(MPI_COMM_WORLD);
		exercise(pool);
	}
	if (rank == 0)
		puts("Weft and MPI agree");
	MPI_Finalize();
	return 0;
}
