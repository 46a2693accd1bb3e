/* Sends and receives. The guide orders only those of a group that have the same peer. */
#include "tests/programs/program.h"

static void send_to(struct rank *self, ncclComm_t comm, int peer, const float *data, size_t count)
{
	NCCL(ncclSend, data, count, ncclFloat, peer, comm, self->stream);
}

static void receive_from(struct rank *self, ncclComm_t comm, int peer, float *data, size_t count)
{
	NCCL(ncclRecv, data, count, ncclFloat, peer, comm, self->stream);
}

/* A first send blocks its thread until the peer's receive, so every pair meets beforehand. */
static ncclComm_t join_connected(struct rank *self, int blocks)
{
	ncclConfig_t config = shared_gpu_config();
	ncclComm_t comm;

	config.maxCTAs = blocks;
	comm = join(self, &config);
	exchange(self, comm, 0, 1);
	barrier();
	return comm;
}

/* Rank 0 sends to two ranks. One of them receives only after it has heard from the other. */
PROGRAM(grouped_sends_are_independent, .ranks = 3, .layouts = EVERY_LAYOUT)
{
	ncclComm_t comm = join_connected(self, 16);
	size_t count = self->large;
	float *direct = zeros(self, count), *relayed = zeros(self, count);

	for (int early = 1; early <= 2; early++) {
		int late = 3 - early;

		if (!self->number) {
			fill(self, direct, early, 0, count);
			NCCL(ncclGroupStart);
			send_to(self, comm, 1, direct, count);
			send_to(self, comm, 2, direct, count);
			NCCL(ncclGroupEnd);
		} else if (self->number == early) {
			receive_from(self, comm, 0, direct, count);
			send_to(self, comm, late, direct, count);
		} else {
			receive_from(self, comm, early, relayed, count);
			receive_from(self, comm, 0, direct, count);
		}
		CUDA(cudaStreamSynchronize(self->stream));
		expect(self, direct, early, 0, 0, count);
		if (self->number == late)
			expect(self, relayed, early, 0, 0, count);
	}
}

/* Rank 0 receives from all others in a group. They send in a chain, first up and then down. */
PROGRAM(more_peers_than_blocks, .ranks = 6, .layouts = THREADS)
{
	ncclComm_t comm = join_connected(self, 2);
	size_t count = self->large / 4;
	float *token = zeros(self, 1), *all = zeros(self, count * self->ranks);

	for (int step = 1; step >= -1; step -= 2) {
		int before = self->number - step, after = self->number + step, seed = 2 + step;

		if (self->number) {
			fill(self, all, seed, self->number, count);
			if (before > 0 && before < self->ranks)
				receive_from(self, comm, before, token, 1);
			send_to(self, comm, 0, all, count);
			if (after > 0 && after < self->ranks)
				send_to(self, comm, after, token, 1);
		} else {
			NCCL(ncclGroupStart);
			for (int peer = 1; peer < self->ranks; peer++)
				receive_from(self, comm, peer, all + peer * count, count);
			NCCL(ncclGroupEnd);
		}
		CUDA(cudaStreamSynchronize(self->stream));
		for (int peer = 1; !self->number && peer < self->ranks; peer++)
			expect(self, all + peer * count, seed, peer, 0, count);
	}
	exchange(self, comm, 4, count / 4);
}

/* Rank 0 groups 30 sends and 30 receives. Rank 1 echoes them one by one. */
PROGRAM(long_group_answered_singly, .ranks = 3, .layouts = THREADS | PROCESSES)
{
	const int messages = 30;
	ncclComm_t comm = join_connected(self, 4);
	size_t count = self->large / 8;
	float *in = sequence(self, 1, 0, count + messages * 4);
	float *out = zeros(self, self->number ? count : count * messages);

	if (!self->number) {
		NCCL(ncclGroupStart);
		for (int i = 0; i < messages; i++)
			send_to(self, comm, 1, in + i * 4, count);
		for (int i = 0; i < messages; i++)
			receive_from(self, comm, 1, out + i * count, count);
		NCCL(ncclGroupEnd);
	}
	for (int i = 0; self->number == 1 && i < messages; i++) {
		receive_from(self, comm, 0, out, count);
		send_to(self, comm, 0, out, count);
	}
	CUDA(cudaStreamSynchronize(self->stream));
	for (int i = 0; !self->number && i < messages; i++)
		expect(self, out + i * count, 1, 0, i * 4, count);
}

/* Messages of 1 to 61 floats lie end to end. All receives come first, and peers in any order. */
PROGRAM(thousands_of_sends_in_a_group, .ranks = 3, .layouts = THREADS | HOSTS)
{
	ncclComm_t comm = join(self, NULL);
	size_t room = 61 * (size_t)self->many, total = 0;
	float *in = sequence(self, 1, self->number, room), *out = zeros(self, room * self->ranks);

	NCCL(ncclGroupStart);
	for (int peer = self->ranks - 1; peer >= 0; peer--) {
		total = 0;
		for (int i = 0; i < self->many; total += 1 + i++ % 61)
			receive_from(self, comm, peer, out + peer * room + total, 1 + i % 61);
	}
	total = 0;
	for (int i = 0; i < self->many; total += 1 + i++ % 61)
		for (int peer = 0; peer < self->ranks; peer++)
			send_to(self, comm, peer, in + total, 1 + i % 61);
	NCCL(ncclGroupEnd);
	CUDA(cudaStreamSynchronize(self->stream));
	for (int peer = 0; peer < self->ranks; peer++)
		expect(self, out + peer * room, 1, peer, 0, total);
}

/* Ranks 0 and 2 first meet while rank 1 makes no call. Then all three make a collective. */
PROGRAM(sends_need_no_third_rank, .ranks = 3, .layouts = EVERY_LAYOUT)
{
	ncclComm_t comm = join(self, NULL);
	float *data = sequence(self, 1, self->number, 5000);

	if (self->number == 2)
		send_to(self, comm, 0, data, 5000);
	if (self->number == 0)
		receive_from(self, comm, 2, data, 5000);
	CUDA(cudaStreamSynchronize(self->stream));
	expect(self, data, 1, self->number == 1 ? 1 : 2, 0, 5000);
	barrier();
	all_reduce(self, comm, 2, 5000);
}

PROGRAM(empty_messages, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	ncclComm_t comm = join(self, NULL);
	int peer = !self->number;
	float *in = sequence(self, 1, self->number, 200), *out = zeros(self, 300);

	NCCL(ncclGroupStart);
	for (int i = 0; i < 2; i++) {
		send_to(self, comm, peer, NULL, 0);
		send_to(self, comm, peer, in + i * 100, 100);
		receive_from(self, comm, peer, NULL, 0);
		receive_from(self, comm, peer, out + i * 100, 100);
	}
	NCCL(ncclGroupEnd);
	if (self->number)
		send_to(self, comm, peer, in, 0);
	else
		receive_from(self, comm, peer, out + 200, 0);
	NCCL(ncclAllReduce, NULL, NULL, 0, ncclFloat, ncclSum, comm, self->stream);
	NCCL(ncclAllGather, NULL, NULL, 0, ncclFloat, comm, self->stream);
	NCCL(ncclBroadcast, in, out + 200, 0, ncclFloat, 1, comm, self->stream);
	NCCL(ncclAlltoAll, in, out + 200, 0, ncclFloat, comm, self->stream);
	CUDA(cudaStreamSynchronize(self->stream));
	expect(self, out, 1, peer, 0, 200);
	expect_zeros(self, out + 200, 100);
	all_reduce(self, comm, 2, 100);
}

/* Only rank 0 calls: with the receive first, with a large message, and in place. */
PROGRAM(sends_to_oneself, .ranks = 2, .layouts = THREADS)
{
	ncclComm_t comm = join(self, NULL);
	size_t count = self->large;
	float *in = sequence(self, 1, 0, count), *out = zeros(self, count);
	float *same = sequence(self, 2, 0, 1000);

	barrier();
	if (!self->number) {
		NCCL(ncclGroupStart);
		receive_from(self, comm, 0, out, 3);
		receive_from(self, comm, 0, same, 1000);
		receive_from(self, comm, 0, out + 3, count - 3);
		send_to(self, comm, 0, in, 3);
		send_to(self, comm, 0, same, 1000);
		send_to(self, comm, 0, in + 3, count - 3);
		NCCL(ncclGroupEnd);
		CUDA(cudaStreamSynchronize(self->stream));
		expect(self, out, 1, 0, 0, count);
		expect(self, same, 2, 0, 0, 1000);
	}
	barrier();
	all_reduce(self, comm, 3, 100);
}

static void send_then_receive(struct rank *self, size_t count)
{
	ncclComm_t comm = join_connected(self, 16);
	float *in = sequence(self, 1, self->number, count), *out = zeros(self, count);

	send_to(self, comm, !self->number, in, count);
	receive_from(self, comm, !self->number, out, count);
	CUDA(cudaStreamSynchronize(self->stream));
	expect(self, out, 1, !self->number, 0, count);
}

/* The guide asks for a group here, but NCCL ends a send as soon as it is in NCCL's own buffer. */
PROGRAM(both_send_1_kib_first, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	send_then_receive(self, 256);
}

PROGRAM(both_send_256_kib_first, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	send_then_receive(self, 65536);
}

/* The two ends have different odd addresses. */
PROGRAM(unaligned_messages, .ranks = 2, .layouts = THREADS | HOSTS)
{
	ncclComm_t comm = join(self, NULL);
	int peer = !self->number;

	for (size_t count = 3; count < 300000; count *= 43) {
		size_t bytes = count * sizeof(float);
		float *data = sequence(self, (int)count, self->number, count);
		char *in = (char *)zeros(self, count + 4) + 1 + self->number;
		char *out = (char *)zeros(self, count + 4) + 7 + 4 * self->number;

		copy(self, in, data, bytes);
		NCCL(ncclGroupStart);
		NCCL(ncclSend, in, bytes, ncclChar, peer, comm, self->stream);
		NCCL(ncclRecv, out, bytes, ncclChar, peer, comm, self->stream);
		NCCL(ncclGroupEnd);
		CUDA(cudaStreamSynchronize(self->stream));
		copy(self, data, out, bytes);
		expect(self, data, (int)count, peer, 0, count);
	}
}
