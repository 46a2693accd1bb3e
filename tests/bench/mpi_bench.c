/*
 * MPI's side of collectives.py, timed as `weft bench` times: floats, out of place, checked first.
 *
 *   mpi-bench COLLECTIVE BYTES ITERATIONS [BYTES ITERATIONS...]
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const names[] = { "all_reduce",     "broadcast", "reduce", "all_gather",
				     "reduce_scatter", "alltoall",  "gather", "scatter" };
enum {
	ALL_REDUCE,
	BROADCAST,
	REDUCE,
	ALL_GATHER,
	REDUCE_SCATTER,
	ALLTOALL,
	GATHER,
	SCATTER
};
static int collective, rank, ranks;

static void call(float *input, float *output, int count)
{
	if (collective == ALL_REDUCE)
		MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
	else if (collective == BROADCAST)
		MPI_Bcast(rank ? output : input, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
	else if (collective == REDUCE)
		MPI_Reduce(input, output, count, MPI_FLOAT, MPI_SUM, 0, MPI_COMM_WORLD);
	else if (collective == ALL_GATHER)
		MPI_Allgather(input, count, MPI_FLOAT, output, count, MPI_FLOAT, MPI_COMM_WORLD);
	else if (collective == REDUCE_SCATTER)
		MPI_Reduce_scatter_block(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
	else if (collective == ALLTOALL)
		MPI_Alltoall(input, count, MPI_FLOAT, output, count, MPI_FLOAT, MPI_COMM_WORLD);
	else if (collective == GATHER)
		MPI_Gather(input, count, MPI_FLOAT, output, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
	else
		MPI_Scatter(input, count, MPI_FLOAT, output, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
}

/* Every element of rank r's input is r + 1. */
static int is_right(const float *output, int count)
{
	bool sums =
		collective == ALL_REDUCE || collective == REDUCE || collective == REDUCE_SCATTER;
	bool gathers = collective == ALL_GATHER || collective == ALLTOALL || collective == GATHER;
	bool has_no_output =
		rank ? collective == REDUCE || collective == GATHER : collective == BROADCAST;
	int blocks = gathers ? ranks : 1;

	if (has_no_output)
		return 1;
	for (int i = 0; i < blocks * count; i++) {
		int right = sums ? ranks * (ranks + 1) / 2 : i / count + 1;

		if (output[i] != (float)right)
			return 0;
	}
	return 1;
}

static double microseconds(size_t bytes, long iterations)
{
	float *input = malloc(bytes), *output = calloc(1, bytes);
	int count = (int)(bytes / sizeof(float)) / (collective >= ALL_GATHER ? ranks : 1);
	double time;

	if (!input || !output)
		exit(1);
	for (size_t i = 0; i < bytes / sizeof(float); i++)
		input[i] = (float)rank + 1;
	for (long i = 0; i < iterations / 4 + 3; i++)
		call(input, output, count);
	if (!is_right(output, count))
		MPI_Abort(MPI_COMM_WORLD, 1);
	MPI_Barrier(MPI_COMM_WORLD);
	time = MPI_Wtime();
	for (long i = 0; i < iterations; i++)
		call(input, output, count);
	time = (MPI_Wtime() - time) * 1e6 / (double)iterations;
	MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	free(input);
	free(output);
	return time;
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	while (argc > 1 && collective < SCATTER && strcmp(argv[1], names[collective]) != 0)
		collective++;
	for (int i = 2; i + 1 < argc; i += 2) {
		double time =
			microseconds(strtoul(argv[i], NULL, 10), strtol(argv[i + 1], NULL, 10));

		if (!rank)
			printf("%g\n", time);
	}
	MPI_Finalize();
	return 0;
}
