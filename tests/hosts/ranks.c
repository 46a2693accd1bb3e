#include "tests/hosts/ranks.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"

#define GOT_ERROR_STATUS 7

struct board *board;
int rank;
ncclComm_t comm;

static struct forked {
	int log; /* a file in memory, or 0 */
	enum rank_end end;
} forked[MAX_RANKS];

void ranks_prepare(int count)
{
	if (!board)
		board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(board != MAP_FAILED && count <= MAX_RANKS);
	for (int i = 0; i < board->count; i++)
		if (forked[i].log)
			close(forked[i].log);
	memset(forked, 0, sizeof(forked));
	memset(board, 0, sizeof(*board));
	board->count = count;
	setenv("WEFT_DEVICE", "cpu", 1);
	setenv("NCCL_DEBUG", getenv("TEST_VERBOSE") ? "INFO" : "WARN", 0);
}

void ranks_fork(int number, rank_body *body)
{
	int log = memfd_create("log", MFD_CLOEXEC);
	char host[16];
	pid_t pid;

	fflush(NULL);
	pid = fork();
	MUST(log > 0 && pid >= 0);
	if (pid) {
		if (forked[number].log)
			close(forked[number].log);
		forked[number] = (struct forked){ .log = log };
		board->of[number].pid = pid;
		return;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	MUST(dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0);
	rank = number;
	snprintf(host, sizeof(host), "host%d", number);
	setenv("NCCL_HOSTID", host, 0);
	body();
	exit(EXIT_SUCCESS);
}

void ranks_start(int count, rank_body *body)
{
	ranks_prepare(count);
	for (int number = 0; number < count; number++) {
		lan_enter(number % 2 ? FAR : NEAR);
		ranks_fork(number, body);
	}
	lan_enter(NEAR);
}

const char *rank_log(int number)
{
	static char text[1 << 16];
	ssize_t len = forked[number].log ? pread(forked[number].log, text, sizeof(text) - 1, 0) : 0;

	text[WEFT_MAX(len, 0)] = '\0';
	return text;
}

void ranks_show(void)
{
	for (int number = 0; number < board->count; number++)
		fprintf(stderr, "--- rank %d, at step %d:\n%s", number, board->of[number].step,
			rank_log(number));
}

static _Noreturn void fail_because(int number, const char *what)
{
	char text[128];

	ranks_show();
	snprintf(text, sizeof(text), "rank %d %s", number, what);
	fail_test(text, __FILE__, __LINE__);
}

enum rank_end rank_poll(int number)
{
	enum rank_end *end = &forked[number].end;
	int status;

	if (*end != RANK_RUNS || waitpid(board->of[number].pid, &status, WNOHANG) <= 0)
		return *end;
	if (WIFEXITED(status) && WEXITSTATUS(status) == GOT_ERROR_STATUS)
		*end = RANK_GOT_ERROR;
	else
		*end = status ? RANK_BROKE : RANK_SUCCEEDED;
	if (strstr(rank_log(number), "Sanitizer"))
		*end = RANK_BROKE;
	return *end;
}

/* Wait until the rank has reached the step or has ended. */
static enum rank_end await_rank(int number, int step)
{
	uint64_t deadline = weft_now() + patience();

	while (rank_poll(number) == RANK_RUNS && board->of[number].step < step) {
		if (weft_now() > deadline)
			fail_because(number, "hangs");
		usleep(2000);
	}
	return rank_poll(number);
}

enum rank_end rank_await_end(int number)
{
	return await_rank(number, INT_MAX);
}

void rank_await(int number, int step)
{
	await_rank(number, step);
	if (board->of[number].step < step)
		fail_because(number, "has ended too soon");
}

void ranks_await(int step)
{
	for (int number = 0; number < board->count; number++)
		rank_await(number, step);
}

void ranks_release(int step)
{
	board->released = step;
}

void rank_kill(int number)
{
	MUST(rank_poll(number) == RANK_RUNS && !kill(board->of[number].pid, SIGKILL));
	board->marked_at = weft_now();
	await_rank(number, INT_MAX);
}

void rank_finish(int number)
{
	if (rank_await_end(number) != RANK_SUCCEEDED)
		fail_because(number, "has failed");
}

void ranks_finish(void)
{
	for (int number = 0; number < board->count; number++)
		rank_finish(number);
}

void rank_fails_with(int number, const char *const *facts)
{
	if (rank_await_end(number) != RANK_GOT_ERROR)
		fail_because(number, "has got no error");
	if (!has_facts(board->of[number].error, facts))
		fail_because(number, "has an error that lacks a fact");
}

static int count_awaiting(const struct weft_trace_comm *traced, uint64_t awaited)
{
	return traced->awaited == (int)awaited;
}

bool rank_is_traced_awaiting(int number, int awaited)
{
	return sum_over_comms(board->of[number].pid, count_awaiting, (uint64_t)awaited) > 0;
}

uint64_t largest_figure(void)
{
	uint64_t largest = 0;

	for (int number = 0; number < board->count; number++)
		largest = WEFT_MAX(largest, board->of[number].figure);
	return largest;
}

void set_timeouts(const char *seconds)
{
	setenv("WEFT_CONNECT_TIMEOUT", seconds, 1);
	setenv("WEFT_RETRY_TIMEOUT", seconds, 1);
}

void check_result(ncclResult_t result)
{
	struct rank_report *own = &board->of[rank];

	if (result == ncclSuccess)
		return;
	own->result = result;
	own->failed_at = weft_now();
	weft_text_copy(own->error, sizeof(own->error), ncclGetLastError(NULL));
	fprintf(stderr, "A call gave %d: %s\n", result, own->error);
	_exit(GOT_ERROR_STATUS);
}

void reach(int step)
{
	board->of[rank].step = step;
}

void pause_at(int step)
{
	reach(step);
	while (board->released < step)
		usleep(2000);
}

ncclUniqueId share_id(void)
{
	if (!rank && !board->has_id) {
		CALL(ncclGetUniqueId(&board->id));
		board->has_id = true;
	}
	while (!board->has_id)
		usleep(1000);
	return board->id;
}

void join(void)
{
	CALL(ncclCommInitRank(&comm, board->count, share_id(), rank));
}

void all_reduce(ncclComm_t on, size_t count)
{
	uint32_t *data = malloc(count * sizeof(*data));
	int own, ranks;

	MUST(data);
	CALL(ncclCommUserRank(on, &own));
	CALL(ncclCommCount(on, &ranks));
	for (size_t i = 0; i < count; i++)
		data[i] = (uint32_t)(i + 1) * (uint32_t)(own + 1);
	CALL(ncclAllReduce(data, data, count, ncclUint32, ncclSum, on, NULL));
	for (size_t i = 0; i < count; i++)
		MUST(data[i] == (uint32_t)(i + 1) * (uint32_t)(ranks * (ranks + 1) / 2));
	free(data);
}

void broadcast(ncclComm_t on, int root, size_t bytes, uint64_t seed)
{
	char *data = calloc(1, bytes);
	int own;

	MUST(data);
	CALL(ncclCommUserRank(on, &own));
	if (own == root)
		pattern_fill(data, bytes, seed);
	CALL(ncclBroadcast(data, data, bytes, ncclChar, root, on, NULL));
	MUST(pattern_holds(data, bytes, seed));
	free(data);
}

void run_small_job(void)
{
	join();
	all_reduce(comm, 50000);
	CALL(ncclCommDestroy(comm));
}

static int count_setup_msgs(const struct weft_trace_comm *traced, uint64_t unused)
{
	(void)unused;
	return (int)traced->setup_msgs;
}

uint64_t setup_msgs_sent(void)
{
	return (uint64_t)sum_over_comms(SELF, count_setup_msgs, 0);
}
