/* One end of a connection that carries one checked message, and the rail that the message took. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

/* The message is too large to be eager, so the send is done only once it has arrived. */
#define MESSAGE_BYTES (128 * WEFT_KIB)

static unsigned char byte_at(size_t offset)
{
	return (unsigned char)(offset % 251 + 1);
}

/* Closing the connection is also how the peer learns of a failure. */
static void close_flow(struct doctor_flow *flow)
{
	if (flow->mr)
		weft_mr_deregister(flow->mr);
	if (flow->conn)
		weft_conn_close(flow->conn);
	if (flow->scope)
		weft_scope_close(flow->scope);
	flow->mr = NULL;
	flow->conn = NULL;
	flow->scope = NULL;
}

void doctor_flow_give_up(struct doctor_flow *flow, const char *why)
{
	weft_text_copy(flow->outcome.why, sizeof(flow->outcome.why), why);
	flow->done = true;
	close_flow(flow);
}

static void fail(struct doctor_flow *flow)
{
	char why[DOCTOR_TEXT_BYTES];

	doctor_last_error(why);
	doctor_flow_give_up(flow, why);
}

void doctor_flow_open(struct doctor_flow *flow, int device, bool sender)
{
	char earlier[DOCTOR_TEXT_BYTES];

	*flow = (struct doctor_flow){ .device = device, .sender = sender };
	doctor_take_cause(device, earlier);
	flow->data = doctor_grow(NULL, MESSAGE_BYTES, 1);
	for (size_t i = 0; i < MESSAGE_BYTES; i++)
		flow->data[i] = sender ? byte_at(i) : 0;
	flow->range =
		(struct weft_range){ .data = flow->data, .len = MESSAGE_BYTES, .dmabuf_fd = -1 };
	if (weft_scope_open(WEFT_PORTS, -1, &flow->scope) ||
	    (!sender && weft_listen_open(flow->scope, device, flow->handle, &flow->listen)))
		fail(flow);
}

/* Read the GPU's copy of the message into host memory. With `upload`, write it there first. */
static int copy_from_gpu(struct doctor_flow *flow, bool upload)
{
	struct weft_stager *stager = weft_gdr_stager(flow->gpu_data);
	int err = 0;

	if (!stager)
		return weft_refuse(
			EOPNOTSUPP,
			"the GPU's driver lacks the calls that copy its memory. Update it");
	if (upload)
		err = weft_gdr_write_unordered(stager, flow->gpu_data, flow->data, MESSAGE_BYTES);
	return err ? err : weft_gdr_read(stager, flow->data, flow->gpu_data, MESSAGE_BYTES);
}

void doctor_flow_use_gpu(struct doctor_flow *flow, const struct weft_range *gpu, bool registers)
{
	flow->gpu_data = gpu->data;
	if (registers)
		flow->range = *gpu;
	if (!flow->done && copy_from_gpu(flow, true))
		fail(flow);
}

static int connect_and_register(struct doctor_flow *flow)
{
	int err = flow->sender ? weft_conn_connect(flow->scope, flow->device, -1, flow->handle,
						   &flow->conn)
			       : weft_listen_accept(flow->listen, &flow->conn);

	return err ? err : weft_mr_register(flow->conn, &flow->range, &flow->mr);
}

static int post(struct doctor_flow *flow)
{
	struct weft_recv_args args = { .count = 1,
				       .data = (void *[]){ flow->range.data },
				       .capacity = (size_t[]){ MESSAGE_BYTES },
				       .tags = (int[]){ 0 },
				       .mrs = (void *[]){ flow->mr } };

	if (!flow->sender)
		return weft_conn_recv(flow->conn, &args, &flow->req);
	return weft_conn_send(flow->conn, flow->range.data, MESSAGE_BYTES, 0, flow->mr, &flow->req);
}

/* A receive into GPU memory is complete only once it has been flushed. */
static int test(struct doctor_flow *flow)
{
	int err = weft_req_test(flow->req, flow->flushing ? NULL : &flow->size);

	if (err || flow->sender || flow->flushing || !flow->range.gpu)
		return err;
	flow->flushing = true;
	err = weft_conn_flush(flow->conn, 1, &flow->range.data, &flow->size, (void *[]){ flow->mr },
			      &flow->req);
	return !err && flow->req ? -EAGAIN : err;
}

/* If any of the message went by another rail than the device's own, that rail is named. */
static void record_rail(struct doctor_flow *flow)
{
	struct doctor_outcome *outcome = &flow->outcome;
	const struct weft_rail *own = doctor_rail(flow->device), *rail = own;
	struct weft_rail_bytes traffic[WEFT_MAX_TRAFFIC];
	int count = weft_conn_get_traffic(flow->conn, traffic);

	for (int i = 0; i < count; i++)
		if (traffic[i].rail != own && traffic[i].bytes)
			rail = traffic[i].rail;
	weft_text_copy(outcome->transport, sizeof(outcome->transport), rail->transport->name);
	weft_text_copy(outcome->rail, sizeof(outcome->rail), rail->name);
	if (flow->sender)
		doctor_take_cause(flow->device, outcome->why);
}

static bool is_intact(const struct doctor_flow *flow)
{
	size_t good = 0;

	while (good < MESSAGE_BYTES && flow->data[good] == byte_at(good))
		good++;
	return good == MESSAGE_BYTES && (size_t)flow->size == good;
}

void doctor_flow_step(struct doctor_flow *flow)
{
	int err;

	if (flow->done)
		return;
	err = flow->conn ? 0 : connect_and_register(flow);
	if (!err && !flow->req)
		err = post(flow);
	if (!err)
		err = test(flow);
	if (err == -EAGAIN)
		return;
	flow->done = true;
	if (!err && flow->gpu_data && !flow->sender)
		err = copy_from_gpu(flow, !flow->range.gpu);
	if (err)
		fail(flow);
	else if (!is_intact(flow))
		doctor_flow_give_up(flow,
				    "the data arrived corrupt. Look in dmesg on both hosts for "
				    "errors of the adapter, the IOMMU or memory");
	else
		record_rail(flow);
}

void doctor_flow_close(struct doctor_flow *flow)
{
	close_flow(flow);
	free(flow->data);
}
