/*
 * An endless stream of messages of mixed sizes, for either end of a connection. Every byte is
 * checked, and every buffer is overwritten the moment its request is done. An empty message ends
 * the stream.
 */
#ifndef WEFT_TESTS_STREAM_H
#define WEFT_TESTS_STREAM_H

#include "tests/support/abi.h"

#define STREAM_DEPTH 8                      /* requests that are open at once */
#define STREAM_CAPACITY ((size_t)288 << 10) /* of each request's buffer */
#define STREAM_BYTES (STREAM_DEPTH * STREAM_CAPACITY)
#define WRONG_DATA (-1)

struct stream {
	const struct net *net;
	void *comm, *mhandle;
	char *memory; /* STREAM_BYTES, and zero at first */
	bool sender;
	bool ending; /* a test sets this to make a sender send the empty message */
	bool ended;
	uint64_t prepared, started, done; /* counts of messages */
	bool last_started;                /* the empty message has been started */
	void *requests[STREAM_DEPTH];
	uint64_t bytes;
	uint64_t done_at;     /* when the last request was found done */
	uint64_t longest_gap; /* between one request being done and the next */
};

/* Start one request and test one. Returns OK, the plugin's error, or WRONG_DATA. */
int stream_step(struct stream *stream);
/* Only test the oldest request, which must exist. */
int stream_test(struct stream *stream);

#endif
