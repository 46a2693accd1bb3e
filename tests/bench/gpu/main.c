/*
 * Times collectives between ranks that share one GPU, and checks their results.
 *
 *   gpu-bench MAX_BYTES RANKS_PER_HOST LIBRARY PLUGIN [LIBRARY PLUGIN]...
 *
 * A plugin may be "none". Each rank is a thread, so that the kernels overlap, which those of
 * several processes cannot. Each host has its own copy of the library and of the plugin, and its
 * own NCCL_HOSTID.
 *
 * An input line is "COLLECTIVE BYTES REPEATS float|bf16 MODE", with the size of the larger buffer.
 * The answer has the microseconds of one call, its CPU microseconds, and the library's prediction.
 * The modes are:
 *
 *   eager    The threads call while the GPU runs, and so contend for the driver's lock.
 *   queued   The calls wait behind a gate until all are made, as when a host is ahead of its GPU.
 *   graph    The calls are captured, and the graph's replay is timed.
 *   product  As queued, beside matrix products. The time is what each call adds to the products'.
 *
 * compare.py and gpu.py drive it.
 */
#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "tests/bench/gpu/bench.h"

#define MAX_RANKS 8
#define PRODUCTS_PER_CALL 2 /* enough to outlast it */
#define STEP_TIMEOUT_S 20
#define NCCL(rank, name) ((__typeof__(&name))dlsym((rank)->library, #name))

enum collective {
	ALL_REDUCE,
	ALL_GATHER,
	REDUCE_SCATTER,
	BROADCAST,
	ALL_TO_ALL,
	SENDRECV
};
enum mode {
	EAGER,
	QUEUED,
	GRAPH,
	PRODUCT
};

static const char *const collectives[] = { "all_reduce", "all_gather", "reduce_scatter",
					   "broadcast",  "alltoall",   "sendrecv",
					   NULL };
static const char *const modes[] = { "eager", "queued", "graph", "product", NULL };
static const char *const types[] = { "float", "bf16", NULL };

static struct rank {
	int number;
	const char *plugin;
	void *library;
	ncclComm_t comm;
	cudaStream_t stream;
	cudaEvent_t ended;
	char *in, *out;
} ranks[MAX_RANKS];

static struct {
	pthread_barrier_t barrier;
	FILE *answers;
	ncclUniqueId id;
	int ranks, per_host;
	size_t max_bytes;
	cudaStream_t stream; /* of the gate and the products */
	cudaEvent_t started, products_ended;
	struct {
		volatile uint32_t gate_is_open, wrong;
	} *pinned;

	enum collective collective;
	enum mode mode;
	size_t count, element_bytes;
	long repeats;
	uint32_t seed;
	bool bf16;
} job;

void must(int status, const char *call)
{
	if (!status)
		return;
	fprintf(stderr, "gpu-bench: %s gave %d\n", call, status);
	_exit(1);
}

static void barrier(void)
{
	pthread_barrier_wait(&job.barrier);
}

static void set_host(const struct rank *rank)
{
	setenv("NCCL_HOSTID", (char[]){ 'h', (char)('0' + rank->number / job.per_host), 0 }, 1);
	setenv("NCCL_NET_PLUGIN", rank->plugin, 1);
}

/* A communicator of one rank makes this copy of NCCL read and keep its host id and its plugin. */
static void load(struct rank *rank, const char *library, const char *plugin)
{
	ncclUniqueId id;
	ncclComm_t alone;

	rank->plugin = plugin;
	rank->library = dlopen(library, RTLD_NOW | RTLD_LOCAL);
	must(!rank->library, library);
	if (rank->number % job.per_host)
		return;
	set_host(rank);
	MUST(NCCL(rank, ncclGetUniqueId)(&id));
	MUST(NCCL(rank, ncclCommInitRank)(&alone, 1, id, 0));
}

static bool count_is_per_rank(void)
{
	return job.collective == ALL_GATHER || job.collective == REDUCE_SCATTER ||
	       job.collective == ALL_TO_ALL;
}

static void call(const struct rank *rank, long repeats)
{
	ncclDataType_t type = job.bf16 ? ncclBfloat16 : ncclFloat;
	int next = (rank->number + 1) % job.ranks;
	int previous = (rank->number + job.ranks - 1) % job.ranks;
	__typeof__(&ncclAllReduce) all_reduce = NCCL(rank, ncclAllReduce),
				   reduce_scatter = NCCL(rank, ncclReduceScatter);
	__typeof__(&ncclAllGather) all_gather = NCCL(rank, ncclAllGather),
				   all_to_all = dlsym(rank->library, "ncclAlltoAll");
	__typeof__(&ncclBroadcast) broadcast = NCCL(rank, ncclBroadcast);
	__typeof__(&ncclSend) send = NCCL(rank, ncclSend);
	__typeof__(&ncclRecv) receive = NCCL(rank, ncclRecv);
	__typeof__(&ncclGroupStart) begin = NCCL(rank, ncclGroupStart),
				    end = NCCL(rank, ncclGroupEnd);

	while (repeats--) {
		if (job.collective == ALL_REDUCE || job.collective == REDUCE_SCATTER) {
			MUST((job.collective == ALL_REDUCE ? all_reduce : reduce_scatter)(
				rank->in, rank->out, job.count, type, ncclSum, rank->comm,
				rank->stream));
		} else if (count_is_per_rank()) {
			MUST((job.collective == ALL_GATHER ? all_gather : all_to_all)(
				rank->in, rank->out, job.count, type, rank->comm, rank->stream));
		} else if (job.collective == BROADCAST) {
			MUST(broadcast(rank->in, rank->out, job.count, type, 0, rank->comm,
				       rank->stream));
		} else {
			MUST(begin());
			MUST(send(rank->in, job.count, type, next, rank->comm, rank->stream));
			MUST(receive(rank->out, job.count, type, previous, rank->comm,
				     rank->stream));
			MUST(end());
		}
	}
}

static size_t output_shares(void)
{
	return count_is_per_rank() && job.collective != REDUCE_SCATTER ? (size_t)job.ranks : 1;
}

static void fill(const struct rank *rank, uint32_t seed)
{
	size_t shares = count_is_per_rank() && job.collective != ALL_GATHER ? (size_t)job.ranks : 1;

	pattern_write((struct pattern){ rank->in, 0, shares * job.count, seed, rank->number, 1,
					job.bf16 },
		      rank->stream);
	pattern_write((struct pattern){ rank->out, .count = output_shares() * job.count,
					.bf16 = job.bf16 },
		      rank->stream);
	MUST(cudaStreamSynchronize(rank->stream));
	barrier();
}

static void check(const struct rank *rank)
{
	for (size_t share = 0; share < output_shares(); share++) {
		struct pattern expected = { rank->out + share * job.count * job.element_bytes,
					    .count = job.count,
					    .seed = job.seed,
					    .first_rank = (int)share,
					    .ranks = 1,
					    .bf16 = job.bf16 };

		if (job.collective == REDUCE_SCATTER || job.collective == ALL_TO_ALL)
			expected.first_index = (size_t)rank->number * job.count;
		if (job.collective == ALL_REDUCE || job.collective == REDUCE_SCATTER)
			expected.ranks = job.ranks;
		if (job.collective == SENDRECV)
			expected.first_rank = (rank->number + job.ranks - 1) % job.ranks;
		pattern_check(expected, &job.pinned->wrong, rank->stream);
	}
	MUST(cudaStreamSynchronize(rank->stream));
	barrier();
	must((int)job.pinned->wrong, "the check of the results");
}

static cudaGraphExec_t capture(const struct rank *rank)
{
	cudaGraphExec_t replay;
	cudaGraph_t graph;

	MUST(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeThreadLocal));
	call(rank, job.repeats);
	MUST(cudaStreamEndCapture(rank->stream, &graph));
	MUST(cudaGraphInstantiate(&replay, graph, 0));
	MUST(cudaGraphUpload(replay, rank->stream));
	MUST(cudaGraphDestroy(graph));
	return replay;
}

static double microseconds_until(cudaEvent_t event)
{
	float milliseconds;

	MUST(cudaEventSynchronize(event));
	MUST(cudaEventElapsedTime(&milliseconds, job.started, event));
	return 1e3 * milliseconds;
}

/* Run so many calls on every rank. Returns the microseconds that the mode times. */
static double run(const struct rank *rank, long repeats, cudaGraphExec_t replay)
{
	double slowest = 0, products;

	if (!rank->number) {
		job.pinned->gate_is_open = job.mode == EAGER;
		gate_close(&job.pinned->gate_is_open, job.stream);
		MUST(cudaEventRecord(job.started, job.stream));
		if (job.mode == PRODUCT)
			product_run(PRODUCTS_PER_CALL * job.repeats, job.stream);
		MUST(cudaEventRecord(job.products_ended, job.stream));
	}
	barrier();
	MUST(cudaStreamWaitEvent(rank->stream, job.started, 0));
	if (replay)
		MUST(cudaGraphLaunch(replay, rank->stream));
	else
		call(rank, repeats);
	MUST(cudaEventRecord(rank->ended, rank->stream));
	barrier();
	if (!rank->number) {
		job.pinned->gate_is_open = true;
		for (int i = 0; i < job.ranks; i++)
			slowest = WEFT_MAX(slowest, microseconds_until(ranks[i].ended));
		products = microseconds_until(job.products_ended);
		must(job.mode == PRODUCT && slowest > products, "running beside the products");
		slowest = WEFT_MAX(slowest, products);
	}
	barrier();
	return slowest;
}

/* NCCL takes a simulated call for a real one in places, so only Weft is asked. */
static double predict(const struct rank *rank)
{
	ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;

	if (!getenv("BENCH_PREDICTS"))
		return 0;
	MUST(NCCL(rank, ncclGroupStart)());
	call(rank, 1);
	MUST(NCCL(rank, ncclGroupSimulateEnd)(&info));
	return info.estimatedTime;
}

static void run_fabric(bool runs)
{
	for (int i = 0; i < job.ranks; i += job.per_host) {
		void *plugin = dlopen(ranks[i].plugin, RTLD_NOW | RTLD_NOLOAD);
		__typeof__(&fabric_run) function = plugin ? dlsym(plugin, "fabric_run") : NULL;

		if (function)
			MUST(function(runs));
	}
}

static void measure(const struct rank *rank)
{
	cudaGraphExec_t replay = NULL;
	double microseconds = 0;
	uint64_t cpu;

	call(rank, 1 + job.repeats / 8);
	MUST(cudaStreamSynchronize(rank->stream));
	barrier();
	if (job.mode == GRAPH) {
		replay = capture(rank);
		run(rank, 0, replay);
	}
	fill(rank, job.seed);
	if (job.mode == PRODUCT) {
		run(rank, 0, NULL); /* The GPU's clock settles. */
		microseconds -= run(rank, 0, NULL) / 2;
	}
	cpu = weft_clock_read(CLOCK_PROCESS_CPUTIME_ID);
	microseconds += run(rank, job.repeats, replay);
	cpu = weft_clock_read(CLOCK_PROCESS_CPUTIME_ID) - cpu;
	if (job.mode == PRODUCT)
		microseconds -= run(rank, 0, NULL) / 2;
	check(rank);
	if (!rank->number)
		run_fabric(false);
	if (replay)
		MUST(cudaGraphExecDestroy(replay));
	if (!rank->number)
		fprintf(job.answers, "%.2f %.2f %.2f\n", microseconds / (double)job.repeats,
			(double)cpu / 1e3 / (double)job.repeats, predict(rank));
	barrier();
}

static const char *next_word(char **rest)
{
	const char *word = strsep(rest, " \n");

	must(!word, "reading a line");
	return word;
}

static int choose(const char *word, const char *const *names)
{
	int i = 0;

	while (names[i] && strcmp(names[i], word) != 0)
		i++;
	must(!names[i], word);
	return i;
}

static void read_job(void)
{
	char line[128], *rest = line;
	size_t bytes;

	alarm(0);
	if (!fgets(line, sizeof(line), stdin))
		_exit(0);
	alarm(STEP_TIMEOUT_S);
	job.collective = choose(next_word(&rest), collectives);
	bytes = strtoul(next_word(&rest), NULL, 10);
	job.repeats = strtol(next_word(&rest), NULL, 10);
	job.bf16 = choose(next_word(&rest), types);
	job.mode = choose(next_word(&rest), modes);
	MUST(bytes > job.max_bytes || job.repeats < 1);
	job.element_bytes = job.bf16 ? 2 : 4;
	job.count = bytes / job.element_bytes / (count_is_per_rank() ? (size_t)job.ranks : 1);
	job.count = WEFT_MAX(job.count, 1);
	job.seed += 7919;
	if (job.mode == PRODUCT) /* Loading its kernel would wait for the gate. */
		product_run(1, job.stream);
	run_fabric(true);
}

static void *run_rank(void *arg)
{
	struct rank *rank = arg;

	/* Weft's library reads the host id at each init. */
	MUST(NCCL(rank, ncclGroupStart)());
	for (int turn = 0; turn < job.ranks; turn++) {
		if (turn == rank->number) {
			set_host(rank);
			MUST(NCCL(rank, ncclCommInitRank)(&rank->comm, job.ranks, job.id,
							  rank->number));
		}
		barrier();
	}
	MUST(NCCL(rank, ncclGroupEnd)());
	barrier();
	for (;;) {
		if (!rank->number)
			read_job();
		barrier();
		measure(rank);
	}
	return NULL;
}

/* The streams are made first and in a row, so that each gets a hardware queue of its own. */
static void prepare_gpu(void)
{
	int lowest, highest;

	MUST(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
	MUST(cudaStreamCreateWithFlags(&job.stream, cudaStreamNonBlocking));
	MUST(cudaEventCreate(&job.started));
	MUST(cudaEventCreate(&job.products_ended));
	MUST(cudaMallocHost((void **)&job.pinned, sizeof(*job.pinned)));
	for (struct rank *rank = ranks; rank < ranks + job.ranks; rank++) {
		rank->number = (int)(rank - ranks);
		MUST(cudaStreamCreateWithPriority(&rank->stream, cudaStreamNonBlocking, highest));
		MUST(cudaEventCreate(&rank->ended));
		MUST(cudaMalloc((void **)&rank->in, job.max_bytes));
		MUST(cudaMalloc((void **)&rank->out, job.max_bytes));
	}
	/* Loading a kernel at its first launch would wait for the ranks' kernels. */
	job.pinned->wrong = false;
	job.pinned->gate_is_open = true;
	gate_close(&job.pinned->gate_is_open, job.stream);
	pattern_write((struct pattern){ 0 }, job.stream);
	MUST(cudaStreamSynchronize(job.stream));
}

int main(int argc, char **argv)
{
	pthread_t thread;

	must(argc < 5 || argc % 2 == 0, "usage: MAX_BYTES RANKS_PER_HOST LIBRARY PLUGIN...");
	job.max_bytes = WEFT_MAX(strtoul(argv[1], NULL, 10), MAX_RANKS * sizeof(float));
	job.per_host = (int)strtol(argv[2], NULL, 10);
	job.ranks = (argc - 3) / 2 * job.per_host;
	MUST(job.ranks < 2 || job.ranks > MAX_RANKS);
	/* The libraries log to standard output, so that is joined to standard error. */
	MUST(!(job.answers = fdopen(dup(STDOUT_FILENO), "w")));
	MUST(dup2(STDERR_FILENO, STDOUT_FILENO) < 0);
	setvbuf(job.answers, NULL, _IOLBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	/* Connecting or growing the stack later could wait for the whole GPU, and so for another
	 * rank's kernel. */
	setenv("NCCL_RUNTIME_CONNECT", "0", 1);
	setenv("NCCL_SET_STACK_SIZE", "1", 1);
	setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 1);
	setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
	alarm(STEP_TIMEOUT_S);
	prepare_gpu();
	for (int i = 0; i < job.ranks; i++) {
		char **pair = argv + 3 + (ptrdiff_t)(i / job.per_host) * 2;

		load(&ranks[i], pair[0], pair[1]);
	}
	MUST(NCCL(ranks, ncclGetUniqueId)(&job.id));
	MUST(pthread_barrier_init(&job.barrier, NULL, (unsigned)job.ranks));
	for (int i = 1; i < job.ranks; i++)
		MUST(pthread_create(&thread, NULL, run_rank, &ranks[i]));
	run_rank(ranks);
}
