/* Starts the ranks of a job, lets them meet, and ends them all when one fails or none moves. */
#include "tests/programs/job.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Making contexts and loading kernels is slow while other jobs do the same. */
#define START_TIMEOUT_S 30

/* In memory that the supervisor and all ranks share. They are forks, so literals' addresses hold.
 */
static struct shared {
	pthread_barrier_t barrier;
	ncclUniqueId id;
	const char *_Atomic places[MAX_RANKS];
	_Atomic int begun; /* programs */
} *shared;

static const struct job *running;
static void *library;
static _Thread_local int own_number;

void reach(const char *place)
{
	shared->places[own_number] = place;
}

void fail(const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	printf("failed: rank %d: %s: %s\n", own_number, shared->places[own_number], text);
	_exit(1);
}

void note(const struct rank *self, const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (!self->number)
		printf("note: %s\n", text);
}

void *find_function(const char *name, const char *place)
{
	void *function = dlsym(library, name);

	reach(place);
	if (!function)
		fail("the library has no such function");
	return function;
}

void require_result(ncclResult_t result, ncclResult_t expected)
{
	const char *(*last_error)(ncclComm_t);

	if (result == expected)
		return;
	last_error = (const char *(*)(ncclComm_t))dlsym(library, "ncclGetLastError");
	fail("result %d, not %d: %s", result, expected, result ? last_error(NULL) : "no error");
}

void require_cuda(cudaError_t error)
{
	if (error)
		fail("%s", cudaGetErrorString(error));
}

void barrier(void)
{
	reach("barrier");
	pthread_barrier_wait(&shared->barrier);
}

ncclUniqueId share_id(const struct rank *self, int root, ncclUniqueId id)
{
	if (self->number == root)
		shared->id = id;
	barrier();
	id = shared->id;
	barrier();
	return id;
}

void be_late(const struct rank *self, int rank)
{
	if (self->number == rank)
		usleep(100 * 1000);
}

struct errand {
	void (*function)(void *arg);
	void *arg;
	int number;
};

static void *run_errand(void *arg)
{
	const struct errand *errand = arg;

	own_number = errand->number;
	errand->function(errand->arg);
	return NULL;
}

void on_new_thread(void (*function)(void *arg), void *arg)
{
	struct errand errand = { function, arg, own_number };
	pthread_t thread;

	REQUIRE(!pthread_create(&thread, NULL, run_errand, &errand));
	pthread_join(thread, NULL);
}

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void *run_rank(void *arg)
{
	struct rank *self = arg;

	own_number = self->number;
	rank_open(self);
	barrier();
	for (int i = 0; i < running->program_count; i++) {
		const struct program *program = running->programs[i];
		double start = seconds();

		if (!self->number) {
			printf("begin %s\n", program->name);
			shared->begun++;
		}
		barrier();
		program->run(self);
		rank_reset(self);
		barrier();
		if (!self->number)
			printf("passed %s in %.2f s\n", program->name, seconds() - start);
	}
	return NULL;
}

static void set_environment(int first_rank)
{
	const struct program *program = running->programs[0];
	char text[64];

	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	setenv("NCCL_IB_DISABLE", "1", 0);
	setenv("NCCL_RAS_ENABLE", "0", 1); /* Jobs would contend for its port. */
	setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 1);
	if (running->layout == THREADS) {
		/* Loading a kernel or growing the stacks would wait for another rank's kernel. */
		setenv("CUDA_MODULE_LOADING", "EAGER", 1);
		setenv("NCCL_SET_STACK_SIZE", "1", 1);
		setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
	}
	if (running->layout == HOSTS) {
		snprintf(text, sizeof(text), "host%d", first_rank / (program->ranks < 4 ? 1 : 2));
		setenv("NCCL_HOSTID", text, 1);
	}
#ifdef SIMULATED
	/* A simulated warp's stores are atomic only within its process, and LL128 depends on that.
	 */
	if (running->layout == PROCESSES)
		setenv("NCCL_PROTO", "^LL128", 1);
#endif
	if (program->setting)
		putenv((char *)program->setting);
}

/* The process ends by exit(), so that a library that crashes or hangs there fails. */
static _Noreturn void run_process(int first_rank, int count)
{
	static struct rank ranks[MAX_RANKS];
	pthread_t threads[MAX_RANKS];

	own_number = first_rank;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	set_environment(first_rank);
	reach("dlopen");
	library = dlopen(running->library, RTLD_NOW);
	if (!library)
		fail("%s", dlerror());
	for (int i = 0; i < count; i++)
		ranks[i] = (struct rank){ .number = first_rank + i,
					  .ranks = running->programs[0]->ranks,
					  .layout = running->layout };
	for (int i = 1; i < count; i++)
		REQUIRE(!pthread_create(&threads[i], NULL, run_rank, &ranks[i]));
	run_rank(ranks);
	for (int i = 1; i < count; i++)
		pthread_join(threads[i], NULL);
	reach("exit");
	exit(0);
}

/* Wait until all have exited well, one has not, or time is up. The pid of one that is gone is 0. */
static bool supervise(pid_t *pids, int count)
{
	double deadline = seconds() + START_TIMEOUT_S;
	int begun = 0, left = count, status;

	while (left) {
		pid_t pid = waitpid(-1, &status, WNOHANG);

		if (pid > 0) {
			for (int i = 0; i < count; i++)
				pids[i] = pids[i] == pid ? 0 : pids[i];
			if (WIFSIGNALED(status))
				printf("failed: %s\n", strsignal(WTERMSIG(status)));
			if (status)
				return false;
			left--;
		} else if (begun != shared->begun) {
			begun = shared->begun;
			deadline = seconds() + running->timeout_s;
		} else if (seconds() > deadline) {
			printf("failed: hang\n");
			return false;
		} else {
			usleep(5000);
		}
	}
	return true;
}

bool job_run(const struct job *job)
{
	int ranks = job->programs[0]->ranks, processes = job->layout == THREADS ? 1 : ranks;
	pid_t pids[MAX_RANKS] = { 0 };
	pthread_barrierattr_t across_processes;

	running = job;
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (shared == MAP_FAILED) {
		perror("mmap");
		return false;
	}
	pthread_barrierattr_init(&across_processes);
	pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &across_processes, (unsigned)ranks);
	for (int i = 0; i < ranks; i++)
		shared->places[i] = "start";
	for (int i = 0; i < processes; i++) {
		pids[i] = fork();
		REQUIRE(pids[i] >= 0);
		if (!pids[i])
			run_process(i, ranks / processes);
	}
	if (supervise(pids, processes))
		return true;
	for (int i = 0; i < ranks; i++)
		printf("rank %d was at %s\n", i, shared->places[i]);
	for (int i = 0; i < processes; i++)
		if (pids[i])
			kill(pids[i], SIGKILL);
	while (wait(NULL) > 0)
		;
	return false;
}
