#include "tests/one_sided/window.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/pattern.h"
#include "tests/support/resets.h"

/* The gaps vary widely, so that resets strike both handshakes and connections in full flow. */
static void *keep_resetting(void *arg)
{
	struct window *window = arg;
	uint64_t random = (uint64_t)getpid();
	char *rest;
	long first = strtol(window->reset_ports, &rest, 10), last = labs(strtol(rest, NULL, 10));

	while (!window->closing) {
		usleep(2000 + (unsigned)random_below(&random, 80000));
		reset_connections_on((int)first, (int)last);
	}
	return NULL;
}

void window_open(struct rank *self, struct window *window, size_t bytes)
{
	*window = (struct window){ .comm = join(self, NULL),
				   .bytes = bytes,
				   .reset_ports = getenv("WEFT_PORT_RANGE") };
	NCCL(ncclMemAlloc, (void **)&window->base, bytes);
	CUDA(cudaMallocHost((void **)&window->host, bytes));
	clear(self, (float *)window->base, bytes / sizeof(float));
	NCCL(ncclCommWindowRegister, window->comm, window->base, bytes, &window->handle,
	     NCCL_WIN_COLL_SYMMETRIC);
	if (!window->handle)
		fail("the library made no window; NCCL's log says why, after 'symmetricSupport'");
	barrier();
	if (window->reset_ports)
		REQUIRE(!pthread_create(&window->resetter, NULL, keep_resetting, window));
}

static uint64_t digest(const char *data, size_t bytes)
{
	uint64_t state = 0, word;

	for (size_t at = 0; at + sizeof(word) <= bytes; at += sizeof(word)) {
		memcpy(&word, data + at, sizeof(word));
		state ^= word;
		state = random_next(&state);
	}
	return state;
}

void window_close(struct rank *self, struct window *window, size_t sent)
{
	CUDA(cudaStreamSynchronize(self->stream));
	barrier();
	window->closing = true;
	if (window->reset_ports)
		pthread_join(window->resetter, NULL);
	copy(self, window->host, window->base, window->bytes);
	printf("result: rank %d sent %zu bytes, and holds %016" PRIx64 "\n", self->number, sent,
	       digest(window->host, window->bytes));
	barrier();
	if (!self->number) {
		printf("paused\n");
		getchar();
	}
	barrier();
	NCCL(ncclCommWindowDeregister, window->comm, window->handle);
	NCCL(ncclMemFree, window->base);
	CUDA(cudaFreeHost(window->host));
}

/* To its peers this is a kill: no code of the libraries runs, and the kernel closes the sockets. */
void outlive_peers(const struct rank *self)
{
	CUDA(cudaStreamSynchronize(self->stream));
	barrier();
	if (self->number)
		_exit(0);
}

void end_survivor(const char *program)
{
	printf("passed %s in its last rank\n", program);
	_exit(0);
}
