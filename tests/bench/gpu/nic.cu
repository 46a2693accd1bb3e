/*
 * The first warp fetches descriptors from the host, and gives each copy its time on the wire. The
 * others take the packets in turn, and move each when it is due.
 */
#include "tests/bench/gpu/nic.h"

constexpr unsigned THREADS = 1024, WARP = 32, MOVERS = THREADS / WARP - 1;
constexpr unsigned FETCHED_AT_ONCE = 8; /* descriptors; more would crowd PCIe */
constexpr unsigned PACKET_BYTES = NIC_PACKET_BYTES, VECTORS = PACKET_BYTES / WARP / sizeof(uint4);
constexpr uint64_t STOP_CHECK_NS = 200000, ADDRESS_MASK = (1ULL << 48) - 1;

struct transfer {
	const char *from;
	char *to;
	uint64_t starts_at;
	uint32_t bytes, first_mover, movers_left;
};

static __shared__ transfer transfers[NIC_DEPTH];
static __shared__ volatile uint32_t fetched, stopping;

static __device__ uint64_t now()
{
	uint64_t ns;

	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
	return ns;
}

static __device__ uint4 load(const void *at)
{
	uint4 v;

	asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
		     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
		     : "l"(at)
		     : "memory");
	return v;
}

static __device__ uint32_t packets_of(uint32_t bytes)
{
	return max((bytes + PACKET_BYTES - 1) / PACKET_BYTES, 1u);
}

static __device__ void fetch(nic_queue *queue, float ns_per_byte, uint32_t next)
{
	uint64_t free_at = now(), check_at = 0;
	uint32_t mover = 0;

	for (;;) {
		if (__any_sync(~0u, now() > max(check_at, free_at + STOP_CHECK_NS))) {
			if (__any_sync(~0u, *(volatile uint32_t *)&queue->stop))
				break;
			check_at = now() + STOP_CHECK_NS;
		}
		uint32_t number = next + threadIdx.x;
		bool reads = threadIdx.x < FETCHED_AT_ONCE;
		uint4 words = reads ? load(&queue->descriptors[number % NIC_DEPTH]) : uint4{};
		unsigned count = __ffs(__ballot_sync(
					 ~0u, !reads || words.w >> 31 == number / NIC_DEPTH % 2)) -
				 1;
		transfer own = { (const char *)(((uint64_t)words.y << 32 | words.x) & ADDRESS_MASK),
				 (char *)(((uint64_t)words.w << 32 | words.z) & ADDRESS_MASK), 0,
				 words.y >> 16 | (words.w & 0x7fff0000) };

		if (count)
			free_at = max(free_at, __shfl_sync(~0u, now(), 0));
		for (unsigned lane = 0; lane < count; lane++) {
			uint32_t bytes = __shfl_sync(~0u, own.bytes, lane);

			if (lane == threadIdx.x) {
				own.starts_at = free_at;
				own.first_mover = mover;
				own.movers_left = min(packets_of(bytes), MOVERS);
				transfers[number % NIC_DEPTH] = own;
			}
			free_at += (uint64_t)((float)bytes * ns_per_byte);
			mover = (mover + packets_of(bytes)) % MOVERS;
		}
		__threadfence_block();
		__syncwarp();
		next += count;
		fetched = next;
	}
	stopping = true;
}

/* A warp stores whole lines of 128 bytes, on which NCCL's LL128 relies. */
static __device__ void move_packet(const char *from, char *to, uint32_t bytes)
{
	uint32_t whole = ((uintptr_t)from | (uintptr_t)to) % 16 ? 0 : bytes / 16;
	unsigned lane = threadIdx.x % WARP;
	uint4 vectors[VECTORS];

#pragma unroll
	for (unsigned i = 0; i < VECTORS; i++)
		if (i * WARP + lane < whole)
			vectors[i] = load((const uint4 *)from + i * WARP + lane);
	__syncwarp();
#pragma unroll
	for (unsigned i = 0; i < VECTORS; i++)
		if (i * WARP + lane < whole)
			((uint4 *)to)[i * WARP + lane] = vectors[i];
	for (uint32_t at = whole * 16 + lane; at < bytes; at += WARP)
		to[at] = ((const volatile char *)from)[at];
}

static __device__ void move_share(nic_queue *queue, float ns_per_byte, uint32_t number)
{
	transfer &t = transfers[number % NIC_DEPTH];
	uint32_t packet = (threadIdx.x / WARP - 1 + MOVERS - t.first_mover) % MOVERS;

	if (packet >= packets_of(t.bytes))
		return;
	for (uint32_t at = packet * PACKET_BYTES; at < t.bytes; at += MOVERS * PACKET_BYTES) {
		while (now() < t.starts_at + (uint64_t)((float)at * ns_per_byte))
			;
		move_packet(t.from + at, t.to + at, min(t.bytes - at, PACKET_BYTES));
	}
	__syncwarp();
	if (threadIdx.x % WARP)
		return;
	/* Only this GPU reads the data, so the fence need not wait for the host. */
	__threadfence();
	if (atomicSub(&t.movers_left, 1) == 1)
		((volatile uint32_t *)queue->completions)[number % NIC_DEPTH] = number + 1;
}

static __global__ __launch_bounds__(THREADS) void nic(nic_queue *queue, float ns_per_byte,
						      uint32_t next)
{
	queue += blockIdx.x;
	fetched = next;
	stopping = false;
	__syncthreads();
	if (threadIdx.x < WARP)
		fetch(queue, ns_per_byte, next);
	while (threadIdx.x >= WARP && !stopping) {
		if (__any_sync(~0u, fetched == next)) {
			__nanosleep(40);
			continue;
		}
		__threadfence_block();
		move_share(queue, ns_per_byte, next++);
	}
}

cudaError_t nic_launch(nic_queue *queues, uint32_t next, float bytes_per_ns, cudaStream_t stream)
{
	nic<<<NIC_BLOCKS, THREADS, 0, stream>>>(queues, NIC_BLOCKS / bytes_per_ns, next);
	return cudaGetLastError();
}
