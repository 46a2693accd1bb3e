/*
 * The two ends' messages about trials. In the matrix they go in band, because a third host that
 * relayed them would add its own delays to the pair's times.
 */
#include <assert.h>
#include <sched.h>
#include <string.h>

#include "tools/weft/perf/perf.h"

#define BUFFER_BYTES 4096

static_assert(sizeof(struct perf_outcome) <= BUFFER_BYTES, "the largest message fits");

bool perf_link_go_in_band(struct perf_link *link)
{
	return perf_buffer_open(link, link->send_comm, BUFFER_BYTES, &link->send_buffer) &&
	       perf_buffer_open(link, link->recv_comm, BUFFER_BYTES, &link->recv_buffer);
}

static bool await_request(const struct perf_link *link, void *request)
{
	int done = 0, size;

	while (perf_check(link->net->test(request, &done, &size), "test") && !done)
		sched_yield();
	return done;
}

bool perf_link_send(struct perf_link *link, const void *data, size_t len)
{
	struct perf_buffer *buffer = &link->send_buffer;
	void *request = NULL;

	if (!buffer->data)
		return perf_control_send(link->control, data, len);
	memcpy(buffer->data, data, len);
	while (perf_check(link->net->isend(buffer->comm, buffer->data, len, 0, buffer->mhandle,
					   NULL, &request),
			  "isend") &&
	       !request)
		sched_yield();
	return request && await_request(link, request);
}

bool perf_link_recv(struct perf_link *link, void *data, size_t len)
{
	struct perf_buffer *buffer = &link->recv_buffer;
	void *into = buffer->data, *request = NULL, *phandle = NULL;
	int tag = 0;

	if (!buffer->data)
		return perf_control_recv(link->control, data, len);
	while (perf_check(link->net->irecv(buffer->comm, 1, &into, &len, &tag, &buffer->mhandle,
					   &phandle, &request),
			  "irecv") &&
	       !request)
		sched_yield();
	if (!request || !await_request(link, request))
		return false;
	memcpy(data, buffer->data, len);
	return true;
}

/* In band, a send may wait for its receive, so the server receives first. */
bool perf_link_barrier(struct perf_link *link)
{
	char ready = 0;

	if (link->recv_buffer.data && !link->client)
		return perf_link_recv(link, &ready, 1) && perf_link_send(link, &ready, 1);
	return perf_link_send(link, &ready, 1) && perf_link_recv(link, &ready, 1);
}
