/* The ranks' simulated cards, and how they read and write GPU memory. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/ordered.h"
#include "gdr/gdr.h"
#include "tests/releases/job.h"
#include "tests/sim/sim.h"

#define BOUNCE_BYTES WEFT_MIB

static struct sim_device *ports[2 * MAX_RANKS];
static int port_count;

/* The simulator's lock guards `bounce` and `counts`. */
static char *bounce;
static struct {
	uint64_t gpu_read, gpu_written;
	uint64_t in_place;    /* GPU bytes moved in the ranks' own buffers, and not in NCCL's */
	uint64_t switched_at; /* what the ports had carried when one last went down or up */
} counts;

static struct {
	bool up;
	uint64_t at; /* the bytes that the ports must have carried by then */
} pending_switch;

static bool is_on_gpu(const void *pointer)
{
	struct cudaPointerAttributes attributes;

	CUDA(cudaPointerGetAttributes(&attributes, pointer));
	return attributes.type == cudaMemoryTypeDevice;
}

static void count_move(uint64_t *count, const void *gpu, size_t len)
{
	*count += len;
	for (int i = 0; i < job.rank_count; i++)
		if (weft_covers(job.ranks[i].in, 2 * job.buffer_bytes, gpu, len))
			counts.in_place += len;
}

/* LL128 relies on an adapter writing in order, which neither memcpy nor cudaMemcpy does. */
static void move_chunk(char *to, const char *from, size_t len)
{
	static struct weft_stager *stager;

	MUST(stager || (stager = weft_gdr_stager(job.ranks[0].in)));
	if (is_on_gpu(from)) {
		MUST(!weft_gdr_read(stager, bounce, from, len));
		count_move(&counts.gpu_read, from, len);
		from = bounce;
	}
	if (is_on_gpu(to)) {
		MUST(!weft_gdr_write(stager, to, from, len));
		count_move(&counts.gpu_written, to, len);
	} else {
		weft_ordered_copy(to, from, len);
	}
}

static void move(void *to, const void *from, size_t len)
{
	for (size_t at = 0; at < len; at += BOUNCE_BYTES)
		move_chunk((char *)to + at, (const char *)from + at,
			   WEFT_MIN(len - at, BOUNCE_BYTES));
}

/* A rank's ports are functions of one PCI device, which both NCCL and Weft fuse by default. */
static struct sim_device *add_port(int rank, int function)
{
	char name[32], folder[96], link[128];
	struct sim_device *port;

	snprintf(name, sizeof(name), "rank%d_%d", rank, function);
	port = sim_add_device(name, false, 1);
	port->in_order = true;
	port->guid = 0x100 + (uint64_t)rank;
	snprintf(folder, sizeof(folder), "sys/devices/pci7fff:00/7fff:%02x:00.%d", rank, function);
	snprintf(link, sizeof(link), "sys/class/infiniband/%s/device", name);
	sim_link(link, folder);
	snprintf(link, sizeof(link), "%s/subsystem", folder);
	sim_link(link, "sys/bus/pci");
	return port;
}

void adapters_add(int ports_per_rank, const char *gpu)
{
	bool peermem = !strcmp(gpu, "peermem"), dmabuf = !strcmp(gpu, "dmabuf");

	if (!peermem && !dmabuf && strcmp(gpu, "none") != 0)
		fail("'%s' is no way to reach GPU memory", gpu);
	for (; port_count < job.rank_count * ports_per_rank; port_count++) {
		ports[port_count] =
			add_port(port_count / ports_per_rank, port_count % ports_per_rank);
		ports[port_count]->dmabuf = dmabuf;
	}
	if (peermem)
		sim_write("sys/module/nvidia_peermem/version", "1");
	CUDA(cudaMallocHost((void **)&bounce, BOUNCE_BYTES));
	sim_gpu_copy = move;
}

void adapters_show(int rank)
{
	char prefix[32];

	snprintf(prefix, sizeof(prefix), "rank%d_", rank);
	MUST(!setenv("NCCL_IB_HCA", prefix, 1));
}

static uint64_t carried(void)
{
	uint64_t bytes = 0;

	for (int i = 0; i < port_count; i++)
		bytes += ports[i]->counts.bytes;
	return bytes;
}

/*
 * Each copy of the plugin opens every port as it starts, and an event reaches only the copy that
 * opened its port last. So the port is one of the last rank's.
 */
static void *switch_port(void *unused)
{
	struct sim_device *port = ports[port_count - port_count / job.rank_count];
	const bool up = pending_switch.up;
	const uint64_t at = pending_switch.at;

	while (carried() < at)
		usleep(50);
	sim_lock();
	port->ports[0].attr.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	counts.switched_at = carried();
	sim_unlock();
	sim_raise_event(port, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
	return unused;
}

void adapters_switch_port(bool up, uint64_t after)
{
	pthread_t thread;

	MUST(port_count);
	pending_switch.up = up;
	pending_switch.at = carried() + after;
	MUST(!pthread_create(&thread, NULL, switch_port, NULL) && !pthread_detach(thread));
}

void adapters_print(FILE *to)
{
	const struct sim_mr *mrs = sim_fabric()->mrs;
	int regions = 0, gpu_regions = 0, dmabufs = 0;
	uint64_t flushes = 0;

	sim_lock();
	for (const struct sim_mr *mr = mrs; mr < mrs + sim_fabric()->mr_slots.end; mr++) {
		if (!mr->key)
			continue;
		regions++;
		if (is_on_gpu(mr->memory))
			gpu_regions++;
		if (mr->dmabuf)
			dmabufs++;
	}
	fprintf(to, "\"ports\": {");
	for (int i = 0; i < port_count; i++) {
		fprintf(to, "%s\"%s\": %" PRIu64, i ? ", " : "", ports[i]->name,
			ports[i]->counts.bytes);
		flushes += ports[i]->counts.reads;
	}
	fprintf(to,
		"}, \"regions\": %d, \"gpu_regions\": %d, \"dmabufs\": %d, \"flushes\": %" PRIu64,
		regions, gpu_regions, dmabufs, flushes);
	fprintf(to,
		", \"gpu_read\": %" PRIu64 ", \"gpu_written\": %" PRIu64 ", \"in_place\": %" PRIu64
		", \"switched_at\": %" PRIu64,
		counts.gpu_read, counts.gpu_written, counts.in_place, counts.switched_at);
	sim_unlock();
}
