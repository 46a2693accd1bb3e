/* Jobs for the recorder's tests:  test-recorded-job SCENE */
#include <nccl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"

#ifdef SIMULATED
#include <cuda_runtime_api.h>
#endif

#define MUST(condition) must(condition, __LINE__)
#define OK(call) MUST(!(call))

static const char secret[] = "what the buffers hold";

static void must(bool holds, int line)
{
	if (holds)
		return;
	fprintf(stderr, "job.c:%d failed: %s\n", line, ncclGetLastError(NULL));
	_exit(1);
}

static void await_children(void)
{
	for (int status; wait(&status) > 0;)
		OK(status);
}

/* The library's threads do not survive a fork, so the id is made afterwards. */
static int fork_ranks(int ranks, ncclUniqueId *id)
{
	int ends[2];

	OK(pipe(ends));
	for (int rank = 1; rank < ranks; rank++) {
		if (fork())
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		MUST(read(ends[0], id, sizeof(*id)) == sizeof(*id));
		return rank;
	}
	OK(ncclGetUniqueId(id));
	for (int rank = 1; rank < ranks; rank++)
		MUST(write(ends[1], id, sizeof(*id)) == sizeof(*id));
	return 0;
}

static void collectives(ncclComm_t comm, int rank, float *a, float *b)
{
	cudaStream_t stream = (cudaStream_t)secret; /* on host memory it means nothing */
	size_t own = (size_t)rank;

	OK(ncclAllReduce(a, b, 100, ncclFloat, ncclSum, comm, stream));
	for (int i = 0; i < 3; i++)
		OK(ncclAllReduce(a, a, 100, ncclFloat, ncclMax, comm, NULL));
	OK(ncclAllReduceWithBias(a, b, 101, ncclFloat, ncclSum, comm, NULL, a + 500));
	OK(ncclBroadcast(a, b, 102, ncclInt8, 1, comm, NULL));
	OK(ncclBcast(a, 103, ncclInt8, 2, comm, NULL));
	OK(ncclReduce(a, rank ? NULL : b, 104, ncclHalf, ncclAvg, 0, comm, NULL));
	OK(ncclAllGather(a + own * 105, a, 105, ncclFloat, comm, NULL));
	OK(ncclReduceScatter(a, a + own * 106, 106, ncclFloat, ncclMin, comm, NULL));
	OK(ncclAlltoAll(a, b, 107, ncclFloat, comm, NULL));
	OK(ncclGather(a, rank == 1 ? b : NULL, 108, ncclFloat, 1, comm, NULL));
	OK(ncclScatter(rank == 2 ? a : NULL, b, 109, ncclFloat, 2, comm, NULL));
	OK(ncclAllReduce(NULL, NULL, 0, ncclFloat, ncclSum, comm, NULL));
}

static void exchanges(ncclComm_t comm, int rank, float *a, float *b)
{
	const size_t own = (size_t)rank, counts[] = { 0, 1, 2 }, places[] = { 20, 10, 0 };

	OK(ncclAllToAllv(a, counts, places, b, (size_t[]){ own, own, own }, (size_t[]){ 0, 4, 8 },
			 ncclFloat, comm, NULL));
	OK(weftAllGatherv(a, b, counts, places, ncclFloat, comm, NULL));
	OK(ncclGroupStart());
	OK(ncclSend(a, 110, ncclFloat, (rank + 1) % 3, comm, NULL));
	OK(ncclGroupStart());
	OK(ncclRecv(b, 110, ncclFloat, (rank + 2) % 3, comm, NULL));
	OK(ncclGroupEnd());
	OK(ncclGroupEnd());
}

static void oddities(ncclComm_t comm, float *a)
{
	ncclRedOp_t op;
	int number;

	OK(ncclRedOpCreatePreMulSum(&op, &(float){ 2 }, ncclFloat, ncclScalarHostImmediate, comm));
	OK(ncclAllReduce(a, a, 111, ncclFloat, op, comm, NULL));
	OK(ncclRedOpDestroy(op, comm));
	OK(ncclGroupStart());
	OK(ncclAllReduce(a, a, 112, ncclFloat, ncclSum, comm, NULL));
	OK(ncclGroupSimulateEnd(NULL));
	MUST(ncclBcast(a, 113, ncclFloat, 7, comm, NULL) == ncclInvalidArgument);
	OK(ncclCommCount(comm, &number) || ncclCommUserRank(comm, &number) ||
	   ncclCommCuDevice(comm, &number));
}

static void children(ncclComm_t comm, int rank, float *a)
{
	ncclComm_t child;

	OK(ncclCommSplit(comm, rank ? 5 : NCCL_SPLIT_NOCOLOR, -rank, &child, NULL));
	if (child)
		OK(ncclAllReduce(a, a, 114, ncclFloat, ncclSum, child, NULL) ||
		   ncclCommDestroy(child));
	if (rank == 1)
		return;
	OK(ncclCommShrink(comm, (int[]){ 1 }, 1, &child, NULL, 0));
	OK(ncclAllReduce(a, a, 115, ncclFloat, ncclSum, child, NULL));
	OK(ncclCommRevoke(child, 0) || ncclCommAbort(child));
}

static void everything(void)
{
	ncclUniqueId id;
	int rank = fork_ranks(3, &id);
	ncclWindow_t window;
	ncclComm_t comm;
	void *a, *handle;
	static float b[1024];

	OK(ncclCommInitRank(&comm, 3, id, rank));
	OK(ncclMemAlloc(&a, sizeof(b)));
	for (size_t at = 0; at + sizeof(secret) < sizeof(b); at += sizeof(secret))
		memcpy((char *)a + at, secret, sizeof(secret));
	OK(ncclCommRegister(comm, a, sizeof(b), &handle));
	OK(ncclCommWindowRegister(comm, b, sizeof(b), &window, 0));
	collectives(comm, rank, a, b);
	exchanges(comm, rank, a, b);
	oddities(comm, a);
	children(comm, rank, a);
	OK(ncclCommWindowDeregister(comm, window) || ncclCommDeregister(comm, handle));
	OK(ncclCommFinalize(comm) || ncclCommDestroy(comm) || ncclMemFree(a));
}

static void *reduce_often(void *comm)
{
	float data[64] = { 0 };

	for (int i = 0; i < 20; i++)
		OK(ncclAllReduce(data, data, 64, ncclFloat, ncclSum, comm, NULL));
	return NULL;
}

static void threads(void)
{
	ncclComm_t comms[3];
	pthread_t all[3];

	OK(ncclCommInitAll(comms, 3, NULL));
	for (int i = 0; i < 3; i++)
		OK(pthread_create(&all[i], NULL, reduce_often, comms[i]));
	for (int i = 0; i < 3; i++)
		OK(pthread_join(all[i], NULL));
	for (int i = 0; i < 3; i++)
		OK(ncclCommDestroy(comms[i]));
}

static void settle(ncclComm_t comm, ncclResult_t state)
{
	while (state == ncclInProgress && !usleep(100))
		OK(ncclCommGetAsyncError(comm, &state));
	OK(state);
}

static void *watch(void *comm)
{
	ncclResult_t state;

	for (int i = 0; i < 1000; i++)
		OK(ncclCommGetAsyncError(comm, &state));
	return NULL;
}

static void *backward(void *comm)
{
	float data[256] = { 0 };

	for (int i = 0; i < 5; i++)
		settle(comm, ncclAllReduce(data, data, 256, ncclFloat, ncclSum, comm, NULL));
	return NULL;
}

/* As PyTorch: non-blocking, with gradients from a second thread and a watchdog on a third. */
static void trainer(void)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	ncclComm_t comm, child;
	pthread_t watchdog, engine;
	ncclUniqueId id;
	int rank = fork_ranks(2, &id);
	ncclResult_t state;

	config.blocking = 0;
	state = ncclCommInitRankConfig(&comm, 2, id, rank, &config);
	settle(comm, state);
	settle(comm, ncclCommSplit(comm, 0, rank, &child, &config));
	OK(pthread_create(&watchdog, NULL, watch, comm));
	for (int step = 0; step < 2; step++) {
		settle(child, ncclBcast(&id, 8, ncclInt8, 0, child, NULL));
		OK(pthread_create(&engine, NULL, backward, child) || pthread_join(engine, NULL));
	}
	OK(pthread_join(watchdog, NULL));
	OK(ncclCommAbort(child) || ncclCommAbort(comm));
}

/* Rank 1 stops after three all-reduces, and rank 0 hangs in a fourth. */
static void hang(void)
{
	ncclUniqueId id;
	int rank = fork_ranks(2, &id);
	ncclComm_t comm;
	float data[8] = { 0 };

	OK(ncclCommInitRank(&comm, 2, id, rank));
	for (int i = 0; i < 4 - rank; i++)
		OK(ncclAllReduce(data, data, 8, ncclFloat, ncclSum, comm, NULL));
	pause();
}

/* One child makes calls, and another none. */
static void forks(void)
{
	OK(ncclGroupStart() || ncclGroupEnd());
	if (!fork())
		_exit(ncclMemFree(NULL));
	if (!fork())
		_exit(0);
	await_children();
	OK(ncclCommDestroy(NULL));
}

/* Its recording outgrows what the process may write, which would raise SIGXFSZ. */
static void full(void)
{
	OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 700, 700 }));
	for (int i = 0; i < 50; i++)
		OK(ncclGroupStart() || ncclGroupEnd());
}

#ifdef SIMULATED
static void graph(void)
{
	ncclUniqueId id;
	int rank = fork_ranks(2, &id);
	cudaStream_t stream;
	cudaGraph_t captured;
	ncclComm_t comm;
	void *data;

	OK(cudaSetDevice(rank));
	OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	OK(ncclCommInitRank(&comm, 2, id, rank));
	OK(ncclMemAlloc(&data, 64));
	OK(ncclAllReduce(data, data, 16, ncclFloat, ncclSum, comm, stream));
	OK(cudaStreamSynchronize(stream) ||
	   cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
	OK(ncclAllReduce(data, data, 8, ncclFloat, ncclSum, comm, stream));
	OK(cudaStreamEndCapture(stream, &captured) || cudaGraphDestroy(captured));
	OK(ncclCommDestroy(comm) || ncclMemFree(data));
}
#endif

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*play)(void);
	} scenes[] = {
		{ "everything", everything }, { "threads", threads },
		{ "trainer", trainer },       { "hang", hang },
		{ "forks", forks },           { "full", full },
#ifdef SIMULATED
		{ "graph", graph },
#endif
	};

	for (size_t i = 0; argc == 2 && i < WEFT_ARRAY_SIZE(scenes); i++) {
		if (!strcmp(argv[1], scenes[i].name)) {
			scenes[i].play();
			await_children();
			return 0;
		}
	}
	return 2;
}
