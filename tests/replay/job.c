/*
 * Jobs for the recorder's tests:  test-recorded-job SCENE
 *
 * Most calls have a count of their own, by which tests/cli/test_replay.py tells them apart.
 */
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

/* The buffers are filled with this text, which must not show in a recording. */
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

/*
 * Returns the caller's rank, in each of the processes. TSan cannot follow a fork of a process that
 * has threads, so rank 0 makes the id afterwards and sends it through a pipe.
 */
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

static void call_collectives(ncclComm_t comm, int rank, float *a, float *b)
{
	cudaStream_t stream = (cudaStream_t)secret; /* the library ignores it on host memory */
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

static void call_exchanges(ncclComm_t comm, int rank, float *a, float *b)
{
	const size_t own = (size_t)rank, counts[] = { 0, 1, 2 }, offsets[] = { 20, 10, 0 };

	OK(ncclAllToAllv(a, counts, offsets, b, (size_t[]){ own, own, own }, (size_t[]){ 0, 4, 8 },
			 ncclFloat, comm, NULL));
	OK(weftAllGatherv(a, b, counts, offsets, ncclFloat, comm, NULL));
	OK(ncclGroupStart());
	OK(ncclSend(a, 110, ncclFloat, (rank + 1) % 3, comm, NULL));
	OK(ncclGroupStart());
	OK(ncclRecv(b, 110, ncclFloat, (rank + 2) % 3, comm, NULL));
	OK(ncclGroupEnd());
	OK(ncclGroupEnd());
}

static void call_rare_functions(ncclComm_t comm, float *a)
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
	OK(ncclCommCount(comm, &number));
	OK(ncclCommUserRank(comm, &number));
	OK(ncclCommCuDevice(comm, &number));
}

static void split_and_shrink(ncclComm_t comm, int rank, float *a)
{
	ncclComm_t child;

	OK(ncclCommSplit(comm, rank ? 5 : NCCL_SPLIT_NOCOLOR, -rank, &child, NULL));
	if (child) {
		OK(ncclAllReduce(a, a, 114, ncclFloat, ncclSum, child, NULL));
		OK(ncclCommDestroy(child));
	}
	if (rank == 1)
		return;
	OK(ncclCommShrink(comm, (int[]){ 1 }, 1, &child, NULL, 0));
	OK(ncclAllReduce(a, a, 115, ncclFloat, ncclSum, child, NULL));
	OK(ncclCommRevoke(child, 0));
	OK(ncclCommAbort(child));
}

static void play_everything(void)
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
	call_collectives(comm, rank, a, b);
	call_exchanges(comm, rank, a, b);
	call_rare_functions(comm, a);
	split_and_shrink(comm, rank, a);
	OK(ncclCommWindowDeregister(comm, window));
	OK(ncclCommDeregister(comm, handle));
	OK(ncclCommFinalize(comm));
	OK(ncclCommDestroy(comm));
	OK(ncclMemFree(a));
}

static void play_puts(void)
{
	ncclUniqueId id;
	int rank = fork_ranks(2, &id);
	ncclWaitSignalDesc_t waits[] = { { 2, 1 - rank, 0, 0 }, { 1, rank, 0, 0 } };
	static float data[64];
	ncclWindow_t window;
	ncclComm_t comm;

	OK(ncclCommInitRank(&comm, 2, id, rank));
	OK(ncclCommWindowRegister(comm, data, sizeof(data), &window, NCCL_WIN_COLL_SYMMETRIC));
	OK(ncclGroupStart());
	OK(ncclPutSignal(data, 5, ncclFloat, 1 - rank, window, 128, 0, 0, 0, comm, NULL));
	OK(ncclSignal(1 - rank, 0, 0, 0, comm, NULL));
	OK(ncclSignal(rank, 0, 0, 0, comm, NULL));
	OK(ncclGroupEnd());
	OK(ncclWaitSignal(2, waits, comm, NULL));
	OK(ncclAllReduce(data, data, 8, ncclFloat, ncclSum, comm, NULL));
	OK(ncclCommDestroy(comm));
}

static void *reduce_often(void *comm)
{
	float data[64] = { 0 };

	for (int i = 0; i < 20; i++)
		OK(ncclAllReduce(data, data, 64, ncclFloat, ncclSum, comm, NULL));
	return NULL;
}

static void play_threads(void)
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

static void await_success(ncclComm_t comm, ncclResult_t state)
{
	while (state == ncclInProgress && !usleep(100))
		OK(ncclCommGetAsyncError(comm, &state));
	OK(state);
}

static void *poll_for_errors(void *comm)
{
	ncclResult_t state;

	for (int i = 0; i < 1000; i++)
		OK(ncclCommGetAsyncError(comm, &state));
	return NULL;
}

static void *reduce_gradients(void *comm)
{
	float data[256] = { 0 };

	for (int i = 0; i < 5; i++)
		await_success(comm, ncclAllReduce(data, data, 256, ncclFloat, ncclSum, comm, NULL));
	return NULL;
}

/* Like PyTorch, this is non-blocking, reduces on a second thread, and has a watchdog on a third. */
static void play_trainer(void)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	ncclComm_t comm, child;
	pthread_t watchdog, autograd;
	ncclUniqueId id;
	int rank = fork_ranks(2, &id);
	ncclResult_t state;

	config.blocking = 0;
	state = ncclCommInitRankConfig(&comm, 2, id, rank, &config);
	await_success(comm, state);
	await_success(comm, ncclCommSplit(comm, 0, rank, &child, &config));
	OK(pthread_create(&watchdog, NULL, poll_for_errors, comm));
	for (int step = 0; step < 2; step++) {
		await_success(child, ncclBcast(&id, 8, ncclInt8, 0, child, NULL));
		OK(pthread_create(&autograd, NULL, reduce_gradients, child));
		OK(pthread_join(autograd, NULL));
	}
	OK(pthread_join(watchdog, NULL));
	OK(ncclCommAbort(child));
	OK(ncclCommAbort(comm));
}

/* Two ranks grow to three, whose calls have a config and come around a suspension. */
static void play_growth(void)
{
	ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
	ncclComm_t pair[2], grown[3];
	float data[3][64] = { 0 };
	ncclUniqueId id;

	config.algSelection = "halving";
	config.maxCTAs = 3;
	OK(ncclCommInitAll(pair, 2, NULL));
	OK(ncclCommGetUniqueId(pair[1], &id));
	OK(ncclGroupStart());
	for (int i = 0; i < 3; i++)
		OK(ncclCommGrow(i < 2 ? pair[i] : NULL, 3, &id, i < 2 ? -1 : i, &grown[i], NULL));
	OK(ncclGroupEnd());
	OK(ncclGroupStart());
	for (int i = 0; i < 3; i++)
		OK(ncclCommSuspend(grown[i], NCCL_SUSPEND_MEM));
	OK(ncclGroupEnd());
	MUST(ncclBcast(data, 1, ncclFloat, 0, grown[0], NULL) == ncclInvalidArgument);
	OK(ncclGroupStart());
	for (int i = 0; i < 3; i++)
		OK(ncclCommResume(grown[i]));
	OK(ncclGroupEnd());
	OK(ncclGroupStart());
	for (int i = 0; i < 3; i++)
		OK(ncclAllReduceConfig(data[i], data[i], 64, ncclFloat, ncclSum, grown[i], NULL,
				       &config));
	OK(ncclGroupEnd());
	for (int i = 0; i < 5; i++)
		OK(ncclCommDestroy(i < 2 ? pair[i] : grown[i - 2]));
}

/* Rank 1 stops after three all-reduces, and rank 0 hangs in a fourth. */
static void play_hang(void)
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

/* One forked child makes a call, and another makes none. */
static void play_forks(void)
{
	OK(ncclGroupStart());
	OK(ncclGroupEnd());
	if (!fork())
		_exit(ncclMemFree(NULL));
	if (!fork())
		_exit(0);
	await_children();
	OK(ncclCommDestroy(NULL));
}

/* The recording outgrows the limit on file size. A write past that would raise SIGXFSZ. */
static void play_full(void)
{
	OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 700, 700 }));
	for (int i = 0; i < 50; i++) {
		OK(ncclGroupStart());
		OK(ncclGroupEnd());
	}
}

#ifdef SIMULATED
static void play_graph(void)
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
	OK(cudaStreamSynchronize(stream));
	OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
	OK(ncclAllReduce(data, data, 8, ncclFloat, ncclSum, comm, stream));
	OK(cudaStreamEndCapture(stream, &captured));
	OK(cudaGraphDestroy(captured));
	OK(ncclCommDestroy(comm));
	OK(ncclMemFree(data));
}
#endif

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*play)(void);
	} scenes[] = {
		{ "everything", play_everything }, { "threads", play_threads },
		{ "trainer", play_trainer },       { "hang", play_hang },
		{ "forks", play_forks },           { "full", play_full },
		{ "growth", play_growth },         { "puts", play_puts },
#ifdef SIMULATED
		{ "graph", play_graph },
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
