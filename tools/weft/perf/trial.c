/*
 * One timed exchange, driven as NCCL's proxy drives a plugin. There is one thread and a window of
 * requests each way. Only the oldest request is tested, and a receive has a whole slot however
 * short the message is.
 *
 * While the clock runs, only each message's size and stamps are checked. Afterwards the messages of
 * the last window are compared in full. Stamping or reading GPU memory would take copies that would
 * be timed too, so on a GPU each buffer keeps the stamps of its first message.
 */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tools/weft/perf/perf.h"
#include "tools/weft/perf/stamps.h"

#define SLOT_BYTES (512 * WEFT_KIB) /* a slot of NCCL's Simple protocol */

struct trial_flow {
	struct perf_buffer buffer;
	size_t stride;
	uint64_t count, posted, done;
	void *requests[PERF_MAX_WINDOW];
};

struct trial_run {
	const struct perf_link *link;
	const struct nccl_net_v11 *net;
	size_t size;
	unsigned window;
	struct trial_flow out, in;
	void *flush;   /* the open flush of the oldest receive, or NULL */
	char *scratch; /* space for two messages */
	uint64_t wrong;
};

static char *buffer_of(const struct trial_run *run, const struct trial_flow *flow, uint64_t message)
{
	return flow->buffer.data + message % run->window * flow->stride;
}

static bool open_flow(struct trial_run *run, struct trial_flow *flow, void *comm, size_t capacity)
{
	flow->stride = WEFT_ROUND_UP(WEFT_MAX(capacity, 1), 4096);
	if (!flow->count)
		return true;
	if (!perf_buffer_open(run->link, comm, flow->stride * run->window, &flow->buffer))
		return false;
	for (unsigned i = 0; i < run->window; i++) {
		struct weft_stager *gpu = flow->buffer.stager;
		char *host_data = gpu ? run->scratch : buffer_of(run, flow, i);
		uint64_t slot = flow == &run->out ? i : ~(uint64_t)i;

		perf_fill(host_data, run->size, slot);
		perf_stamp(host_data, run->size, slot);
		if (gpu &&
		    !perf_buffer_write(&flow->buffer, i * flow->stride, host_data, run->size))
			return false;
	}
	return true;
}

/* Post and test sends, until at most `limit` have been posted in all. */
static bool progress_sends(struct trial_run *run, uint64_t limit)
{
	struct trial_flow *out = &run->out;
	int done = 0, size;

	if (out->posted < limit && out->posted - out->done < run->window) {
		void **request = &out->requests[out->posted % run->window];
		char *data = buffer_of(run, out, out->posted);

		if (!out->buffer.stager)
			perf_stamp(data, run->size, out->posted);
		if (!perf_check(run->net->isend(out->buffer.comm, data, run->size, 0,
						out->buffer.mhandle, NULL, request),
				"isend"))
			return false;
		/* As in NCCL's proxy, a pass that posts a send tests none. */
		if (*request) {
			out->posted++;
			return true;
		}
	}
	if (out->done < out->posted &&
	    !perf_check(run->net->test(out->requests[out->done % run->window], &done, &size),
			"test"))
		return false;
	if (done)
		out->done++;
	return true;
}

/* A receive into a GPU's memory counts only once it has been flushed. */
static bool test_oldest_receive(struct trial_run *run)
{
	struct trial_flow *in = &run->in;
	void *data = buffer_of(run, in, in->done), *flush = run->flush;
	int done = 0, size = 0;

	if (!perf_check(run->net->test(flush ? flush : in->requests[in->done % run->window], &done,
				       &size),
			"test"))
		return false;
	if (!done)
		return true;
	run->flush = NULL;
	if (!flush && ((size_t)size != run->size ||
		       (!in->buffer.stager && !perf_has_stamps(data, run->size, in->done))))
		run->wrong++;
	if (!flush && in->buffer.stager &&
	    !perf_check(run->net->iflush(in->buffer.comm, 1, &data, &size, &in->buffer.mhandle,
					 &run->flush),
			"iflush"))
		return false;
	if (!run->flush)
		in->done++;
	return true;
}

static bool progress_receives(struct trial_run *run)
{
	struct trial_flow *in = &run->in;
	int tag = 0;

	if (in->posted < in->count && in->posted - in->done < run->window) {
		void **request = &in->requests[in->posted % run->window];
		void *data = buffer_of(run, in, in->posted), *phandle = NULL;

		*request = NULL;
		if (!perf_check(run->net->irecv(in->buffer.comm, 1, &data, &in->stride, &tag,
						&in->buffer.mhandle, &phandle, request),
				"irecv"))
			return false;
		if (*request)
			in->posted++;
	}
	return in->done == in->posted || test_oldest_receive(run);
}

/* In a ping-pong, the client sends first and each end then answers what it has received. */
static bool exchange(struct trial_run *run, bool ping_pong, bool client, uint64_t *samples)
{
	uint64_t last = weft_now(), timed = 0, seen = 0, idle = 0, first_ping = client ? 1 : 0;

	while (run->out.done < run->out.count || run->in.done < run->in.count) {
		uint64_t limit = ping_pong ? run->in.done + first_ping : UINT64_MAX;

		if (!progress_sends(run, WEFT_MIN(limit, run->out.count)) ||
		    !progress_receives(run))
			return false;
		idle = seen == run->out.done + run->in.done ? idle + 1 : 0;
		seen = run->out.done + run->in.done;
		if (run->link->yields && idle > PERF_POLLS_BEFORE_YIELD)
			sched_yield();
		if (samples && timed < run->in.done) {
			uint64_t now = weft_now();

			samples[timed++] = now - last;
			last = now;
		}
	}
	return true;
}

static bool compare_last_window(struct trial_run *run)
{
	struct weft_stager *gpu = run->in.buffer.stager;
	char *expected = run->scratch, *copy = expected + run->size + 8;

	for (uint64_t i = run->in.count - WEFT_MIN(run->in.count, run->window); i < run->in.count;
	     i++) {
		const char *data = perf_buffer_read(
			&run->in.buffer, i % run->window * run->in.stride, copy, run->size);

		if (!data)
			return false;
		perf_fill(expected, run->size, i % run->window);
		perf_stamp(expected, run->size, gpu ? i % run->window : i);
		if (memcmp(expected, data, run->size) != 0)
			run->wrong++;
	}
	return true;
}

void perf_outcome_start(struct perf_outcome *outcome)
{
	outcome->cpu_ns = weft_clock_read(CLOCK_PROCESS_CPUTIME_ID);
	outcome->elapsed_ns = weft_now();
}

void perf_outcome_stop(struct perf_outcome *outcome)
{
	outcome->elapsed_ns = weft_now() - outcome->elapsed_ns;
	outcome->cpu_ns = weft_clock_read(CLOCK_PROCESS_CPUTIME_ID) - outcome->cpu_ns;
}

bool perf_trial_run(struct perf_link *link, const struct perf_trial *trial,
		    struct perf_outcome *outcome, uint64_t *samples)
{
	struct trial_run run = {
		.link = link, .net = link->net, .size = trial->size, .window = trial->window
	};
	struct perf_counts counts;
	bool ok;

	run.scratch = malloc(2 * (run.size + 8));
	if (!run.scratch)
		return cli_fail("cannot allocate memory to check the data");
	if (trial->test != (link->client ? PERF_RECEIVE : PERF_SEND))
		run.out.count = trial->count;
	if (trial->test != (link->client ? PERF_SEND : PERF_RECEIVE))
		run.in.count = trial->count;
	perf_counts_read(link, trial, &counts);
	ok = open_flow(&run, &run.out, link->send_comm, run.size) &&
	     open_flow(&run, &run.in, link->recv_comm, WEFT_MAX(run.size, SLOT_BYTES)) &&
	     perf_link_barrier(link);
	perf_outcome_start(outcome);
	ok = ok && exchange(&run, trial->test == PERF_LATENCY, link->client, samples);
	perf_outcome_stop(outcome);
	perf_path_find(link, trial, &counts, &outcome->path);
	ok = ok && compare_last_window(&run);
	outcome->wrong = run.wrong;
	perf_buffer_close(link, &run.out.buffer);
	perf_buffer_close(link, &run.in.buffer);
	free(run.scratch);
	return ok;
}
