/*
 * MSCCL's XML, in RCCL's dialect and in Microsoft's. A block becomes a worker and a channel a lane.
 * A step of several chunks becomes as many steps, so that each message fits one slot.
 */
#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "base/hash.h"
#include "base/text.h"
#include "collectives/plans/schedule.h"
#include "collectives/xml/xml.h"

#define MOST_BYTES (64 * WEFT_MIB)
#define MOST_CHANNELS 64
#define MOST_CHUNKS 8192
#define MOST_STEPS 256 /* of a block */
#define MOST_COUNT 71
#define MOST_MOVES (1 << 18) /* of one chunk, in all */

enum {
	RECEIVES = 1,
	READS = 2,
	ACCUMULATES = 4, /* it reads its destination too */
	STORES = 8,
	SENDS = 16
};

static const char *const types[] = { "s",   "r",  "rcs", "rrc", "rrs", "rrcs",
				     "cpy", "re", "nop", "ra",  NULL };
static const uint8_t effects[] = { READS | SENDS,
				   RECEIVES | STORES,
				   RECEIVES | STORES | SENDS,
				   RECEIVES | READS | STORES,
				   RECEIVES | READS | SENDS,
				   RECEIVES | READS | STORES | SENDS,
				   READS | STORES,
				   READS | ACCUMULATES | STORES,
				   0 };

struct block {
	int send, receive, channel;
	int steps, line;
};

struct reader {
	struct weft_xml xml;
	struct weft_schedule *schedule;
	int wanted_ranks, err, line;
	int channels, moves;
	struct weft_plan *plan; /* of the rank in hand */
	int rank, rank_line;
	struct block blocks[WEFT_PLAN_WORKERS];
};

static int number(struct reader *r, const char *key, long long default_value, int least, int most)
{
	int value = (int)weft_xml_number(&r->xml, key, default_value, least, most);

	r->schedule->digest = weft_hash(r->schedule->digest, &value, sizeof(value));
	return value;
}

static int choice(struct reader *r, const char *key, const char *const *words)
{
	int value = weft_xml_choice(&r->xml, key, words);

	r->schedule->digest = weft_hash(r->schedule->digest, &value, sizeof(value));
	return value;
}

static bool decline(struct reader *r, int err, const char *key, const char *reason)
{
	r->err = *r->xml.why ? r->err : err;
	return weft_xml_fail(&r->xml, "%s=\"%s\" %s", key, weft_xml_text(&r->xml, key), reason);
}

/* Microsoft's has no outofplace, and then a file serves only the one mode. */
static bool read_algo(struct reader *r)
{
	static const char *const words[] = { "allreduce",      "allgather", "reducescatter",
					     "reduce_scatter", "alltoall",  "reduce",
					     "broadcast",      "gather",    "scatter",
					     "alltoallv",      "send",      "recv",
					     "custom",         NULL };
	static const enum weft_collective collectives[] = { WEFT_ALL_REDUCE, WEFT_ALL_GATHER,
							    WEFT_REDUCE_SCATTER,
							    WEFT_REDUCE_SCATTER, WEFT_ALL_TO_ALL };
	struct weft_schedule *s = r->schedule;
	size_t word = (size_t)choice(r, "coll", words);

	r->line = weft_xml_line(&r->xml);
	s->ranks = number(r, "ngpus", WEFT_XML_REQUIRED, 2, INT_MAX);
	if (r->wanted_ranks && s->ranks != r->wanted_ranks)
		return decline(r, -ESRCH, "ngpus", "is another number of ranks");
	if (s->ranks > WEFT_SCHEDULE_RANKS)
		return decline(r, -EINVAL, "ngpus", "is over the limit of 256");
	if (word >= WEFT_ARRAY_SIZE(collectives))
		return decline(r, -EOPNOTSUPP, "coll",
			       "is not imported, since a file cannot say what its result must be");
	s->collective = collectives[word];
	weft_text_copy(s->name, sizeof(s->name), weft_xml_text(&r->xml, "name"));
	weft_text_sanitize(s->name, sizeof(s->name));
	r->channels = number(r, "nchannels", WEFT_XML_REQUIRED, 1, MOST_CHANNELS);
	s->chunks = number(r, "nchunksperloop", WEFT_XML_REQUIRED, 1, MOST_CHUNKS);
	s->supports[true] = number(r, "inplace", WEFT_XML_REQUIRED, 0, 1);
	s->supports[false] = number(r, "outofplace", !s->supports[true], 0, 1);
	s->min_bytes = (uint64_t)weft_xml_number(&r->xml, "minBytes", 0, 0, LLONG_MAX);
	s->max_bytes = (uint64_t)weft_xml_number(&r->xml, "maxBytes", 128 << 20, 0, LLONG_MAX);
	s->max_bytes -= !s->max_bytes;
	s->digest = weft_hash(s->digest, (uint64_t[]){ s->min_bytes, s->max_bytes }, 16);
	if (s->min_bytes > s->max_bytes)
		return decline(r, -EINVAL, "minBytes", "is more than maxBytes");
	if (!s->supports[true] && !s->supports[false])
		return decline(r, -EINVAL, "inplace",
			       "and outofplace=\"0\" leave it no call to serve");
	return s->collective == WEFT_ALL_REDUCE || s->chunks % s->ranks == 0 ||
	       decline(r, -EINVAL, "nchunksperloop", "must be a multiple of ngpus");
}

/* What is found only at the end of an element has the line of its start. */
WEFT_PRINTF(3, 4) static bool fail_at(struct reader *r, int line, const char *fmt, ...)
{
	va_list args;
	int at;

	if (*r->xml.why)
		return false;
	at = snprintf(r->xml.why, sizeof(r->xml.why), "line %d: ", line);
	va_start(args, fmt);
	vsnprintf(r->xml.why + at, sizeof(r->xml.why) - (size_t)at, fmt, args);
	va_end(args);
	return false;
}

/* From a step's number in the file to the last of the steps that it became. */
static bool resolve(struct reader *r, struct weft_step *step)
{
	const struct weft_worker *other = &r->plan->workers[step->after_worker];
	int at = other->count;

	while (at-- && other->steps[at].xml_id != step->after_step)
		;
	if (at < 0 || !other->steps[at].awaited)
		return fail_at(r, step->xml_line,
			       "rank %d, step %d depends on step %d of block %d, which %s", r->rank,
			       step->xml_id, step->after_step, step->after_worker,
			       at < 0 ? "does not exist" : "needs hasdep=\"1\"");
	step->after_step = at;
	return true;
}

static bool end_rank(struct reader *r)
{
	for (int i = 0; r->plan && i < WEFT_PLAN_WORKERS; i++) {
		struct weft_worker *worker = &r->plan->workers[i];

		if (!worker->count && (i < r->plan->worker_count || r->blocks[i].line || !i))
			return fail_at(r, r->blocks[i].line ? r->blocks[i].line : r->rank_line,
				       "rank %d has no steps in a block %d", r->rank, i);
		for (int j = 0; j < worker->count; j++)
			if (worker->steps[j].after_worker >= 0 && !resolve(r, &worker->steps[j]))
				return false;
	}
	return true;
}

static bool read_gpu(struct reader *r)
{
	struct weft_schedule *s = r->schedule;

	if (!end_rank(r))
		return weft_xml_fail(&r->xml, "stop");
	r->rank = number(r, "id", WEFT_XML_REQUIRED, 0, s->ranks - 1);
	r->rank_line = weft_xml_line(&r->xml);
	if (s->plans[r->rank])
		return decline(r, -EINVAL, "id", "is that of an earlier gpu");
	if (!(r->plan = s->plans[r->rank] = weft_plan_begin(s->collective, WEFT_MSCCL, 0)))
		return weft_xml_fail(&r->xml, "there is no memory for it");
	memset(r->blocks, 0, sizeof(r->blocks));
	r->plan->traffic = WEFT_TRAFFIC_MSCCL;
	r->plan->chunks = s->chunks;
	r->plan->chunks_per_count = s->chunks / (s->collective == WEFT_ALL_REDUCE ? 1 : s->ranks);
	r->plan->scratch_chunks = number(r, "s_chunks", 0, 0, 2 * MOST_CHUNKS);
	return true;
}

static bool read_block(struct reader *r)
{
	int id = number(r, "id", WEFT_XML_REQUIRED, 0, WEFT_PLAN_WORKERS - 1);
	struct block block = { .line = weft_xml_line(&r->xml) };

	block.send = number(r, "send", WEFT_XML_REQUIRED, -1, r->schedule->ranks - 1);
	block.receive = number(r, "recv", WEFT_XML_REQUIRED, -1, r->schedule->ranks - 1);
	block.channel = number(r, "chan", WEFT_XML_REQUIRED, 0, r->channels - 1);
	if (r->blocks[id].line)
		return decline(r, -EINVAL, "id", "is that of an earlier tb");
	if (block.send == r->rank || block.receive == r->rank)
		return decline(r, -EINVAL, block.send == r->rank ? "send" : "recv",
			       "is the rank itself");
	for (const struct block *other = r->blocks; other < r->blocks + WEFT_PLAN_WORKERS; other++)
		if (other->line && other->channel == block.channel &&
		    ((block.send >= 0 && other->send == block.send) ||
		     (block.receive >= 0 && other->receive == block.receive)))
			return decline(r, -EINVAL, "chan",
				       "has another tb for the same peer already");
	r->blocks[id] = block;
	r->plan->build_worker = id;
	r->plan->build_channel = block.channel;
	return true;
}

static struct weft_operand read_operand(struct reader *r, const char *buffer, const char *offset,
					bool used)
{
	struct weft_operand operand = { .index = -1 };

	if (used) {
		operand.kind = choice(r, buffer, (const char *const[]){ "i", "o", "s", NULL });
		operand.index = number(r, offset, WEFT_XML_REQUIRED, 0, 2 * MOST_CHUNKS);
	}
	return operand;
}

static void add_operands(struct reader *r, unsigned effect, struct weft_operand from,
			 struct weft_operand to, int nth)
{
	const struct block *block = &r->blocks[r->plan->build_worker];

	weft_plan_add_source(r->plan, WEFT_PEER, effect & RECEIVES ? block->receive : -1);
	weft_plan_add_source(r->plan, from.kind, effect & READS ? from.index + nth : -1);
	weft_plan_add_source(r->plan, to.kind, effect & ACCUMULATES ? to.index + nth : -1);
	weft_plan_add_destination(r->plan, to.kind, effect & STORES ? to.index + nth : -1);
	weft_plan_add_destination(r->plan, WEFT_PEER, effect & SENDS ? block->send : -1);
}

static bool read_step(struct reader *r)
{
	struct block *block = &r->blocks[r->plan->build_worker];
	size_t type = (size_t)choice(r, "type", types);
	unsigned effect = type < WEFT_ARRAY_SIZE(effects) ? effects[type] : 0;
	struct weft_operand from = read_operand(r, "srcbuf", "srcoff", effect & READS);
	struct weft_operand to = read_operand(r, "dstbuf", "dstoff", effect & STORES);
	int count = effect ? number(r, "cnt", WEFT_XML_REQUIRED, 1, MOST_COUNT) : 1;
	int after = number(r, "depid", -1, -1, WEFT_PLAN_WORKERS - 1);
	int after_step = after < 0 ? 0 : number(r, "deps", WEFT_XML_REQUIRED, 0, MOST_STEPS - 1);
	bool awaited = number(r, "hasdep", 0, 0, 1);

	if (type >= WEFT_ARRAY_SIZE(effects))
		return decline(r, -EOPNOTSUPP, "type",
			       "is not imported, since no call of NCCL's has a residual");
	if (number(r, "s", block->steps, 0, MOST_STEPS - 1) != block->steps ||
	    block->steps == MOST_STEPS)
		return decline(r, -EINVAL, "s",
			       "is out of turn; a tb counts up to 256 steps from 0");
	if ((effect & SENDS && block->send < 0) || (effect & RECEIVES && block->receive < 0))
		return decline(r, -EINVAL, "type", "needs a peer where its tb has -1");
	if ((r->moves += count) > MOST_MOVES)
		return weft_xml_fail(&r->xml, "its steps move over %d chunks, which is the limit",
				     MOST_MOVES);
	for (int i = 0; i < count; i++) {
		struct weft_step *step = weft_plan_add_step(r->plan, 0, 1, false);

		if (!step)
			break;
		step->xml_id = block->steps;
		step->xml_line = weft_xml_line(&r->xml);
		step->after_worker = i ? -1 : after;
		step->after_step = after_step;
		step->awaited = awaited && i + 1 == count;
		add_operands(r, effect, from, to, i);
	}
	block->steps++;
	return !r->plan->out_of_memory || weft_xml_fail(&r->xml, "there is no memory for it");
}

static bool read_element(struct weft_xml *xml)
{
	static const char *const tags[] = { "algo", "gpu", "tb", "step" };
	static bool (*const readers[])(struct reader *r) = { read_algo, read_gpu, read_block,
							     read_step };

	if (xml->depth < 4 && weft_xml_is(xml, tags[xml->depth]))
		return readers[xml->depth](WEFT_CONTAINER_OF(xml, struct reader, xml));
	return !xml->depth &&
	       weft_xml_fail(xml, "an MSCCL file begins with <algo>, not <%.40s>", xml->tag);
}

int weft_schedule_read(struct weft_schedule *schedule, FILE *file, int ranks, char *why,
		       size_t size)
{
	struct reader r = {
		{ .open = read_element, .max_bytes = MOST_BYTES }, schedule, ranks, .err = -EINVAL
	};
	bool good;

	*schedule = (struct weft_schedule){ .ranks = 0 };
	good = weft_xml_read(&r.xml, file) && end_rank(&r);
	for (int rank = 0; good && rank < schedule->ranks; rank++)
		good = schedule->plans[rank] ||
		       fail_at(&r, r.line, "there is no <gpu> for rank %d", rank);
	weft_text_copy(why, size, r.xml.why);
	for (int in_place = 0; good && in_place < 2; in_place++)
		good = !schedule->supports[in_place] ||
		       weft_plans_check(schedule->plans, schedule->ranks, in_place, WEFT_FIFO_SLOTS,
					why, size);
	if (!good)
		weft_schedule_free(schedule);
	return good ? 0 : r.err;
}

void weft_schedule_free(struct weft_schedule *schedule)
{
	for (int rank = 0; rank < WEFT_SCHEDULE_RANKS; rank++) {
		weft_plan_free(schedule->plans[rank]);
		schedule->plans[rank] = NULL;
	}
}
