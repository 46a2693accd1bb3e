#include "tests/sim/fibres.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#define STACK_BYTES (32 << 10)
#define LINE_WORDS 16

struct barrier {
	unsigned arrived, round;
	bool any, result;
};

struct sim_block {
	struct barrier all, warps[SIM_THREADS / SIM_WARP], named[15];
	void *shared;
};

/*
 * A fibre starts from a ucontext, and every later switch is a jump. swapcontext() would make a
 * system call for the signal mask at each switch, which takes most of a kernel's time. The jumps
 * are the compiler's, because the sanitizers and _FORTIFY_SOURCE forbid libc's between stacks.
 */
typedef void *jump_buffer[5];

struct fibre {
	ucontext_t start;
	jump_buffer resume_at;
	bool started;
	unsigned block, thread;
	const struct barrier *waits_at;
	unsigned round;
	bool done;
	_Alignas(16) char stack[STACK_BYTES];
};

static _Thread_local struct {
	jump_buffer scheduler;
	struct fibre *current;
	struct sim_block *blocks;
	unsigned block_count, thread_count;
	bool moved;
	void (*body)(const void *arguments);
	const void *arguments;
	const uint64_t *line; /* that the running warp has loaded since it was resumed, or NULL */
	uint64_t line_words[LINE_WORDS];
} grid;

unsigned sim_thread_number(void)
{
	return grid.current->thread;
}

unsigned sim_thread_count(void)
{
	return grid.thread_count;
}

unsigned sim_block_number(void)
{
	return grid.current->block;
}

unsigned sim_block_count(void)
{
	return grid.block_count;
}

void *sim_shared(size_t bytes)
{
	void **shared = &grid.blocks[grid.current->block].shared;

	if (!*shared) {
		*shared = malloc(bytes);
		if (*shared)
			memset(*shared, 0xa5, bytes);
	}
	return *shared;
}

/* The jump must not be in the function that calls __builtin_setjmp(). */
__attribute__((noinline)) static _Noreturn void jump_to(jump_buffer target)
{
	__builtin_longjmp(target, 1);
}

void sim_yield(void)
{
	if (!__builtin_setjmp(grid.current->resume_at))
		jump_to(grid.scheduler);
}

bool sim_any(bool value, bool warp)
{
	struct fibre *self = grid.current;
	struct sim_block *block = &grid.blocks[self->block];
	struct barrier *barrier = warp ? &block->warps[self->thread / SIM_WARP] : &block->all;

	self->waits_at = barrier;
	self->round = barrier->round;
	barrier->any |= value;
	barrier->arrived++;
	if (barrier->arrived == (warp ? SIM_WARP : grid.thread_count)) {
		*barrier = (struct barrier){ .round = barrier->round + 1, .result = barrier->any };
		if (!warp)
			grid.moved = true;
	}
	sim_yield();
	self->waits_at = NULL;
	return barrier->result;
}

void sim_named_barrier(unsigned number, unsigned warps, bool waits)
{
	struct fibre *self = grid.current;
	struct barrier *barrier = &grid.blocks[self->block].named[number];

	self->round = barrier->round;
	if (++barrier->arrived == warps * SIM_WARP) {
		*barrier = (struct barrier){ .round = barrier->round + 1 };
		grid.moved = true;
	}
	self->waits_at = waits ? barrier : NULL;
	sim_yield();
	self->waits_at = NULL;
}

/*
 * A warp's threads run in order, so a line is stored front to back. It is loaded back to front, and
 * only once for all the threads, since the writer may be in another process and run meanwhile.
 */
void sim_load_line(const void *at, uint64_t out[2])
{
	size_t word = (uintptr_t)at / sizeof(uint64_t) % LINE_WORDS;
	const uint64_t *line = (const uint64_t *)at - word;

	if (grid.line != line)
		for (int i = LINE_WORDS - 1; i >= 0; i--)
			grid.line_words[i] = __atomic_load_n(line + i, __ATOMIC_ACQUIRE);
	grid.line = line;
	out[0] = grid.line_words[word];
	out[1] = grid.line_words[word + 1];
}

static void run_fibre(void)
{
	grid.body(grid.arguments);
	grid.current->done = true;
	jump_to(grid.scheduler);
}

/* Run the fibre until it yields or ends. */
static void resume_fibre(struct fibre *fibre)
{
	grid.current = fibre;
	if (__builtin_setjmp(grid.scheduler))
		return;
	if (fibre->started)
		jump_to(fibre->resume_at);
	fibre->started = true;
	setcontext(&fibre->start);
}

static void prepare(struct fibre *fibre, unsigned block, unsigned thread)
{
	getcontext(&fibre->start);
	fibre->start.uc_stack = (stack_t){ .ss_sp = fibre->stack, .ss_size = STACK_BYTES };
	fibre->start.uc_link = NULL;
	makecontext(&fibre->start, run_fibre, 0);
	fibre->block = block;
	fibre->thread = thread;
	fibre->waits_at = NULL;
	fibre->started = false;
	fibre->done = false;
}

/*
 * Resume each fibre of a warp that is ready. They are chosen beforehand, so the fibres that a
 * barrier releases all go on in the same round. Returns how many ended.
 */
static unsigned resume_warp(struct fibre *warp)
{
	unsigned ready = 0, ended = 0;

	grid.line = NULL;
	for (unsigned i = 0; i < SIM_WARP; i++)
		if (!warp[i].done &&
		    (!warp[i].waits_at || warp[i].waits_at->round != warp[i].round))
			ready |= 1u << i;
	for (; ready; ready &= ready - 1) {
		resume_fibre(&warp[__builtin_ctz(ready)]);
		if (grid.current->done)
			ended++;
	}
	return ended;
}

/*
 * The grids of a process take turns by rounds, since they share the counts in sim_watch. Every
 * second launch runs each block's warps in reverse order.
 */
void sim_run_grid(unsigned blocks, unsigned warps, void (*body)(const void *arguments),
		  const void *arguments)
{
	static pthread_mutex_t round_lock = PTHREAD_MUTEX_INITIALIZER;
	static _Thread_local unsigned launches;
	unsigned threads = warps * SIM_WARP < SIM_THREADS ? warps * SIM_WARP : SIM_THREADS;
	unsigned count = blocks * threads, left = count, idle = 0;
	struct fibre *fibres = malloc(count * sizeof(*fibres));

	grid = (__typeof__(grid)){ .blocks = calloc(blocks, sizeof(*grid.blocks)),
				   .block_count = blocks,
				   .thread_count = threads,
				   .body = body,
				   .arguments = arguments };
	if (!fibres || !grid.blocks)
		abort();
	launches++;
	for (unsigned i = 0; i < count; i++) {
		unsigned first = i % threads - i % SIM_WARP; /* thread of the warp */

		if (launches % 2 == 0)
			first = threads - SIM_WARP - first;
		prepare(&fibres[i], i / threads, first + i % SIM_WARP);
	}
	while (left) {
		grid.moved = false;
		pthread_mutex_lock(&round_lock);
		for (unsigned i = 0; i < count; i += SIM_WARP)
			left -= resume_warp(&fibres[i]);
		pthread_mutex_unlock(&round_lock);
		idle = grid.moved ? 0 : idle + 1;
		if (idle > 2000)
			usleep(200);
		else if (idle > 2)
			sched_yield();
	}
	for (unsigned i = 0; i < blocks; i++)
		free(grid.blocks[i].shared);
	free(grid.blocks);
	free(fibres);
}
