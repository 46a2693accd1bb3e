/*
 * What many connections cost on the simulated adapter:
 *
 *     connection-cost weft|LIBNCCL host|dmabuf COUNT
 *
 * One thread makes both ends of them all, as the proxy of a rank that sends to and receives from so
 * many peers. It prints one JSON object. What is held is counted after every connection has carried
 * a message, so nothing escapes by being made late. verbs_compare.py compares the two tables.
 */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "tests/bench/simulated.h"
#include "tests/support/pattern.h"

#define MUST(call) must(!(call), #call)
#define BUFFER_BYTES (64 * WEFT_KIB)
#define MESSAGE_BYTES (4 * WEFT_KIB)

/* Each end of a connection in a ring or a tree has a buffer for each of NCCL's protocols. */
enum protocol {
	LL,
	LL128,
	SIMPLE,
	PROTOCOLS
};

struct buffer {
	void *address; /* the address that the table is given */
	char *view;    /* where the CPU finds the same bytes */
	void *mr;
};

struct end {
	void *comm;
	struct buffer buffers[PROTOCOLS];
};

struct connection {
	char handle[NCCL_NET_HANDLE_BYTES];
	void *listener;
	struct end sender, receiver;
};

static const struct nccl_net_v11 *net;
static void *context;
static struct sim_device *adapters[2]; /* the senders' and the receivers' */
static bool on_gpu;
static size_t host_buffer_bytes;

static void must(bool condition, const char *call)
{
	if (!condition) {
		fprintf(stderr, "connection-cost: %s\n", call);
		exit(1);
	}
}

static void *map(int protection, int fd)
{
	void *memory = mmap(NULL, BUFFER_BYTES, protection,
			    fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);

	must(memory != MAP_FAILED, "cannot map a buffer");
	return memory;
}

static void register_host_buffer(void *comm, struct buffer *buffer)
{
	buffer->address = buffer->view = map(PROT_READ | PROT_WRITE, -1);
	MUST(net->reg_mr(comm, buffer->address, BUFFER_BYTES, NCCL_PTR_HOST, &buffer->mr));
	host_buffer_bytes += BUFFER_BYTES;
}

/* As with a GPU, each export is a file of its own, and the CPU cannot touch its address. */
static void register_dmabuf(void *comm, struct buffer *buffer)
{
	int fd = memfd_create("dma-buf", MFD_CLOEXEC);

	must(fd >= 0 && !ftruncate(fd, BUFFER_BYTES), "cannot make a dma-buf; see `ulimit -Hn`");
	buffer->address = map(PROT_NONE, -1);
	buffer->view = map(PROT_READ | PROT_WRITE, fd);
	MUST(net->reg_mr_dma_buf(comm, buffer->address, BUFFER_BYTES, NCCL_PTR_CUDA, 0, fd,
				 &buffer->mr));
	MUST(close(fd));
}

/* NCCL keeps a sender's LL buffer in host memory, where its proxy can watch the flags. */
static void register_buffers(struct end *end, bool sender)
{
	for (int protocol = 0; protocol < PROTOCOLS; protocol++)
		if (on_gpu && !(sender && protocol == LL))
			register_dmabuf(end->comm, &end->buffers[protocol]);
		else
			register_host_buffer(end->comm, &end->buffers[protocol]);
}

/* Make one call for each end that is not ready. Returns whether both are. */
static bool advance(struct connection *connection)
{
	struct end *sender = &connection->sender, *receiver = &connection->receiver;
	void *device_handle = NULL;

	if (!sender->comm) {
		MUST(net->connect(context, 0, connection->handle, &sender->comm, &device_handle));
		if (sender->comm)
			register_buffers(sender, true);
	}
	if (!receiver->comm) {
		MUST(net->accept(connection->listener, &receiver->comm, &device_handle));
		if (receiver->comm) {
			MUST(net->close_listen(connection->listener));
			register_buffers(receiver, false);
		}
	}
	return sender->comm && receiver->comm;
}

/*
 * NCCL listens for all connections before it exchanges handles, and its proxy then polls them in
 * turn.
 */
static void connect_all(struct connection *connections, size_t count)
{
	for (size_t i = 0; i < count; i++)
		MUST(net->listen(context, 1, connections[i].handle, &connections[i].listener));
	for (size_t ready = 0; ready < count;) {
		ready = 0;
		for (size_t i = 0; i < count; i++)
			if (advance(&connections[i]))
				ready++;
	}
}

static void flush(void *comm, struct buffer *buffer)
{
	int len = MESSAGE_BYTES, done = 0;
	void *request = NULL;

	MUST(net->iflush(comm, 1, &buffer->address, &len, &buffer->mr, &request));
	must(request, "a receive into GPU memory was not flushed");
	while (!done)
		MUST(net->test(request, &done, NULL));
}

/* Send one message and check it. Returns whether the adapter carried it. */
static bool send_message(struct connection *connection, uint64_t seed)
{
	struct buffer *from = &connection->sender.buffers[SIMPLE];
	struct buffer *to = &connection->receiver.buffers[SIMPLE];
	void *send = NULL, *recv = NULL, *phandle = NULL;
	uint64_t before = adapters[0]->counts.bytes;
	int tag = 0, sent = 0, received = 0, size = 0;
	size_t capacity = BUFFER_BYTES;

	pattern_fill(from->view, MESSAGE_BYTES, seed);
	while (!sent || !received) {
		MUST(!recv && net->irecv(connection->receiver.comm, 1, &to->address, &capacity,
					 &tag, &to->mr, &phandle, &recv));
		MUST(!send && net->isend(connection->sender.comm, from->address, MESSAGE_BYTES, tag,
					 from->mr, NULL, &send));
		MUST(send && !sent && net->test(send, &sent, NULL));
		MUST(recv && !received && net->test(recv, &received, &size));
	}
	if (on_gpu)
		flush(connection->receiver.comm, to);
	must(size == MESSAGE_BYTES && pattern_holds(to->view, MESSAGE_BYTES, seed),
	     "a message arrived wrong");
	return adapters[0]->counts.bytes - before >= MESSAGE_BYTES;
}

static int open_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	must(folder, "cannot list descriptors");
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

/* The adapters take dma-bufs whatever kind of memory the buffers are, as a GPU host's do. */
static void start_table(void)
{
	struct nccl_props_v11 props;
	int devices;

	MUST(net->init(&context, 0, &(struct nccl_net_config){ -1 }, NULL, NULL));
	MUST(net->devices(&devices));
	must(devices == 2, "the table does not list the two simulated adapters");
	for (int i = 0; i < devices; i++) {
		MUST(net->get_properties(i, &props));
		must(props.ptr_support & NCCL_PTR_DMABUF, "the table does not offer GPUDirect");
	}
}

static double ms_since(uint64_t start)
{
	return (double)(weft_now() - start) / WEFT_MSEC;
}

static void measure(struct connection *connections, size_t count)
{
	int descriptors = open_descriptors();
	double setup_ms, first_messages_ms;
	size_t by_adapter = 0;
	struct sim_usage usage;
	uint64_t start;

	start_table();
	start = weft_now();
	connect_all(connections, count);
	setup_ms = ms_since(start);
	for (size_t i = 0; i < count; i++)
		if (send_message(&connections[i], i))
			by_adapter++;
	first_messages_ms = ms_since(start);
	usage = sim_usage();
	must(usage.pinned_bytes >= host_buffer_bytes, "the buffers are not all pinned");
	printf("{\"table\": \"%s\", \"by_adapter\": %zu, \"flush_reads\": %zu, "
	       "\"pinned_bytes\": %zu, \"queue_pairs\": %zu, \"completion_queues\": %zu, "
	       "\"regions\": %zu, \"control_calls\": %zu, \"descriptors\": %d, "
	       "\"setup_ms\": %.1f, \"first_messages_ms\": %.1f}\n",
	       net->name, by_adapter, (size_t)adapters[1]->counts.reads,
	       usage.pinned_bytes - host_buffer_bytes, usage.queue_pairs, usage.completion_queues,
	       usage.regions, usage.control_calls, open_descriptors() - descriptors, setup_ms,
	       first_messages_ms);
}

int main(int argc, char **argv)
{
	size_t count = argc == 4 ? strtoul(argv[3], NULL, 10) : 0;
	struct connection *connections;

	must(count && (!strcmp(argv[2], "host") || !strcmp(argv[2], "dmabuf")),
	     "usage: connection-cost weft|LIBNCCL host|dmabuf COUNT");
	on_gpu = !strcmp(argv[2], "dmabuf");
	weft_descriptors_raise_limit(); /* for NCCL's table too */
	net = simulated_table(argv[1], adapters);
	adapters[0]->dmabuf = adapters[1]->dmabuf = true;
	connections = calloc(count, sizeof(*connections));
	must(connections, "out of memory");
	measure(connections, count);
	free(connections);
	return 0;
}
