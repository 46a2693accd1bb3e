/*
 * A net plugin that emulates a cluster's fabric inside one GPU, for NCCL and for libweft alike.
 * Each host loads a copy, and all are in one process. It takes GPU memory, which its NICs move
 * (nic.h).
 *
 * A host has FABRIC_NICS NICs, each of which sends and receives FABRIC_GB_PER_S, with a one-way
 * delay of FABRIC_DELAY_US. As on InfiniBand under NCCL, a send can start only one delay after its
 * receive was posted, and it ends one delay after that receive does.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "plugin-api/nccl_net.h"
#include "tests/bench/gpu/bench.h"
#include "tests/bench/gpu/nic.h"

#define MAX_NICS 8
#define CONN_DEPTH 32
#define CACHE_LINE 64

static struct nic {
	char name[16];
	struct nic_queue *queues;
	cudaStream_t stream;
	pthread_spinlock_t lock; /* of the fields below */
	uint32_t posted;
	uint64_t sends_until;
	_Atomic uint64_t receives_until; /* which senders raise without the lock */
} nics[MAX_NICS];

static int nic_count;
static double bytes_per_ns;
static uint64_t delay_ns;

struct request {
	struct message *message;
	_Atomic bool in_use;
	uint64_t ack_ns;
};

struct message {
	_Alignas(CACHE_LINE) struct request receive;
	struct request send;
	void *buffer;
	size_t bytes; /* of the buffer, and then of the message */
	uint64_t posted_at;
	/* The sender writes these fields, arrives_at last. */
	struct nic *nic;
	uint32_t number;
	_Atomic uint64_t arrives_at;
};

/* Both ends use the one struct, which the listener makes. It is never freed. */
struct conn {
	struct message messages[CONN_DEPTH];
	struct nic *receiver;
	struct nic *_Atomic sender;
	_Alignas(CACHE_LINE) _Atomic uint32_t receives;
	_Alignas(CACHE_LINE) uint32_t sends;
};

static double setting(const char *name, double preset)
{
	const char *text = getenv(name);

	return text ? strtod(text, NULL) : preset;
}

static void set_stop(struct nic *nic, bool stop)
{
	for (int i = 0; i < NIC_BLOCKS; i++)
		__atomic_store_n(&nic->queues[i].stop, stop, __ATOMIC_SEQ_CST);
}

/*
 * The NICs work only between a call of this with true and one with false, since processes take
 * turns on a GPU. No kernel may be running at the first, for a NIC's could queue behind it.
 */
__attribute__((visibility("default"))) int fabric_run(bool runs)
{
	cudaError_t error = cudaSuccess;

	for (struct nic *nic = nics; !error && nic < nics + nic_count; nic++) {
		set_stop(nic, !runs);
		error = runs ? nic_launch(nic->queues, nic->posted, (float)bytes_per_ns,
					  nic->stream)
			     : cudaStreamSynchronize(nic->stream);
	}
	return (int)error;
}

static void make_nics(void)
{
	int count = (int)WEFT_MIN(setting("FABRIC_NICS", 1), MAX_NICS);

	bytes_per_ns = setting("FABRIC_GB_PER_S", 50);
	delay_ns = (uint64_t)(1e3 * setting("FABRIC_DELAY_US", 5));
	for (struct nic *nic = nics; nic < nics + count; nic++) {
		snprintf(nic->name, sizeof(nic->name), "fabric%d", (int)(nic - nics));
		pthread_spin_init(&nic->lock, PTHREAD_PROCESS_PRIVATE);
		if (cudaMallocHost((void **)&nic->queues, NIC_BLOCKS * sizeof(*nic->queues)) ||
		    cudaStreamCreateWithFlags(&nic->stream, cudaStreamNonBlocking))
			return;
		memset(nic->queues, 0, NIC_BLOCKS * sizeof(*nic->queues));
	}
	/* This loads the kernel, which later would wait for the other hosts' NICs. */
	set_stop(nics, true);
	if (!nic_launch(nics->queues, 0, 1, nics->stream) && !cudaStreamSynchronize(nics->stream))
		nic_count = count;
}

// NOLINTBEGIN(misc-unused-parameters): the signatures are NCCL's

static ncclResult_t init(weft_logger logger, nccl_profiler profiler)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_nics);
	return nic_count ? ncclSuccess : ncclUnhandledCudaError;
}

static ncclResult_t devices(int *count)
{
	*count = nic_count;
	return ncclSuccess;
}

static ncclResult_t get_properties(int dev, struct nccl_props_v9 *props)
{
	*props = (struct nccl_props_v9){ .name = nics[dev].name,
					 .guid = (uint64_t)dev + 1,
					 .ptr_support = NCCL_PTR_HOST | NCCL_PTR_CUDA,
					 .reg_is_global = true,
					 .speed = (int)(8000 * bytes_per_ns),
					 .port = 1,
					 .max_comms = 1 << 16,
					 .max_recvs = 1,
					 .vprops = { 1, { dev } },
					 .max_p2p_bytes = 1 << 30,
					 .max_coll_bytes = 1 << 30 };
	return ncclSuccess;
}

static ncclResult_t listen_on(int dev, void *handle, void **listener)
{
	struct conn *conn = aligned_alloc(CACHE_LINE, sizeof(*conn));

	if (!conn)
		return ncclSystemError;
	*conn = (struct conn){ .receiver = &nics[dev] };
	*listener = conn;
	memcpy(handle, (void *)listener, sizeof(*listener));
	return ncclSuccess;
}

static ncclResult_t connect_to(int dev, struct nccl_net_config *config, void *handle, void **out,
			       void **dev_comm)
{
	memcpy((void *)out, handle, sizeof(*out));
	atomic_store(&((struct conn *)*out)->sender, &nics[dev]);
	return ncclSuccess;
}

static ncclResult_t accept_from(void *listener, void **out, void **dev_comm)
{
	*out = atomic_load(&((struct conn *)listener)->sender) ? listener : NULL;
	return ncclSuccess;
}

static ncclResult_t reg_mr(void *conn, void *data, size_t len, int type, void **mr)
{
	*mr = data;
	return ncclSuccess;
}

static ncclResult_t dereg_mr(void *conn, void *mr)
{
	return ncclSuccess;
}

static ncclResult_t irecv(void *comm, int count, void **data, size_t *lens, int *tags, void **mrs,
			  void **phandles, void **request)
{
	struct conn *conn = comm;
	struct message *message = &conn->messages[conn->receives % CONN_DEPTH];

	*request = NULL;
	if (message->receive.in_use || message->send.in_use)
		return ncclSuccess;
	*message = (struct message){ .receive = { message, true, 0 },
				     .send = { message, true, delay_ns },
				     .buffer = *data,
				     .bytes = *lens,
				     .posted_at = weft_now() };
	conn->receives++;
	*request = &message->receive;
	return ncclSuccess;
}

static bool has_copied(const struct nic *nic, uint32_t number)
{
	for (int i = 0; i < NIC_BLOCKS; i++) {
		const uint32_t *last = &nic->queues[i].completions[number % NIC_DEPTH];

		if ((int32_t)(__atomic_load_n(last, __ATOMIC_ACQUIRE) - number) <= 0)
			return false;
	}
	return true;
}

/* Give the message its time on the sender's wire and on the receiver's. Returns its arrival. */
static uint64_t reserve_wires(const struct conn *conn, size_t bytes, uint64_t now)
{
	uint64_t duration = (uint64_t)((double)bytes / bytes_per_ns);
	uint64_t start = WEFT_MAX(now, conn->sender->sends_until), end;
	uint64_t busy_until = conn->receiver->receives_until;

	conn->sender->sends_until = start + duration;
	do
		end = WEFT_MAX(start, busy_until) + duration;
	while (!atomic_compare_exchange_weak(&conn->receiver->receives_until, &busy_until, end));
	return end + delay_ns;
}

static void post_copy(struct nic *nic, const void *from, void *to, uint64_t bytes)
{
	uint64_t part = WEFT_ROUND_UP(WEFT_DIV_UP(bytes, NIC_BLOCKS), NIC_PACKET_BYTES);
	uint64_t lap = ~nic->posted / NIC_DEPTH % 2;

	for (unsigned i = 0; i < NIC_BLOCKS; i++) {
		struct nic_descriptor *descriptor =
			&nic->queues[i].descriptors[nic->posted % NIC_DEPTH];
		uint64_t at = WEFT_MIN(i * part, bytes), len = WEFT_MIN(part, bytes - at);

		descriptor->low = ((uintptr_t)from + at) | len << 48;
		__atomic_store_n(&descriptor->high,
				 ((uintptr_t)to + at) | len >> 16 << 48 | lap << 63,
				 __ATOMIC_RELEASE);
	}
	nic->posted++;
}

static ncclResult_t isend(void *comm, void *data, size_t len, int tag, void *mr, void *phandle,
			  void **request)
{
	struct conn *conn = comm;
	struct message *message = &conn->messages[conn->sends % CONN_DEPTH];
	struct nic *nic = conn->sender;
	uint64_t now = weft_now();

	*request = NULL;
	if (conn->sends == conn->receives || now < message->posted_at + delay_ns)
		return ncclSuccess;
	if (len > message->bytes)
		return ncclInvalidUsage;
	pthread_spin_lock(&nic->lock);
	if (nic->posted < NIC_DEPTH || has_copied(nic, nic->posted - NIC_DEPTH)) {
		message->nic = nic;
		message->number = nic->posted;
		message->bytes = len;
		post_copy(nic, data, message->buffer, len);
		message->arrives_at = reserve_wires(conn, len, now);
		conn->sends++;
		*request = &message->send;
	}
	pthread_spin_unlock(&nic->lock);
	return ncclSuccess;
}

static ncclResult_t iflush(void *conn, int count, void **data, int *lens, void **mrs,
			   void **request)
{
	*request = NULL;
	return ncclSuccess;
}

static ncclResult_t test(void *handle, int *done, int *size)
{
	struct request *request = handle;
	struct message *message = request->message;
	uint64_t arrives_at = message->arrives_at;

	*done = false;
	if (!arrives_at || !has_copied(message->nic, message->number))
		return ncclSuccess;
	*done = weft_now() >= arrives_at + request->ack_ns;
	if (*done && size)
		*size = (int)message->bytes;
	if (*done)
		request->in_use = false;
	return ncclSuccess;
}

static ncclResult_t close_end(void *conn)
{
	return ncclSuccess;
}

// NOLINTEND(misc-unused-parameters)

__attribute__((visibility("default"))) const struct nccl_net_v10 ncclNetPlugin_v10 = {
	.name = "Fabric",
	.init = init,
	.devices = devices,
	.get_properties = get_properties,
	.listen = listen_on,
	.connect = connect_to,
	.accept = accept_from,
	.reg_mr = reg_mr,
	.dereg_mr = dereg_mr,
	.isend = isend,
	.irecv = irecv,
	.iflush = iflush,
	.test = test,
	.close_send = close_end,
	.close_recv = close_end,
	.close_listen = close_end,
};
