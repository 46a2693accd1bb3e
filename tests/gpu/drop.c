/* The plugin's drop from RDMA to TCP, into the memory of a real GPU whose kernel is polling it. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/gpu/adapter.h"
#include "tests/gpu/poll.h"
#include "tests/support/counters.h"

#define BYTES (512 * KIB)

static uint32_t words[BYTES / 4];
static unsigned *wrong; /* on the GPU, for poll_launch() */
static _Atomic bool done;

static void setup(void)
{
	gpu_setup();
	wrong = gpu_upload(&(unsigned){ 0 }, sizeof(*wrong));
}

TestSuite(drop, .init = setup);

static void fill_words(uint32_t message, uint32_t line, uint32_t bytes)
{
	for (uint32_t at = 0; at < bytes / 4; at++)
		words[at] = poll_word(message, line, at);
}

static unsigned count_wrong(void)
{
	unsigned count;

	CUDA(cudaStreamSynchronize(gpu_stream(0)));
	gpu_copy(&count, wrong, sizeof(count));
	return count;
}

Test(drop, the_kernel_would_see_a_flag_that_came_first)
{
	char *buffer = gpu_upload(words, BYTES);

	CUDA(poll_launch(buffer, 512, 1, POLL_LL128_LINE, wrong, gpu_stream(0)));
	fill_words(1, POLL_LL128_LINE, 512);
	/* Copy only the flags, which are the last 8 bytes of each line. */
	for (size_t at = 120; at < 512; at += 128)
		gpu_copy(buffer + at, (char *)words + at, 8);
	cr_assert_gt(count_wrong(), 0);
}

static void *flap_ports(void *arg)
{
	uint64_t random = 1;

	while (!done) {
		usleep(300000 + (unsigned)random_below(&random, 100000));
		adapters_set_ports(false);
		usleep((unsigned)random_below(&random, 200000));
		adapters_set_ports(true);
	}
	return arg;
}

static void move_buffer_to_gpu(struct end *end)
{
	MUST(net_dereg(end->net, end->comm, end->mhandle) == OK);
	end->memory = gpu_upload(words, BYTES);
	MUST(net_reg(end->net, end->comm, end->memory, BYTES, GPU_MEMORY, &end->mhandle) == OK);
}

Test(drop, no_flag_overtakes_its_data_while_the_ports_flap)
{
	uint64_t random = 2, bytes = 0;
	uint32_t message = 0;
	struct lanes lanes;
	struct pair pair;
	pthread_t thread;

	adapters_add(ON_GPUS_SWITCH);
	setenv("WEFT_STALL_MS", "40", 1);
	connect_named(&pair, newest_net(), "a", "b", BYTES);
	move_buffer_to_gpu(&pair.tx);
	move_buffer_to_gpu(&pair.rx);
	MUST(!pthread_create(&thread, NULL, flap_ports, NULL));
	DURING(8000 / (unsigned)WEFT_MIN(gpu_sample(), 4)) {
		uint32_t line, len;
		void *recv, *send;

		message++;
		line = message % 3 == 0 ? POLL_LL_LINE : POLL_LL128_LINE;
		len = 512 + 512 * (uint32_t)random_below(&random, (BYTES / 512) >> message % 8);
		recv = start_recv(&pair.rx, 0, BYTES, 0);
		fill_words(message, line, len);
		gpu_copy(pair.tx.memory, words, len);
		CUDA(poll_launch(pair.rx.memory, len, message, line, wrong, gpu_stream(0)));
		UNTIL((send = try_send(&pair.tx, 0, len, 0)))
			;
		MUST(finish(&pair, send, recv, NULL) == (int)len && !count_wrong());
		bytes += len;
	}
	done = true;
	MUST(!pthread_join(thread, NULL));
	pair.tx.bytes = pair.rx.bytes = 0; /* or pair_close() would unmap GPU memory */
	pair_close(&pair);
	lanes = closed_lanes(false);
	cr_log_info("%u messages; %.0f MB by RDMA and %.0f MB by TCP; %d lanes lost", message,
		    (double)bytes_by(&lanes, "ib") / 1e6, (double)bytes_by(&lanes, "tcp") / 1e6,
		    counters_of(SELF, SENDERS).failovers);
	cr_assert_eq(bytes_by(&lanes, "ib") + bytes_by(&lanes, "tcp"), bytes);
	cr_assert(bytes_by(&lanes, "ib") > 4 * BYTES && bytes_by(&lanes, "tcp") > 4 * BYTES);
}
