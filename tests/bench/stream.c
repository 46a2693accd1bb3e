/*
 * One end of a checked stream that NCCL's proxy might send, for networks.py:
 *
 *   stream-bench send|receive LIBRARY TABLE DEVICE BYTES SECONDS
 *
 * TABLE is ncclNetPlugin_v11 for a plugin, or one of NCCL's own. The receiver prints its handle,
 * which the sender reads. At the end it prints the table's name, Mbit/s, the longest stall in ms,
 * and the share of the bytes that crossed simulated spines.
 *
 * The receiver sets the simulated network up from SIM_SPINES, a list of Mbit/s. From the first
 * message on it delays by SIM_DELAY_MS, and with SIM_PAUSE_MS the network pauses for so long after
 * each second of work.
 */
#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/bench/nccl_table.h"
#include "tests/sim/sim.h"
#include "tests/support/env.h"
#include "tests/support/pattern.h"

#define MUST(call) must(!(call), #call)
#define WINDOW 8

static const struct nccl_net_v11 *net;
static void *comm, *mr, *requests[WINDOW];
static char *memory;
static size_t bytes;
static FILE *results; /* The standard output, which logs must not use. */

static void must(bool condition, const char *call)
{
	if (!condition) {
		fprintf(stderr, "stream-bench: %s failed\n", call);
		_exit(1);
	}
}

static void set_up_network(void)
{
	struct sim_fabric *fabric = sim_fabric();
	char *rates = getenv("SIM_SPINES");

	sim_lock();
	for (fabric->spine_count = 0; rates && *rates && fabric->spine_count < SIM_SPINES;)
		fabric->spines[fabric->spine_count++].mbps = (uint32_t)strtoul(rates, &rates, 10);
	sim_unlock();
}

static void connect_ends(bool sender, int device)
{
	void *ctx = NULL, *listen_comm, *dev_comm = NULL;
	char handle[NCCL_NET_HANDLE_BYTES] = "";

	MUST(net->init(&ctx, 0, &(struct nccl_net_config){ -1 }, NULL, NULL));
	if (sender) {
		MUST(fread(handle, sizeof(handle), 1, stdin) != 1);
	} else {
		MUST(net->listen(ctx, device, handle, &listen_comm));
		MUST(fwrite(handle, sizeof(handle), 1, results) != 1 || fflush(results));
	}
	for (; !comm; usleep(100))
		MUST(sender ? net->connect(ctx, device, handle, &comm, &dev_comm)
			    : net->accept(listen_comm, &comm, &dev_comm));
	memory = calloc(WINDOW, bytes);
	MUST(!memory || net->reg_mr(comm, memory, WINDOW * bytes, NCCL_PTR_HOST, &mr));
}

/* A message of 8 bytes ends the stream. */
static void send_for(uint64_t ns)
{
	uint64_t until = weft_now() + ns, filled = 0, posted = 0, done = 0, end = UINT64_MAX;

	while (done < end) {
		int is_done = 0, size;

		if (posted < WEFT_MIN(done + WINDOW, end)) {
			char *data = memory + posted % WINDOW * bytes;
			bool last = weft_now() >= until;

			if (filled == posted)
				pattern_fill(data, bytes, filled++);
			MUST(net->isend(comm, data, last ? 8 : bytes, 0, mr, NULL,
					&requests[posted % WINDOW]));
			if (requests[posted % WINDOW] && ++posted && last)
				end = posted;
		}
		MUST(done < posted && net->test(requests[done % WINDOW], &is_done, &size));
		done += (uint64_t)is_done;
		sched_yield();
	}
	getchar(); /* The receiver has yet to finish. */
}

static void pause_network_if_due(uint64_t start, uint64_t now)
{
	struct sim_fabric *fabric = sim_fabric();

	if (now >= WEFT_MAX(start, fabric->paused_until) + WEFT_SEC && getenv("SIM_PAUSE_MS"))
		fabric->paused_until = now + number_from("SIM_PAUSE_MS", 0) * WEFT_MSEC;
}

/* The rate is that of the messages which arrive in the given time, from the first one on. */
static void receive_for(uint64_t ns)
{
	uint64_t start = 0, last = 0, longest = 0, posted = 0, done = 0, counted = 0, by_spines = 0;

	for (int size = 0; size != 8;) {
		void *data = memory + posted % WINDOW * bytes, *phandle = NULL;
		int is_done = 0, tag = 0;
		uint64_t now;

		if (posted < done + WINDOW) {
			requests[posted % WINDOW] = NULL;
			MUST(net->irecv(comm, 1, &data, &bytes, &tag, &mr, &phandle,
					&requests[posted % WINDOW]));
			posted += requests[posted % WINDOW] != NULL;
		}
		MUST(done < posted && net->test(requests[done % WINDOW], &is_done, &size));
		now = weft_now();
		if (start)
			pause_network_if_due(start, now);
		if (!is_done) {
			size = 0;
			sched_yield();
			continue;
		}
		MUST(!pattern_holds(memory + done % WINDOW * bytes, (size_t)size, done));
		counted += start && now < start + ns;
		longest = start ? WEFT_MAX(longest, now - last) : 0;
		if (!start) {
			start = now;
			sim_fabric()->delay_ns = number_from("SIM_DELAY_MS", 0) * WEFT_MSEC;
		}
		last = now;
		done++;
	}
	for (int i = 0; i < SIM_SPINES; i++)
		by_spines += sim_fabric()->spines[i].bytes;
	fprintf(results, "%s %.2f %.0f %.3f\n", net->name,
		(double)(counted * bytes) * 8000 / (double)ns, (double)longest / WEFT_MSEC,
		(double)by_spines / (double)((done - 1) * bytes));
	fflush(results);
}

int main(int argc, char **argv)
{
	bool sender = argc == 7 && !strcmp(argv[1], "send");
	uint64_t ns;

	must(argc == 7, "stream-bench send|receive LIBRARY TABLE DEVICE BYTES SECONDS");
	results = fdopen(dup(STDOUT_FILENO), "w");
	MUST(!results || dup2(STDERR_FILENO, STDOUT_FILENO) < 0);
	if (!strcmp(argv[3], "ncclNetPlugin_v11"))
		net = dlsym(dlopen(argv[2], RTLD_NOW), argv[3]);
	else
		net = nccl_table(argv[2], argv[3]);
	bytes = strtoul(argv[5], NULL, 10);
	ns = strtoul(argv[6], NULL, 10) * WEFT_SEC;
	MUST(!net);
	if (!sender)
		set_up_network();
	connect_ends(sender, (int)strtol(argv[4], NULL, 10));
	if (sender)
		send_for(ns);
	else
		receive_for(ns);
	_exit(0);
}
