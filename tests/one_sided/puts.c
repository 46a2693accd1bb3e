/* ncclPutSignal, ncclSignal and ncclWaitSignal. The programs run alike on NCCL and on libweft. */
#include <unistd.h>

#include "base/util.h"
#include "tests/one_sided/window.h"
#include "tests/support/pattern.h"

#define LARGEST (24 * MIB + 3)
#define GUARD_BYTES 64 /* on each side of a put, which must not change */
#define GUARD 0xa5
#define PIECES 5 /* the puts to each peer in a group */

/* The window is cut into slots: first the source, and then a target for each rank's puts. */
struct exchange {
	struct rank *self;
	struct window window;
	size_t slot_bytes, sent;
	uint64_t round;
};

static void exchange_open(struct rank *self, struct exchange *exchange, size_t largest)
{
	*exchange = (struct exchange){ .self = self, .slot_bytes = (largest / MIB + 1) * MIB };
	window_open(self, &exchange->window, (size_t)(self->ranks + 1) * exchange->slot_bytes);
}

/* The alignment varies with the length. */
static size_t target_offset(const struct exchange *exchange, int origin, size_t len)
{
	return (size_t)(origin + 1) * exchange->slot_bytes + GUARD_BYTES + len % 7;
}

static uint64_t seed_of(const struct exchange *exchange, int origin)
{
	return exchange->round * MAX_RANKS + (uint64_t)origin;
}

static int peer_at(const struct rank *self, int step)
{
	return (self->number + step) % self->ranks;
}

static void wait_for_peers(const struct exchange *exchange, int signals)
{
	const struct rank *self = exchange->self;
	ncclWaitSignalDesc_t waits[MAX_RANKS];

	for (int step = 1; step < self->ranks; step++)
		waits[step - 1] =
			(ncclWaitSignalDesc_t){ .opCnt = signals, .peer = peer_at(self, step) };
	NCCL(ncclWaitSignal, self->ranks - 1, waits, exchange->window.comm, self->stream);
}

static void put_part(const struct exchange *exchange, int peer, size_t len, size_t from, size_t to)
{
	const struct window *window = &exchange->window;

	NCCL(ncclPutSignal, window->base + from, to - from, ncclUint8, peer, window->handle,
	     target_offset(exchange, exchange->self->number, len) + from, 0, 0, 0, window->comm,
	     exchange->self->stream);
}

/*
 * Only signals order the ranks: one says that the targets are ready, and the others come with the
 * puts. The stream spoils the source straight after its put, and reads the targets straight after
 * its wait. So a signal that comes early or twice shows as wrong data.
 */
static void enqueue_round(const struct exchange *exchange, size_t len, int pieces)
{
	const struct window *window = &exchange->window;
	const struct rank *self = exchange->self;

	CUDA(cudaMemcpyAsync(window->base, window->host, len, cudaMemcpyDefault, self->stream));
	CUDA(cudaMemsetAsync(window->base + exchange->slot_bytes, GUARD,
			     window->bytes - exchange->slot_bytes, self->stream));
	for (int step = 1; step < self->ranks; step++)
		NCCL(ncclSignal, peer_at(self, step), 0, 0, 0, window->comm, self->stream);
	wait_for_peers(exchange, 1);
	if (pieces > 1)
		NCCL(ncclGroupStart);
	for (size_t piece = 0; piece < (size_t)pieces; piece++)
		for (int step = 1; step < self->ranks; step++)
			put_part(exchange, peer_at(self, step), len, len * piece / (size_t)pieces,
				 len * (piece + 1) / (size_t)pieces);
	if (pieces > 1)
		NCCL(ncclGroupEnd);
	CUDA(cudaMemsetAsync(window->base, 0, len, self->stream));
	wait_for_peers(exchange, pieces);
	for (int step = 1; step < self->ranks; step++) {
		size_t at = target_offset(exchange, peer_at(self, step), len) - GUARD_BYTES;

		CUDA(cudaMemcpyAsync(window->host + at, window->base + at,
				     len + 2 * (size_t)GUARD_BYTES, cudaMemcpyDefault,
				     self->stream));
	}
}

static void begin_round(struct exchange *exchange, size_t len)
{
	exchange->round++;
	exchange->sent += len * (size_t)(exchange->self->ranks - 1);
	pattern_fill(exchange->window.host, len, seed_of(exchange, exchange->self->number));
}

static void check_round(const struct exchange *exchange, size_t len)
{
	const struct rank *self = exchange->self;

	CUDA(cudaStreamSynchronize(self->stream));
	for (int step = 1; step < self->ranks; step++) {
		int origin = peer_at(self, step);
		const char *got = exchange->window.host + target_offset(exchange, origin, len);

		if (!pattern_holds(got, len, seed_of(exchange, origin)))
			fail("rank %d's put of %zu bytes was wrong at its signal", origin, len);
		if (!all_bytes_are(got - GUARD_BYTES, GUARD_BYTES, GUARD) ||
		    !all_bytes_are(got + len, GUARD_BYTES, GUARD))
			fail("rank %d's put of %zu bytes changed others", origin, len);
	}
}

static void run_round(struct exchange *exchange, size_t len, int pieces)
{
	begin_round(exchange, len);
	enqueue_round(exchange, len, pieces);
	check_round(exchange, len);
}

PROGRAM(put_sizes, .ranks = 2, .layouts = HOSTS)
{
	static const size_t sizes[] = { 1,     3,       8,       100,     4096,   4099,
					65537, MIB / 2, MIB + 5, 4 * MIB, LARGEST };
	struct exchange exchange;

	exchange_open(self, &exchange, LARGEST);
	for (size_t i = 0; i < 8 * WEFT_ARRAY_SIZE(sizes); i++)
		run_round(&exchange, sizes[i % WEFT_ARRAY_SIZE(sizes)], 1);
	window_close(self, &exchange.window, exchange.sent);
}

PROGRAM(put_groups, .ranks = 3, .layouts = HOSTS)
{
	struct exchange exchange;

	exchange_open(self, &exchange, 4 * MIB + PIECES);
	for (int round = 0; round < 60; round++)
		run_round(&exchange, (4 * MIB >> round % 20) + PIECES, PIECES);
	window_close(self, &exchange.window, exchange.sent);
}

/* Calls that are not captured come between the replays. */
PROGRAM(put_graph, .ranks = 2, .layouts = HOSTS)
{
	const size_t len = 2 * MIB + 1;
	struct exchange exchange;
	struct graph graph;

	exchange_open(self, &exchange, len);
	run_round(&exchange, len, 1);
	capture_begin(self);
	enqueue_round(&exchange, len, PIECES);
	graph = capture_end(self);
	for (int round = 0; round < 60; round++) {
		begin_round(&exchange, len);
		CUDA(cudaGraphLaunch(graph.exec, self->stream));
		check_round(&exchange, len);
		if (round % 10 == 0)
			run_round(&exchange, 1000, 1);
	}
	graph_destroy(graph);
	window_close(self, &exchange.window, exchange.sent);
}

/*
 * NCCL's host RMA drops errors, so all that shows is Weft's log. It has a second for that, after a
 * second in which the peer's process ends.
 */
PROGRAM(put_to_dead_peer, .ranks = 2, .layouts = HOSTS)
{
	struct exchange exchange;

	exchange_open(self, &exchange, MIB);
	run_round(&exchange, MIB, 1);
	outlive_peers(self);
	sleep(1);
	put_part(&exchange, 1, MIB, 0, MIB);
	sleep(1);
	end_survivor("put_to_dead_peer");
}
