/*
 * Reading MSCCL's XML, in RCCL's dialect and in Microsoft's. Each thread block (<tb>) becomes a
 * worker. A step of several chunks becomes one step for each chunk, so that every message fits a
 * slot.
 */
#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "base/hash.h"
#include "base/text.h"
#include "collectives/plans/schedule.h"
#include "collectives/xml/xml.h"

#define MAX_BYTES (64 * WEFT_MIB)
#define MAX_CHANNELS 64
#define MAX_CHUNKS 8192
#define MAX_STEPS 256 /* of a block */
#define MAX_STEP_CHUNKS 71
#define MAX_MOVES (1 << 18) /* the chunks of all steps of all ranks, added up */

/* What a type of step does. */
enum {
	RECEIVES = 1,
	READS = 2,
	ACCUMULATES = 4, /* it reads its destination too */
	STORES = 8,
	SENDS = 16
};

/* The two arrays are in the same order. "ra" has no effects, because it is not imported. */
static const char *const step_types[] = { "s",   "r",  "rcs", "rrc", "rrs", "rrcs",
					  "cpy", "re", "nop", "ra",  NULL };
static const uint8_t step_effects[] = {
	READS | SENDS,                     /* s */
	RECEIVES | STORES,                 /* r */
	RECEIVES | STORES | SENDS,         /* rcs */
	RECEIVES | READS | STORES,         /* rrc */
	RECEIVES | READS | SENDS,          /* rrs */
	RECEIVES | READS | STORES | SENDS, /* rrcs */
	READS | STORES,                    /* cpy */
	READS | ACCUMULATES | STORES,      /* re */
	0,                                 /* nop */
};

struct msccl_block {
	int send, receive; /* its peers, or -1 */
	int channel;
	int steps; /* that have been read */
	int line;  /* 0 if the rank has no such block */
};

struct msccl_reader {
	struct weft_xml xml;
	struct weft_schedule *schedule;
	int wanted_ranks; /* or 0 for any number */
	int err;          /* what to return if the reading fails */
	int algo_line;
	int channels, moves;

	/* These describe the <gpu> that is being read. */
	struct weft_plan *plan;
	int rank, rank_line;
	struct msccl_block blocks[WEFT_PLAN_WORKERS];
};

/* Read an attribute, and add its value to the schedule's digest. */
static int read_number(struct msccl_reader *r, const char *key, long long default_value, int min,
		       int max)
{
	int value = (int)weft_xml_number(&r->xml, key, default_value, min, max);

	r->schedule->digest = weft_hash(r->schedule->digest, &value, sizeof(value));
	return value;
}

static int read_choice(struct msccl_reader *r, const char *key, const char *const *words)
{
	int value = weft_xml_choice(&r->xml, key, words);

	r->schedule->digest = weft_hash(r->schedule->digest, &value, sizeof(value));
	return value;
}

/* Fail because of an attribute. Only the first fault of a file sets the error code. */
static bool refuse(struct msccl_reader *r, int err, const char *key, const char *reason)
{
	if (!*r->xml.why)
		r->err = err;
	return weft_xml_fail(&r->xml, "%s=\"%s\" %s", key, weft_xml_text(&r->xml, key), reason);
}

static bool read_algo(struct msccl_reader *r)
{
	/* The words that have an element in `collectives` are imported. */
	static const char *const words[] = { "allreduce",      "allgather", "reducescatter",
					     "reduce_scatter", "alltoall",  "reduce",
					     "broadcast",      "gather",    "scatter",
					     "alltoallv",      "send",      "recv",
					     "custom",         NULL };
	static const enum weft_collective collectives[] = { WEFT_ALL_REDUCE, WEFT_ALL_GATHER,
							    WEFT_REDUCE_SCATTER,
							    WEFT_REDUCE_SCATTER, WEFT_ALL_TO_ALL };
	struct weft_schedule *s = r->schedule;
	size_t word = (size_t)read_choice(r, "coll", words);

	r->algo_line = weft_xml_line(&r->xml);
	s->ranks = read_number(r, "ngpus", WEFT_XML_REQUIRED, 2, INT_MAX);
	if (r->wanted_ranks && s->ranks != r->wanted_ranks)
		return refuse(r, -ESRCH, "ngpus", "is another number of ranks");
	if (s->ranks > WEFT_SCHEDULE_RANKS)
		return refuse(r, -EINVAL, "ngpus", "is over the limit of 256");
	if (word >= WEFT_ARRAY_SIZE(collectives))
		return refuse(r, -EOPNOTSUPP, "coll",
			      "is not imported, since a file cannot say what its result must be");
	s->collective = collectives[word];
	weft_text_copy(s->name, sizeof(s->name), weft_xml_text(&r->xml, "name"));
	weft_text_sanitize(s->name, sizeof(s->name));
	r->channels = read_number(r, "nchannels", WEFT_XML_REQUIRED, 1, MAX_CHANNELS);
	s->chunks = read_number(r, "nchunksperloop", WEFT_XML_REQUIRED, 1, MAX_CHUNKS);
	s->supports[true] = read_number(r, "inplace", WEFT_XML_REQUIRED, 0, 1);
	/* Microsoft's dialect has no outofplace, so its files support exactly one placement. */
	s->supports[false] = read_number(r, "outofplace", !s->supports[true], 0, 1);
	s->min_bytes = (uint64_t)weft_xml_number(&r->xml, "minBytes", 0, 0, LLONG_MAX);
	s->max_bytes = (uint64_t)weft_xml_number(&r->xml, "maxBytes", 128 << 20, 0, LLONG_MAX);
	if (!s->max_bytes)
		s->max_bytes = UINT64_MAX;
	s->digest = weft_hash(s->digest, (uint64_t[]){ s->min_bytes, s->max_bytes }, 16);
	if (s->min_bytes > s->max_bytes)
		return refuse(r, -EINVAL, "minBytes", "is more than maxBytes");
	if (!s->supports[true] && !s->supports[false])
		return refuse(r, -EINVAL, "inplace",
			      "and outofplace=\"0\" leave it no call to serve");
	if (s->collective != WEFT_ALL_REDUCE && s->chunks % s->ranks)
		return refuse(r, -EINVAL, "nchunksperloop", "must be a multiple of ngpus");
	return true;
}

/* Report a fault that shows only after its element has ended, with the line of that element. */
WEFT_PRINTF(3, 4) static bool fail_at(struct msccl_reader *r, int line, const char *fmt, ...)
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

/*
 * Turn after_step from a step's number in the file into the index of the last step that it became.
 */
static bool resolve_dependency(struct msccl_reader *r, struct weft_step *step)
{
	const struct weft_worker *other = &r->plan->workers[step->after_worker];
	int at = other->count - 1;

	while (at >= 0 && other->steps[at].xml_id != step->after_step)
		at--;
	if (at < 0 || !other->steps[at].awaited)
		return fail_at(r, step->xml_line,
			       "rank %d, step %d depends on step %d of block %d, which %s", r->rank,
			       step->xml_id, step->after_step, step->after_worker,
			       at < 0 ? "does not exist" : "needs hasdep=\"1\"");
	step->after_step = at;
	return true;
}

/* Check the <gpu> that has just ended, if any. Its blocks must be numbered from 0, with no gap. */
static bool end_rank(struct msccl_reader *r)
{
	for (int i = 0; r->plan && i < WEFT_PLAN_WORKERS; i++) {
		struct weft_worker *worker = &r->plan->workers[i];
		bool must_exist = i == 0 || i < r->plan->worker_count || r->blocks[i].line;

		if (must_exist && !worker->count)
			return fail_at(r, r->blocks[i].line ? r->blocks[i].line : r->rank_line,
				       "rank %d has no steps in a block %d", r->rank, i);
		for (int j = 0; j < worker->count; j++)
			if (worker->steps[j].after_worker >= 0 &&
			    !resolve_dependency(r, &worker->steps[j]))
				return false;
	}
	return true;
}

static bool read_gpu(struct msccl_reader *r)
{
	struct weft_schedule *s = r->schedule;

	/* end_rank() has set the text of its fault, and the parser remains to be stopped. */
	if (!end_rank(r))
		return weft_xml_fail(&r->xml, "stop");
	r->rank = read_number(r, "id", WEFT_XML_REQUIRED, 0, s->ranks - 1);
	r->rank_line = weft_xml_line(&r->xml);
	if (s->plans[r->rank])
		return refuse(r, -EINVAL, "id", "is that of an earlier gpu");
	r->plan = weft_plan_begin(s->collective, WEFT_MSCCL, 0);
	s->plans[r->rank] = r->plan;
	if (!r->plan)
		return weft_xml_fail(&r->xml, "there is no memory for it");
	memset(r->blocks, 0, sizeof(r->blocks));
	r->plan->traffic = WEFT_TRAFFIC_MSCCL;
	r->plan->chunks = s->chunks;
	r->plan->chunks_per_count = s->chunks / (s->collective == WEFT_ALL_REDUCE ? 1 : s->ranks);
	r->plan->scratch_chunks = read_number(r, "s_chunks", 0, 0, 2 * MAX_CHUNKS);
	return true;
}

static bool read_block(struct msccl_reader *r)
{
	int id = read_number(r, "id", WEFT_XML_REQUIRED, 0, WEFT_PLAN_WORKERS - 1);
	struct msccl_block block = { .line = weft_xml_line(&r->xml) };

	block.send = read_number(r, "send", WEFT_XML_REQUIRED, -1, r->schedule->ranks - 1);
	block.receive = read_number(r, "recv", WEFT_XML_REQUIRED, -1, r->schedule->ranks - 1);
	block.channel = read_number(r, "chan", WEFT_XML_REQUIRED, 0, r->channels - 1);
	if (r->blocks[id].line)
		return refuse(r, -EINVAL, "id", "is that of an earlier tb");
	if (block.send == r->rank || block.receive == r->rank)
		return refuse(r, -EINVAL, block.send == r->rank ? "send" : "recv",
			      "is the rank itself");
	for (const struct msccl_block *other = r->blocks; other < r->blocks + WEFT_PLAN_WORKERS;
	     other++)
		if (other->line && other->channel == block.channel &&
		    ((block.send >= 0 && other->send == block.send) ||
		     (block.receive >= 0 && other->receive == block.receive)))
			return refuse(r, -EINVAL, "chan",
				      "has another tb for the same peer already");
	r->blocks[id] = block;
	r->plan->build_worker = id;
	r->plan->build_channel = block.channel;
	return true;
}

static struct weft_operand read_operand(struct msccl_reader *r, const char *buffer,
					const char *offset, bool used)
{
	struct weft_operand operand = { .index = -1 };

	if (used) {
		operand.kind = read_choice(r, buffer, (const char *const[]){ "i", "o", "s", NULL });
		operand.index = read_number(r, offset, WEFT_XML_REQUIRED, 0, 2 * MAX_CHUNKS);
	}
	return operand;
}

/* Give the newest step the operands for the nth chunk of a step in the file. */
static void add_operands(struct msccl_reader *r, unsigned effect, struct weft_operand from,
			 struct weft_operand to, int nth)
{
	const struct msccl_block *block = &r->blocks[r->plan->build_worker];

	if (effect & RECEIVES)
		weft_plan_add_source(r->plan, WEFT_PEER, block->receive);
	if (effect & READS)
		weft_plan_add_source(r->plan, from.kind, from.index + nth);
	if (effect & ACCUMULATES)
		weft_plan_add_source(r->plan, to.kind, to.index + nth);
	if (effect & STORES)
		weft_plan_add_destination(r->plan, to.kind, to.index + nth);
	if (effect & SENDS)
		weft_plan_add_destination(r->plan, WEFT_PEER, block->send);
}

static bool read_step(struct msccl_reader *r)
{
	struct msccl_block *block = &r->blocks[r->plan->build_worker];
	size_t type = (size_t)read_choice(r, "type", step_types);
	unsigned effect = type < WEFT_ARRAY_SIZE(step_effects) ? step_effects[type] : 0;
	struct weft_operand from = read_operand(r, "srcbuf", "srcoff", effect & READS);
	struct weft_operand to = read_operand(r, "dstbuf", "dstoff", effect & STORES);
	int count = effect ? read_number(r, "cnt", WEFT_XML_REQUIRED, 1, MAX_STEP_CHUNKS) : 1;
	int after = read_number(r, "depid", -1, -1, WEFT_PLAN_WORKERS - 1);
	int after_step =
		after < 0 ? 0 : read_number(r, "deps", WEFT_XML_REQUIRED, 0, MAX_STEPS - 1);
	bool awaited = read_number(r, "hasdep", 0, 0, 1);

	if (type >= WEFT_ARRAY_SIZE(step_effects))
		return refuse(r, -EOPNOTSUPP, "type",
			      "is not imported, since no call of NCCL's has a residual");
	if (read_number(r, "s", block->steps, 0, MAX_STEPS - 1) != block->steps ||
	    block->steps == MAX_STEPS)
		return refuse(r, -EINVAL, "s",
			      "is out of turn; a tb counts up to 256 steps from 0");
	if ((effect & SENDS && block->send < 0) || (effect & RECEIVES && block->receive < 0))
		return refuse(r, -EINVAL, "type", "needs a peer where its tb has -1");
	r->moves += count;
	if (r->moves > MAX_MOVES)
		return weft_xml_fail(&r->xml, "its steps move over %d chunks, which is the limit",
				     MAX_MOVES);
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
	if (r->plan->out_of_memory)
		return weft_xml_fail(&r->xml, "there is no memory for it");
	return true;
}

/* Each depth has one tag. An unknown element below the root is skipped. */
static bool read_element(struct weft_xml *xml)
{
	static const char *const tags[] = { "algo", "gpu", "tb", "step" };
	static bool (*const readers[])(struct msccl_reader *r) = { read_algo, read_gpu, read_block,
								   read_step };

	if (xml->depth < 4 && weft_xml_is(xml, tags[xml->depth]))
		return readers[xml->depth](WEFT_CONTAINER_OF(xml, struct msccl_reader, xml));
	if (!xml->depth)
		weft_xml_fail(xml, "an MSCCL file begins with <algo>, not <%.40s>", xml->tag);
	return false;
}

static bool read_file(struct msccl_reader *r, FILE *file)
{
	if (!weft_xml_read(&r->xml, file) || !end_rank(r))
		return false;
	for (int rank = 0; rank < r->schedule->ranks; rank++)
		if (!r->schedule->plans[rank])
			return fail_at(r, r->algo_line, "there is no <gpu> for rank %d", rank);
	return true;
}

int weft_schedule_read(struct weft_schedule *schedule, FILE *file, int ranks, char *why,
		       size_t size)
{
	struct msccl_reader r = { .xml = { .open = read_element, .max_bytes = MAX_BYTES },
				  .schedule = schedule,
				  .wanted_ranks = ranks,
				  .err = -EINVAL };
	bool good;

	*schedule = (struct weft_schedule){ .ranks = 0 };
	good = read_file(&r, file);
	weft_text_copy(why, size, r.xml.why);
	for (int in_place = 0; good && in_place < 2; in_place++)
		if (schedule->supports[in_place])
			good = weft_plans_check(schedule->plans, schedule->ranks, in_place,
						WEFT_FIFO_SLOTS, why, size);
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
