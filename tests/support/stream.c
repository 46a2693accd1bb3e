#include "tests/support/stream.h"

#include "base/clock.h"
#include "base/util.h"
#include "tests/support/pattern.h"

static size_t length_of(uint64_t message)
{
	static const size_t limits[] = { 64, 64, 4000, 40000, STREAM_CAPACITY, STREAM_CAPACITY };
	uint64_t random = message;
	size_t limit = limits[random_below(&random, WEFT_ARRAY_SIZE(limits))];

	return limit - random_below(&random, limit / 4);
}

static char *buffer_of(const struct stream *stream, uint64_t message)
{
	return stream->memory + message % STREAM_DEPTH * STREAM_CAPACITY;
}

static int start_next(struct stream *stream)
{
	void **request = &stream->requests[stream->started % STREAM_DEPTH];
	size_t len = stream->ending ? 0 : length_of(stream->started), capacity = STREAM_CAPACITY;
	void *data = buffer_of(stream, stream->started);
	bool polled = stream->started % 2 == 1;
	int tag = 0, result;

	if (stream->prepared == stream->started) {
		if (stream->sender)
			pattern_fill(data, len, stream->started);
		else if (!all_bytes_are(data, capacity, 0))
			return WRONG_DATA;
		stream->prepared++;
	}
	if (stream->sender)
		result = net_isend(stream->net, stream->comm, data, len, tag, stream->mhandle,
				   request);
	else
		result = net_irecv(stream->net, stream->comm, 1, &data, &capacity, &tag,
				   &stream->mhandle, polled, request);
	if (result == OK && *request) {
		stream->started++;
		stream->last_started = len == 0;
	}
	return result;
}

int stream_test(struct stream *stream)
{
	char *data = buffer_of(stream, stream->done);
	int done = 0, size = 0;
	int result =
		net_test(stream->net, stream->requests[stream->done % STREAM_DEPTH], &done, &size);
	uint64_t now = weft_now();

	if (result != OK || !done)
		return result;
	if (size && ((size_t)size != length_of(stream->done) ||
		     !pattern_holds(data, (size_t)size, stream->done)))
		return WRONG_DATA;
	memset(data, 0, (size_t)size);
	if (stream->done)
		stream->longest_gap = WEFT_MAX(stream->longest_gap, now - stream->done_at);
	stream->done++;
	stream->done_at = now;
	stream->bytes += (uint64_t)size;
	stream->ended = !size;
	return OK;
}

int stream_step(struct stream *stream)
{
	int result = OK;

	if (stream->started < stream->done + STREAM_DEPTH && !stream->last_started)
		result = start_next(stream);
	if (result == OK && stream->done < stream->started)
		result = stream_test(stream);
	return result;
}
