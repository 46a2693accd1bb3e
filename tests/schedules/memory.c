/*
 * How the fake adapters reach memory: keys, writes that are still on their way to a GPU, and the
 * loopback lanes that flush them.
 */
#include <stdlib.h>

#include "base/text.h"
#include "tests/schedules/world.h"

#define KEYS 8192
#define LOOPBACK_DEPTH 4

/* A key's place is its value modulo KEYS. No value is used twice. */
static struct registration {
	uint32_t key;
	const struct weft_rail *rail; /* It is NULL once the key is dead. */
	uintptr_t start, end;
} registrations[KEYS];

struct gpu_write {
	TAILQ_ENTRY(gpu_write) link;
	const struct weft_rail *rail;
	char *target;
	size_t len;
	char bytes[];
};

static TAILQ_HEAD(, gpu_write) gpu_writes = TAILQ_HEAD_INITIALIZER(gpu_writes);

struct loopback {
	struct weft_ep ep;
	uint32_t posted;
	struct weft_frag frags[LOOPBACK_DEPTH];
};

int adapter_register(struct weft_rail *rail, const struct weft_range *pages,
		     struct weft_rail_mr *out, char why[WEFT_WHY_BYTES])
{
	static uint32_t key;
	struct registration *entry;

	/* The buffer that a port keeps for copies would outlast the schedule. */
	weft_text_copy(why, WEFT_WHY_BYTES, "the simulated adapter tests its copies");
	if (world.gpu && !pages->gpu && pages->len == 256 * WEFT_KIB)
		return -EOPNOTSUPP;
	CHECK(++world.mrs < KEYS);
	do
		entry = &registrations[++key % KEYS];
	while (entry->rail);
	*entry = (struct registration){ key, rail, (uintptr_t)pages->data,
					(uintptr_t)pages->data + pages->len };
	*out = (struct weft_rail_mr){ entry, key, key };
	return 0;
}

void adapter_deregister(struct weft_rail_mr *mr)
{
	struct registration *entry = mr->object;

	CHECK(entry->rail && entry->key == mr->rkey);
	adapter_drain(entry->rail);
	entry->rail = NULL;
	world.mrs--;
}

bool adapter_reaches(const struct weft_rail *rail, uint32_t key, uint64_t address, size_t len)
{
	const struct registration *entry = &registrations[key % KEYS];

	if (entry->key != key || entry->rail != rail)
		return false;
	CHECK(address >= entry->start && address + len <= entry->end);
	return true;
}

static char *pointer_to(uint64_t address)
{
	char *pointer;

	memcpy(&pointer, &address, sizeof(pointer));
	return pointer;
}

void adapter_write(const struct weft_rail *rail, uint64_t address, const char *bytes, size_t len)
{
	struct gpu_write *write;

	if (world.config.gdr_flush_disable || !is_in_gpu(pointer_to(address))) {
		memcpy(pointer_to(address), bytes, len);
		return;
	}
	write = malloc(sizeof(*write) + len);
	CHECK(write);
	*write = (struct gpu_write){ .rail = rail, .target = pointer_to(address), .len = len };
	memcpy(write->bytes, bytes, len);
	TAILQ_INSERT_TAIL(&gpu_writes, write, link);
}

bool adapter_drain(const struct weft_rail *rail)
{
	struct gpu_write *next;
	bool any = false;

	for (struct gpu_write *write = TAILQ_FIRST(&gpu_writes); write; write = next) {
		next = TAILQ_NEXT(write, link);
		if (write->rail != rail)
			continue;
		memcpy(write->target, write->bytes, write->len);
		TAILQ_REMOVE(&gpu_writes, write, link);
		free(write);
		any = true;
	}
	return any;
}

bool step_gpu_writes(void)
{
	return !TAILQ_EMPTY(&gpu_writes) && !draw(256) &&
	       adapter_drain(TAILQ_FIRST(&gpu_writes)->rail);
}

static struct loopback *loopback_of(struct weft_ep *ep)
{
	return WEFT_CONTAINER_OF(ep, struct loopback, ep);
}

static int post_to_loopback(struct weft_ep *ep, const struct weft_frag *frag)
{
	struct loopback *loopback = loopback_of(ep);

	loopback->frags[loopback->posted++ % LOOPBACK_DEPTH] = *frag;
	CHECK(loopback->posted - ep->delivered <= LOOPBACK_DEPTH);
	return 0;
}

/*
 * A dead key would end the loopback for all the connections that share it. A port may
 * end it too, whether or not it has done the transfer.
 */
static int poll_loopback(struct weft_ep *ep)
{
	struct loopback *loopback = loopback_of(ep);
	const struct weft_frag *frag = &loopback->frags[ep->delivered % LOOPBACK_DEPTH];
	char *remote = pointer_to(frag->remote_addr), *local = pointer_to((uintptr_t)frag->data);

	if (ep->delivered == loopback->posted || draw(3))
		return 0;
	if (ep->rail->down && !draw(4))
		return -EIO;
	CHECK(adapter_reaches(ep->rail, frag->rkey, frag->remote_addr, WEFT_MAX(frag->len, 1)));
	world.seen[FLUSH_NEEDED] += adapter_drain(ep->rail);
	if (frag->loopback_op != WEFT_LOOPBACK_FLUSH) {
		bool reads = frag->loopback_op == WEFT_LOOPBACK_READ;

		CHECK(adapter_reaches(ep->rail, frag->lkey, (uintptr_t)local, frag->len));
		memcpy(reads ? local : remote, reads ? remote : local, frag->len);
	}
	if (!draw(ep->rail->down ? 4 : 128))
		return -EIO;
	ep->delivered++;
	return 0;
}

static void fence_loopback(struct weft_ep *ep)
{
	adapter_drain(ep->rail);
}

static void close_loopback(struct weft_ep *ep)
{
	free(loopback_of(ep));
	world.lanes--;
}

struct weft_ep *adapter_open_loopback(const struct weft_rail *rail)
{
	static const struct weft_lane_ops ops = { .post_frag = post_to_loopback,
						  .poll = poll_loopback,
						  .fence = fence_loopback,
						  .close = close_loopback };
	struct loopback *loopback = calloc(1, sizeof(*loopback));

	CHECK(loopback);
	loopback->ep = (struct weft_ep){ .ops = &ops, .rail = rail, .depth = LOOPBACK_DEPTH };
	world.lanes++;
	return &loopback->ep;
}
