/*
 * One timed exchange, driven the way NCCL's proxy drives a plugin: one thread, a window of
 * requests each way, only the oldest tested, and slot-sized receives however short the message.
 *
 * Comparing every byte would cost more than moving it. So while the clock runs, each message's
 * size is checked, and stamps that name it at its ends and every 64 KiB; afterwards, the messages
 * of the last window are compared in full.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "tools/weft/perf/perf.h"

#define SLOT_BYTES (512 * WEFT_KIB) /* of NCCL's Simple protocol */
#define STAMP_EVERY (64 * WEFT_KIB)

struct flow {
	void *comm, *mhandle;
	char *memory;
	size_t stride;
	uint64_t count, posted, done;
	void *requests[PERF_MAX_WINDOW];
};

struct run {
	const struct nccl_net_v11 *net;
	size_t size;
	unsigned window;
	struct flow out, in;
	uint64_t wrong;
};

static uint64_t mix(uint64_t a, uint64_t b)
{
	return ((a + 1) * UINT64_C(0x9e3779b97f4a7c15) ^ b) * UINT64_C(0xbf58476d1ce4e5b9) >> 7;
}

static void fill(char *data, size_t size, uint64_t slot)
{
	uint64_t word = mix(slot, size);

	/* Buffers are rounded up, so the last word may overhang. */
	for (size_t at = 0; at < size; at += sizeof(word), word += UINT64_C(0x9e3779b97f4a7c15))
		memcpy(data + at, &word, sizeof(word));
}

/* The offset of the stamp after the one at `at`, or size after the last. */
static size_t next_stamp(size_t at, size_t size)
{
	if (at + 16 > size)
		return size;
	return at + STAMP_EVERY + 16 <= size ? at + STAMP_EVERY : size - 8;
}

static void stamp(char *data, size_t size, uint64_t message)
{
	for (size_t at = 0; at < size; at = next_stamp(at, size))
		memcpy(data + at, &(uint64_t){ mix(message, at) }, WEFT_MIN(size, 8));
}

static bool has_stamps(const char *data, size_t size, uint64_t message)
{
	for (size_t at = 0; at < size; at = next_stamp(at, size))
		if (memcmp(data + at, &(uint64_t){ mix(message, at) }, WEFT_MIN(size, 8)) != 0)
			return false;
	return true;
}

static char *buffer_of(const struct run *run, const struct flow *flow, uint64_t message)
{
	return flow->memory + message % run->window * flow->stride;
}

static bool open_flow(struct run *run, struct flow *flow, void *comm, size_t room)
{
	void *memory;

	flow->comm = comm;
	flow->stride = WEFT_ROUND_UP(WEFT_MAX(room, 1), 4096);
	if (!flow->count)
		return true;
	memory = mmap(NULL, flow->stride * run->window, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED) {
		cli_error(CLI_FAILED, "cannot allocate %u buffers of %zu bytes; lower --window",
			  run->window, room);
		return false;
	}
	flow->memory = memory;
	for (unsigned i = 0; i < run->window; i++)
		fill(buffer_of(run, flow, i), run->size, flow == &run->out ? i : ~(uint64_t)i);
	return perf_check(run->net->reg_mr(comm, memory, flow->stride * run->window, NCCL_PTR_HOST,
					   &flow->mhandle),
			  "regMr");
}

static void close_flow(struct run *run, struct flow *flow)
{
	if (flow->mhandle)
		run->net->dereg_mr(flow->comm, flow->mhandle);
	if (flow->memory)
		munmap(flow->memory, flow->stride * run->window);
}

/* At most limit messages may have been sent in all. */
static bool drive_out(struct run *run, uint64_t limit)
{
	struct flow *out = &run->out;
	int done = 0, size;

	if (out->posted < limit && out->posted - out->done < run->window) {
		void **request = &out->requests[out->posted % run->window];
		char *data = buffer_of(run, out, out->posted);

		stamp(data, run->size, out->posted);
		if (!perf_check(run->net->isend(out->comm, data, run->size, 0, out->mhandle, NULL,
						request),
				"isend"))
			return false;
		out->posted += *request != NULL;
	}
	if (out->done < out->posted &&
	    !perf_check(run->net->test(out->requests[out->done % run->window], &done, &size),
			"test"))
		return false;
	out->done += done != 0;
	return true;
}

static bool drive_in(struct run *run)
{
	struct flow *in = &run->in;
	int done = 0, size, tag = 0;

	if (in->posted < in->count && in->posted - in->done < run->window) {
		void **request = &in->requests[in->posted % run->window];
		void *data = buffer_of(run, in, in->posted), *phandle = NULL;

		*request = NULL;
		if (!perf_check(run->net->irecv(in->comm, 1, &data, &in->stride, &tag, &in->mhandle,
						&phandle, request),
				"irecv"))
			return false;
		in->posted += *request != NULL;
	}
	if (in->done < in->posted &&
	    !perf_check(run->net->test(in->requests[in->done % run->window], &done, &size), "test"))
		return false;
	if (done) {
		run->wrong += (size_t)size != run->size ||
			      !has_stamps(buffer_of(run, in, in->done), run->size, in->done);
		in->done++;
	}
	return true;
}

/* In a ping-pong, the client sends first and each end then answers what it has received. */
static bool exchange(struct run *run, bool ping_pong, bool client, uint64_t *samples)
{
	uint64_t last = weft_now(), timed = 0;

	while (run->out.done < run->out.count || run->in.done < run->in.count) {
		uint64_t limit = ping_pong ? run->in.done + client : UINT64_MAX;

		if (!drive_out(run, WEFT_MIN(limit, run->out.count)) || !drive_in(run))
			return false;
		if (samples && timed < run->in.done) {
			uint64_t now = weft_now();

			samples[timed++] = now - last;
			last = now;
		}
	}
	return true;
}

static bool compare_last_window(struct run *run)
{
	char *expected = malloc(run->size + 8);

	if (!expected)
		return !cli_error(CLI_FAILED, "cannot allocate memory to check the data");
	for (uint64_t i = run->in.count - WEFT_MIN(run->in.count, run->window); i < run->in.count;
	     i++) {
		fill(expected, run->size, i % run->window);
		stamp(expected, run->size, i);
		run->wrong += memcmp(expected, buffer_of(run, &run->in, i), run->size) != 0;
	}
	free(expected);
	return true;
}

bool perf_trial_run(struct perf_link *link, const struct perf_trial *trial,
		    struct perf_outcome *outcome, uint64_t *samples)
{
	struct run run = { .net = link->net, .size = trial->size, .window = trial->window };
	char ready = 0;
	bool ok;

	run.out.count = trial->test == (link->client ? PERF_RECEIVE : PERF_SEND) ? 0 : trial->count;
	run.in.count = trial->test == (link->client ? PERF_SEND : PERF_RECEIVE) ? 0 : trial->count;
	ok = open_flow(&run, &run.out, link->send_comm, run.size) &&
	     open_flow(&run, &run.in, link->recv_comm, WEFT_MAX(run.size, SLOT_BYTES)) &&
	     perf_control_send(link->control, &ready, 1) &&
	     perf_control_recv(link->control, &ready, 1);
	outcome->cpu_ns = weft_clock_read(CLOCK_PROCESS_CPUTIME_ID);
	outcome->elapsed_ns = weft_now();
	ok = ok && exchange(&run, trial->test == PERF_LATENCY, link->client, samples);
	outcome->elapsed_ns = weft_now() - outcome->elapsed_ns;
	outcome->cpu_ns = weft_clock_read(CLOCK_PROCESS_CPUTIME_ID) - outcome->cpu_ns;
	ok = ok && compare_last_window(&run);
	outcome->wrong = run.wrong;
	close_flow(&run, &run.out);
	close_flow(&run, &run.in);
	return ok;
}
