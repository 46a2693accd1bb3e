/*
 * What loopback TCP can do with no protocol above it, which bounds every transport's figures.
 *
 *   tcp-limit STREAMS MIB
 *
 * It prints the one-way latency at 4 KiB, between two one-way sockets as a plugin has them. Then it
 * runs so many streams at once, each with a thread at either end that goes round a buffer of so
 * many MiB. Both ends compute Weft's checksum of each block, and the receiver compares it.
 */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum/checksum.h"
#include "base/clock.h"
#include "base/util.h"

#define MAX_STREAMS 64
#define BLOCK_BYTES (256 * WEFT_KIB)
#define STREAM_BLOCKS 4096
#define PING_BYTES (4 * WEFT_KIB)
#define PINGS 10000

struct stream {
	int tx, rx;
	char *from, *to;
};

static size_t buffer_bytes;
static uint32_t right_checksum;

static void must(bool holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "tcp-limit: %s failed\n", what);
	exit(1);
}

static void open_stream(struct stream *stream)
{
	struct sockaddr_in addr = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t len = sizeof(addr);

	stream->tx = socket(AF_INET, SOCK_STREAM, 0);
	must(!bind(listener, (struct sockaddr *)&addr, len) && !listen(listener, 1) &&
		     !getsockname(listener, (struct sockaddr *)&addr, &len) &&
		     !connect(stream->tx, (struct sockaddr *)&addr, len),
	     "connecting");
	stream->rx = accept(listener, NULL, NULL);
	close(listener);
	setsockopt(stream->tx, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	stream->from = malloc(2 * buffer_bytes);
	must(stream->from, "allocating");
	stream->to = stream->from + buffer_bytes;
	memset(stream->from, 1, buffer_bytes);
	memset(stream->to, 2, buffer_bytes);
}

static void send_all(int fd, const char *data, size_t len)
{
	must(send(fd, data, len, 0) == (ssize_t)len, "sending");
}

static void poll_for(int fd, char *data, size_t len)
{
	for (size_t at = 0; at < len;) {
		ssize_t got = recv(fd, data + at, len - at, MSG_DONTWAIT);

		must(got > 0 || (got < 0 && errno == EAGAIN), "receiving");
		at += (size_t)WEFT_MAX(got, 0);
	}
}

static void *answer_pings(void *arg)
{
	struct stream *streams = arg;

	for (int i = 0; i < PINGS; i++) {
		poll_for(streams[0].rx, streams[0].to, PING_BYTES);
		send_all(streams[1].tx, streams[0].to, PING_BYTES);
	}
	return NULL;
}

static void time_pings(void)
{
	static uint64_t trips[PINGS];
	struct stream streams[2];
	pthread_t thread;

	for (int i = 0; i < 2; i++) {
		open_stream(&streams[i]);
		setsockopt(streams[i].rx, IPPROTO_TCP, TCP_QUICKACK, &(int){ 0 }, sizeof(int));
	}
	must(!pthread_create(&thread, NULL, answer_pings, streams), "starting a thread");
	for (int i = 0; i < PINGS; i++) {
		uint64_t start = weft_now();

		send_all(streams[0].tx, streams[0].from, PING_BYTES);
		poll_for(streams[1].rx, streams[1].to, PING_BYTES);
		trips[i] = weft_now() - start;
	}
	pthread_join(thread, NULL);
	must(!memcmp(streams[0].from, streams[1].to, PING_BYTES), "checking the data");
	qsort(trips, PINGS, sizeof(*trips), weft_compare_u64);
	printf("Bare TCP over loopback: %.2f us one way at 4 KiB\n",
	       (double)trips[PINGS >> 1] / 2e3);
}

static void *send_blocks(void *arg)
{
	struct stream *stream = arg;

	for (size_t i = 0; i < STREAM_BLOCKS; i++) {
		const char *block = stream->from + i * BLOCK_BYTES % buffer_bytes;

		must(weft_checksum(block, BLOCK_BYTES) == right_checksum, "checking the data");
		send_all(stream->tx, block, BLOCK_BYTES);
	}
	return NULL;
}

static void *receive_blocks(void *arg)
{
	struct stream *stream = arg;

	for (size_t i = 0; i < STREAM_BLOCKS; i++) {
		char *block = stream->to + i * BLOCK_BYTES % buffer_bytes;

		must(recv(stream->rx, block, BLOCK_BYTES, MSG_WAITALL) == BLOCK_BYTES, "receiving");
		must(weft_checksum(block, BLOCK_BYTES) == right_checksum, "checking the data");
	}
	return NULL;
}

static void time_streams(size_t count)
{
	static struct stream streams[MAX_STREAMS];
	pthread_t threads[2 * MAX_STREAMS];
	double bytes = (double)(count * STREAM_BLOCKS * BLOCK_BYTES);
	uint64_t wall, cpu;

	for (size_t i = 0; i < count; i++)
		open_stream(&streams[i]);
	right_checksum = weft_checksum(streams->from, BLOCK_BYTES);
	wall = weft_now();
	cpu = weft_clock_read(CLOCK_PROCESS_CPUTIME_ID);
	for (size_t i = 0; i < 2 * count; i++)
		must(!pthread_create(&threads[i], NULL, i % 2 ? send_blocks : receive_blocks,
				     &streams[i / 2]),
		     "starting a thread");
	for (size_t i = 0; i < 2 * count; i++)
		pthread_join(threads[i], NULL);
	printf("%zu streams: %.1f GB/s, %.2f CPU seconds per GB\n", count,
	       bytes / (double)(weft_now() - wall),
	       (double)(weft_clock_read(CLOCK_PROCESS_CPUTIME_ID) - cpu) / bytes);
}

int main(int argc, char **argv)
{
	size_t streams = argc == 3 ? strtoul(argv[1], NULL, 10) : 0;

	buffer_bytes = argc == 3 ? strtoul(argv[2], NULL, 10) * WEFT_MIB : 0;
	if (!streams || streams > MAX_STREAMS || !buffer_bytes) {
		fprintf(stderr, "usage: tcp-limit STREAMS MIB, with up to %d streams\n",
			MAX_STREAMS);
		return 2;
	}
	time_pings();
	time_streams(streams);
	return 0;
}
