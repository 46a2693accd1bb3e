/*
 * One timed run of one-sided operations, driven as NCCL's proxy drives them. One thread keeps a
 * window of requests open, tests the oldest, and calls for progress after each batch and while
 * it waits. The target only calls for progress.
 *
 * The target of a stream does not learn when a put has landed, so it checks the last window once
 * the stream has ended. Whatever does learn of an arrival checks its stamps at that moment: a get,
 * and a ping-pong with signals. As in trial.c, a buffer on a GPU keeps the stamps of its first
 * message.
 */
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "net/rma.h"
#include "tools/weft/perf/perf.h"
#include "tools/weft/perf/stamps.h"

#define PAGE 4096
#define SETTLE_NS (300 * WEFT_USEC)
#define POLLS_BETWEEN_CHECKS 4096

/* The words of the signal region, which is always host memory so that the CPU can poll it. */
enum signal_word {
	ARRIVED,  /* how many of the peer's puts with a signal have taken effect */
	FINISHED, /* 1 once all the peer's operations have */
};

struct rma_run {
	struct perf_link *link;
	const struct perf_trial *trial;
	size_t size, stride;
	int peer;
	bool gets, ping_pong, signals;
	bool gives, takes; /* The data comes from this end's memory, or goes to it. */
	bool polls_data;   /* The last byte of a put tells of its arrival, as in ib_write_lat. */
	struct perf_buffer source, dest, words;
	uint64_t posted, done, wrong;
	uint64_t idle_polls; /* since a request last ended or a message last arrived */
	struct weft_rma_req *requests[PERF_MAX_WINDOW];
	char *scratch; /* space for two messages */
};

/* The core has logged the cause. */
static bool check(int err, const char *what)
{
	return !err || cli_fail("%s failed: %s", what, strerror(-err));
}

static bool open_group(struct perf_link *link)
{
	char own[WEFT_HANDLE_BYTES], peer[WEFT_HANDLE_BYTES];
	void *handles[2] = { link->client ? own : peer, link->client ? peer : own };

	return link->group || (check(weft_rma_open(link->device, own, &link->group),
				     "opening a one-sided group") &&
			       perf_link_send(link, own, sizeof(own)) &&
			       perf_link_recv(link, peer, sizeof(peer)) &&
			       check(weft_rma_join(link->group, handles, 2, !link->client, NULL),
				     "joining the one-sided group"));
}

static size_t offset_of(const struct rma_run *run, uint64_t message)
{
	return message % run->trial->window * run->stride;
}

/* It differs from that of the slot's previous message, and from the 0 of an unused slot. */
static char last_byte_of(uint64_t message)
{
	return (char)(1 + message % 255);
}

static void stamp(const struct rma_run *run, char *data, uint64_t message)
{
	perf_stamp(data, run->size, message);
	if (run->polls_data)
		data[run->size - 1] = last_byte_of(message);
}

/* A get's source is never changed, and neither is a GPU's. */
static uint64_t stamp_of(const struct rma_run *run, uint64_t message)
{
	return run->gets || run->link->gpu ? message % run->trial->window : message;
}

/* Both ends must register the same regions, even those that one of them does not use. */
static bool open_regions(struct rma_run *run)
{
	size_t len = run->trial->window * run->stride;

	return perf_region_open(run->link, run->gives ? len : PAGE, false, &run->source) &&
	       perf_region_open(run->link, run->takes ? len : PAGE, false, &run->dest) &&
	       perf_region_open(run->link, PAGE, true, &run->words);
}

static bool fill_slots(struct rma_run *run, struct perf_buffer *buffer)
{
	for (uint64_t i = 0; i < run->trial->window; i++) {
		char *data = buffer->stager ? run->scratch : buffer->data + offset_of(run, i);

		perf_fill(data, run->size, buffer == &run->source ? i : ~i);
		if (buffer == &run->source)
			stamp(run, data, i);
		else if (run->polls_data)
			data[run->size - 1] = 0;
		if (buffer->stager &&
		    !perf_buffer_write(buffer, offset_of(run, i), data, run->size))
			return false;
	}
	return true;
}

static void on_idle(struct rma_run *run)
{
	weft_rma_progress(run->link->group);
	if (++run->idle_polls > PERF_POLLS_BEFORE_YIELD && run->link->yields)
		sched_yield();
}

static bool await_request(struct rma_run *run, struct weft_rma_req *req)
{
	int err;

	while ((err = weft_rma_test(req)) == -EAGAIN)
		on_idle(run);
	return check(err, "a one-sided operation");
}

static bool flush(struct rma_run *run)
{
	struct weft_rma_req *req;

	return check(weft_rma_flush(run->link->group, run->peer, &req), "a flush") &&
	       await_request(run, req);
}

static bool signal_peer(struct rma_run *run, enum signal_word word, uint64_t value)
{
	const struct weft_rma_op op = { .rank = run->peer,
					.signal = run->words.region,
					.signal_offset = word * sizeof(uint64_t),
					.signal_value = value };
	struct weft_rma_req *req;

	return check(weft_rma_put(run->link->group, &op, &req), "a signal") &&
	       await_request(run, req);
}

/* The first use of a region takes a round trip, and that of a group also makes its connections. */
static bool warm_up(struct rma_run *run)
{
	const struct weft_rma_op op = { .rank = run->peer,
					.len = 1,
					.local = run->gets ? run->dest.region : run->source.region,
					.remote =
						run->gets ? run->source.region : run->dest.region };
	struct weft_rma_req *req;

	return check((run->gets ? weft_rma_get : weft_rma_put)(run->link->group, &op, &req),
		     "the first one-sided operation") &&
	       await_request(run, req) && signal_peer(run, ARRIVED, 0) && flush(run);
}

static bool post(struct rma_run *run, bool more)
{
	struct weft_rma_req **req = &run->requests[run->posted % run->trial->window];
	uint64_t message = run->posted++;
	size_t offset = offset_of(run, message);
	const struct weft_rma_op op = { .rank = run->peer,
					.len = run->size,
					.local = run->gets ? run->dest.region : run->source.region,
					.remote = run->gets ? run->source.region : run->dest.region,
					.local_offset = offset,
					.remote_offset = offset,
					.signal = run->signals ? run->words.region : NULL,
					.signal_offset = ARRIVED * sizeof(uint64_t),
					.signal_value = 1,
					.more = more };

	/* A get must replace stamps that are wrong. */
	if (!run->link->gpu)
		stamp(run, (run->gets ? run->dest.data : run->source.data) + offset,
		      run->gets ? ~message : message);
	if (run->gets)
		return check(weft_rma_get(run->link->group, &op, req), "a get");
	return check(weft_rma_put(run->link->group, &op, req), "a put");
}

static void check_stamps(struct rma_run *run, uint64_t message)
{
	if (!run->link->gpu && !perf_has_stamps(run->dest.data + offset_of(run, message), run->size,
						stamp_of(run, message)))
		run->wrong++;
}

static bool test_oldest(struct rma_run *run)
{
	int err = weft_rma_test(run->requests[run->done % run->trial->window]);

	if (err == -EAGAIN)
		on_idle(run);
	if (err)
		return err == -EAGAIN || check(err, run->gets ? "a get" : "a put");
	if (run->gets)
		check_stamps(run, run->done);
	run->done++;
	run->idle_polls = 0;
	return true;
}

/* Test until at most `open` requests are left. */
static bool drain(struct rma_run *run, uint64_t open)
{
	while (run->posted - run->done > open)
		if (!test_oldest(run))
			return false;
	return true;
}

/* Post the trial's operations in batches, and wait for them. */
static bool stream(struct rma_run *run)
{
	while (run->done < run->trial->count) {
		uint64_t batch = WEFT_MIN(run->trial->batch, run->trial->count - run->posted);

		if (batch && run->posted - run->done + batch <= run->trial->window) {
			while (batch--)
				if (!post(run, batch > 0))
					return false;
			weft_rma_progress(run->link->group);
		}
		if (!test_oldest(run))
			return false;
	}
	return true;
}

/* Nothing is open towards an origin, so only the control socket shows that it has ended. */
static bool peer_is_there(const struct rma_run *run)
{
	struct pollfd control = { .fd = run->link->control, .events = POLLRDHUP };

	if (poll(&control, 1, 0) > 0)
		return cli_fail("the other end of `weft perf` has gone; its output may say why");
	return check(weft_rma_error(run->link->group), "serving the other end");
}

static bool progress(struct rma_run *run, uint64_t polls)
{
	if (run->done < run->posted && !test_oldest(run))
		return false;
	on_idle(run);
	return polls % POLLS_BETWEEN_CHECKS || peer_is_there(run);
}

static uint64_t read_word(const struct rma_run *run, enum signal_word word)
{
	const _Atomic uint64_t *words = (const void *)run->words.data;

	return atomic_load_explicit(&words[word], memory_order_acquire);
}

static bool has_arrived(const struct rma_run *run, uint64_t message)
{
	const volatile char *data = run->dest.data + offset_of(run, message);

	if (run->polls_data)
		return data[run->size - 1] == last_byte_of(message);
	return read_word(run, ARRIVED) > message;
}

static bool await_message(struct rma_run *run, uint64_t message)
{
	for (uint64_t polls = 1; !has_arrived(run, message); polls++)
		if (!progress(run, polls))
			return false;
	run->idle_polls = 0;
	if (run->signals)
		check_stamps(run, message);
	return true;
}

/* A round trip is a get, or a put that the server answers with one of its own. */
static bool round_trip(struct rma_run *run, uint64_t message)
{
	bool client = run->link->client;

	if (run->gets)
		return post(run, false) && drain(run, 0);
	return (client || await_message(run, message)) && drain(run, run->trial->window - 1) &&
	       post(run, false) && (!client || await_message(run, message));
}

static bool originate(struct rma_run *run, uint64_t *samples)
{
	uint64_t count = run->trial->count, last = weft_now();

	if (!perf_tests[run->trial->test].latency)
		return stream(run);
	for (uint64_t i = 0; i < count; i++) {
		if (!round_trip(run, i))
			return false;
		if (samples) {
			uint64_t now = weft_now();

			samples[i] = now - last;
			last = now;
		}
	}
	return drain(run, 0);
}

static bool serve(struct rma_run *run)
{
	for (uint64_t polls = 1; !read_word(run, FINISHED); polls++)
		if (!progress(run, polls))
			return false;
	return true;
}

static bool compare_last_window(struct rma_run *run)
{
	char *expected = run->scratch, *copy = expected + run->size + 8;
	uint64_t count = run->trial->count, window = run->trial->window;

	for (uint64_t i = count - WEFT_MIN(count, window); i < count; i++) {
		const char *data = perf_buffer_read(&run->dest, offset_of(run, i), copy, run->size);

		if (!data)
			return false;
		perf_fill(expected, run->size, i % window);
		stamp(run, expected, stamp_of(run, i));
		if (memcmp(expected, data, run->size) != 0)
			run->wrong++;
	}
	if (read_word(run, ARRIVED) != (run->signals ? count : 0))
		run->wrong++;
	return true;
}

/*
 * Weft's thread has served this end while it waited or filled its slots. Polling sends that thread
 * back to sleep, so that the ends do not start the trial on one core while it has the other.
 */
static bool settle(struct rma_run *run)
{
	for (uint64_t end = weft_now() + SETTLE_NS; weft_now() < end;)
		on_idle(run);
	return perf_link_barrier(run->link);
}

/* A target stops polling once it sees FINISHED, so the last flush comes before that. */
static bool run_timed(struct rma_run *run, struct perf_outcome *outcome, uint64_t *samples)
{
	bool client = run->link->client, origin = client || run->ping_pong, ok;
	struct perf_counts counts;

	if ((origin && !warm_up(run)) || !perf_link_barrier(run->link) ||
	    (run->gives && !fill_slots(run, &run->source)) ||
	    (run->takes && !fill_slots(run, &run->dest)))
		return false;
	perf_counts_read(run->link, run->trial, &counts);
	if (!settle(run))
		return false;
	perf_outcome_start(outcome);
	ok = (!origin ||
	      (originate(run, samples) && flush(run) && signal_peer(run, FINISHED, 1))) &&
	     ((client && !run->ping_pong) || serve(run));
	perf_outcome_stop(outcome);
	perf_path_find(run->link, run->trial, &counts, &outcome->path);
	return ok;
}

bool perf_one_sided_run(struct perf_link *link, const struct perf_trial *trial,
			struct perf_outcome *outcome, uint64_t *samples)
{
	struct rma_run run = {
		.link = link,
		.trial = trial,
		.size = trial->size,
		.stride = WEFT_ROUND_UP(WEFT_MAX(trial->size, 1), PAGE),
		.peer = link->client,
		.gets = trial->test == PERF_GET || trial->test == PERF_GET_LATENCY,
		.ping_pong = trial->test == PERF_PUT_LATENCY || trial->test == PERF_SIGNAL_LATENCY,
		.signals = trial->test == PERF_SIGNAL || trial->test == PERF_SIGNAL_LATENCY,
		.polls_data = trial->test == PERF_PUT_LATENCY,
	};
	bool ok;

	run.gives = run.ping_pong || link->client != run.gets;
	run.takes = run.ping_pong || !run.gives;
	run.scratch = malloc(2 * (run.size + 8));
	if (!run.scratch)
		return cli_fail("cannot allocate memory to check the data");
	/* After the last barrier, neither end has an operation left on the other's regions. */
	ok = open_group(link) && open_regions(&run) && run_timed(&run, outcome, samples) &&
	     (!run.takes || compare_last_window(&run)) && perf_link_barrier(link);
	outcome->wrong = run.wrong;
	perf_buffer_close(link, &run.source);
	perf_buffer_close(link, &run.dest);
	perf_buffer_close(link, &run.words);
	free(run.scratch);
	return ok;
}
