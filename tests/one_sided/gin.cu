/* A kernel that puts, signals, waits and gets through GIN. Each block has a context of its own. */
#include <nccl.h>
#include <nccl_device.h>

#include "tests/one_sided/gin.h"

#define THREADS 512
#define ACK 3 /* what each rank adds to the word of acknowledgements in each round */
#define CHECK(condition) check(condition, __LINE__)

namespace
{
struct block {
	const ncclDevComm &comm;
	ncclGin gin;
	ncclTeam world;
	ncclWindow_t window;
	gin_report *report;
	unsigned round;

	__device__ void check(bool holds, unsigned line) const
	{
		if (!holds && !report->line) {
			report->line = line;
			report->context = blockIdx.x;
			report->round = round;
		}
	}

	__device__ size_t slot(int number) const
	{
		return blockIdx.x * GIN_CONTEXT_BYTES(comm.nRanks) + number * GIN_SLOT_BYTES;
	}
	__device__ size_t source() const
	{
		return slot(0);
	}
	__device__ size_t acks() const
	{
		return slot(1);
	}
	__device__ size_t value_from(int rank) const
	{
		return slot(1) + (1 + rank) * sizeof(uint64_t);
	}
	__device__ size_t put_from(int rank) const
	{
		return slot(2 + rank);
	}
	__device__ size_t got_from(int rank) const
	{
		return slot(2 + comm.nRanks + rank);
	}
	__device__ uint32_t *at(size_t offset) const
	{
		return static_cast<uint32_t *>(ncclGetLocalPointer(window, offset));
	}

	/* From two words to a whole slot. */
	__device__ unsigned words() const
	{
		return max(2u, unsigned(GIN_SLOT_BYTES / 4 >> (round + 5 * blockIdx.x) % 19) -
				       round % 2);
	}
	__device__ uint32_t word(int rank, unsigned index) const
	{
		return (((round * GIN_CONTEXTS + blockIdx.x) * comm.nRanks + rank) * 0x9e3779b9u +
			index) *
		       0x85ebca6bu;
	}

	/* The last words are read first, since they are the likeliest to be late. */
	__device__ bool holds_words_of(int rank, size_t offset) const
	{
		bool right = true;

		for (int i = words() - 1 - threadIdx.x; i >= 0; i -= THREADS)
			right &= at(offset)[i] == word(rank, i);
		return right;
	}

	/* The signal goes with the last word alone, and must cover the earlier put too. */
	__device__ void put_to_all() const
	{
		const size_t most = (words() - 1) * sizeof(uint32_t);

		for (unsigned i = threadIdx.x; i < words(); i += THREADS)
			at(source())[i] = word(comm.rank, i);
		__threadfence_system();
		__syncthreads();
		for (int peer = 0; !threadIdx.x && peer < comm.nRanks; peer++) {
			gin.put(world, peer, window, put_from(comm.rank), window, source(), most);
			gin.put(world, peer, window, put_from(comm.rank) + most, window,
				source() + most, sizeof(uint32_t),
				ncclGin_StrongSignalInc{ blockIdx.x });
		}
	}

	/* All ranks add to one signal, and none adds again before this rank's acknowledgement. */
	__device__ void check_puts() const
	{
		const uint64_t signals = uint64_t(round + 1) * comm.nRanks;

		gin.waitSignal(ncclCoopCta(), blockIdx.x, signals);
		for (int peer = 0; peer < comm.nRanks; peer++)
			CHECK(holds_words_of(peer, put_from(peer)));
		CHECK(gin.readSignal(blockIdx.x) == signals);
	}

	__device__ void get_from_all() const
	{
		for (int peer = 0; !threadIdx.x && peer < comm.nRanks; peer++)
			gin.get(world, peer, window, source(), window, got_from(peer),
				words() * sizeof(uint32_t));
		gin.flush(ncclCoopCta());
		for (int peer = 0; peer < comm.nRanks; peer++)
			CHECK(holds_words_of(peer, got_from(peer)));
		__syncthreads();
	}

	/*
	 * This signal is a word of the window, and its put is a value that NCCL holds on the host.
	 */
	__device__ void acknowledge() const
	{
		for (int peer = 0; !threadIdx.x && peer < comm.nRanks; peer++)
			gin.putValue(world, peer, window, value_from(comm.rank), word(comm.rank, 0),
				     ncclGin_StrongVASignalAdd{ window, acks(), ACK });
		gin.waitSignal(ncclCoopCta(), window, acks(),
			       uint64_t(round + 1) * comm.nRanks * ACK);
		for (int peer = 0; peer < comm.nRanks; peer++)
			CHECK(*at(value_from(peer)) == word(peer, 0));
		CHECK(gin.readSignal(window, acks()) == uint64_t(round + 1) * comm.nRanks * ACK);
		gin.flush(ncclCoopCta());
	}
};

__global__ void exchange(const __grid_constant__ ncclDevComm comm, ncclWindow_t window,
			 unsigned first_round, unsigned rounds, gin_report *report)
{
	block self{ comm,       ncclGin(comm, blockIdx.x), ncclTeamWorld(comm), window, report,
		    first_round };

	for (; self.round != first_round + rounds; self.round++) {
		self.put_to_all();
		self.check_puts();
		self.get_from_all();
		self.acknowledge();
		if (!threadIdx.x)
			atomicAdd(&report->sent,
				  2ull * (comm.nRanks - 1) * self.words() * sizeof(uint32_t));
	}
}

/* A process has one device communicator at a time. */
int create(void *function, void *comm, void **device_comm, int *contexts)
{
	static ncclDevComm made;
	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;

	needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
	needs.ginContextCount = needs.ginSignalCount = GIN_CONTEXTS;
	ncclResult_t result = reinterpret_cast<decltype(&ncclDevCommCreate)>(function)(
		static_cast<ncclComm_t>(comm), &needs, &made);
	*device_comm = &made;
	*contexts = made.ginContextCount;
	return result;
}

cudaError_t launch(const void *device_comm, void *window, unsigned first_round, unsigned rounds,
		   gin_report *report, cudaStream_t stream)
{
	exchange<<<GIN_CONTEXTS, THREADS, 0, stream>>>(
		*static_cast<const ncclDevComm *>(device_comm), static_cast<ncclWindow_t>(window),
		first_round, rounds, report);
	return cudaGetLastError();
}
} // namespace

extern "C" const gin_module gin_calls = { create, launch };
