#include "tests/support/traffic.h"

#include <limits.h>
#include <stdlib.h>

/* The receiver posts messages in order. The sender keeps their order only within each tag. */
struct message {
	int tag;
	size_t len;
	bool sent;
};

struct open_recv {
	void *request;
	int first, count;
};

struct traffic {
	struct pair *pair;
	uint64_t seed, random;
	size_t capacity;
	struct message *messages;
	int total, unsent, sends_done, posted, received;
	void *sends[TRAFFIC_SLOTS];
	size_t send_lens[TRAFFIC_SLOTS];
	struct open_recv recvs[TRAFFIC_SLOTS]; /* by first % TRAFFIC_SLOTS */
};

static size_t random_length(uint64_t *random, size_t capacity)
{
	static const size_t edges[] = { 0, 1, 8, 480, 16 * KIB, 32 * KIB, 64 * KIB, 256 * KIB };
	size_t len = edges[random_below(random, WEFT_ARRAY_SIZE(edges))] + random_below(random, 2);

	if (random_below(random, 4))
		len = random_below(random, (size_t)2 << random_below(random, 20));
	return WEFT_MIN(len, capacity);
}

static void step_send(struct traffic *t)
{
	int slot = (int)random_below(&t->random, TRAFFIC_SLOTS), size, index;
	struct end *tx = &t->pair->tx;
	char *data = tx->memory + (size_t)slot * t->capacity;

	if (t->sends[slot]) {
		if (!is_done(tx, t->sends[slot], &size))
			return;
		MUST((size_t)size == t->send_lens[slot]);
		memset(data, 0xdd, t->send_lens[slot]);
		t->sends[slot] = NULL;
		t->sends_done++;
		return;
	}
	while (t->unsent < t->total && t->messages[t->unsent].sent)
		t->unsent++;
	index = t->unsent + (int)random_below(&t->random, 12);
	if (index >= t->total || t->messages[index].sent)
		return;
	for (int i = index - 1; i >= t->unsent; i--)
		if (!t->messages[i].sent && t->messages[i].tag == t->messages[index].tag)
			index = i;
	/* A long message would mostly be filled only to be declined. */
	if (t->messages[index].len > 64 * KIB && index >= t->posted)
		return;
	t->send_lens[slot] = t->messages[index].len;
	pattern_fill(data, t->send_lens[slot], t->seed + (uint64_t)index);
	t->sends[slot] = try_send(tx, (size_t)slot * t->capacity, t->send_lens[slot],
				  t->messages[index].tag);
	t->messages[index].sent = t->sends[slot] != NULL;
}

static char *recv_buffer(const struct traffic *t, int index)
{
	return t->pair->rx.memory + (size_t)(index % TRAFFIC_SLOTS) * t->capacity;
}

static void step_post(struct traffic *t)
{
	int count = random_below(&t->random, 3) ? 1 : 1 + (int)random_below(&t->random, 8), tags[8];
	struct open_recv *recv = &t->recvs[t->posted % TRAFFIC_SLOTS];
	struct end *rx = &t->pair->rx;
	void *data[8], *mhandles[8];
	size_t capacities[8];
	bool polled;

	count = WEFT_MIN(count, t->total - t->posted);
	if (!count || t->posted + count - t->received > TRAFFIC_SLOTS)
		return;
	for (int i = 0; i < count; i++) {
		data[i] = recv_buffer(t, t->posted + i);
		capacities[i] =
			random_below(&t->random, 4) ? t->capacity : t->messages[t->posted + i].len;
		tags[i] = t->messages[t->posted + i].tag;
		mhandles[i] = rx->mhandle;
	}
	polled = count == 1 && random_below(&t->random, 2);
	MUST(net_irecv(rx->net, rx->comm, count, data, capacities, tags, mhandles, polled,
		       &recv->request) == OK);
	recv->first = t->posted;
	recv->count = count;
	if (recv->request)
		t->posted += count;
}

static void step_receive(struct traffic *t)
{
	struct open_recv *recv = &t->recvs[t->received % TRAFFIC_SLOTS];
	int sizes[8];

	if (t->received == t->posted || !is_done(&t->pair->rx, recv->request, sizes))
		return;
	for (int i = 0; i < recv->count; i++, t->received++) {
		size_t len = t->messages[t->received].len;

		MUST((size_t)sizes[i] == len);
		MUST(pattern_holds(recv_buffer(t, t->received), len,
				   t->seed + (uint64_t)t->received));
		memset(recv_buffer(t, t->received), 0xee, len);
	}
}

uint64_t random_traffic(struct pair *pair, uint64_t seed, int messages)
{
	static const int tags[] = { 0, 1, -1, INT_MAX, INT_MIN };
	struct traffic t = { pair, seed << 32, seed, .total = messages };
	size_t tag_count = 1 + seed % WEFT_ARRAY_SIZE(tags), extra_sends = 0;
	uint64_t bytes = 0;

	t.capacity = pair->rx.bytes / TRAFFIC_SLOTS;
	t.messages = calloc((size_t)messages, sizeof(*t.messages));
	MUST(t.messages);
	for (int i = 0; i < messages; i++) {
		t.messages[i].tag = tags[random_below(&t.random, tag_count)];
		t.messages[i].len = random_length(&t.random, t.capacity);
		bytes += t.messages[i].len;
	}
	while (t.received < messages || t.sends_done < messages) {
		int before = t.received + t.sends_done;

		UNTIL(t.received + t.sends_done > before) {
			/* Vary which end runs ahead of the other. */
			if (!random_below(&t.random, 200))
				extra_sends = random_below(&t.random, 30);
			for (size_t i = 0; i <= extra_sends; i++)
				step_send(&t);
			step_post(&t);
			step_receive(&t);
		}
	}
	free(t.messages);
	return bytes;
}
