/* The timings of a replay: a row for each kind of call and size. */
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "tools/weft/replay/replay.h"

struct timing_row {
	const struct replay_step *step; /* any one of the row's steps */
	size_t steps;
};

struct timing_report {
	const struct replay_context *context;
	struct timing_row *rows;
	double *times; /* each row's in microseconds, and then the whole replay's in seconds */
	size_t count, replayed;
};

static int by_row(const struct replay_step *a, const struct replay_step *b)
{
	if (a->kind != b->kind)
		return REPLAY_COMPARE(a->kind, b->kind);
	if (a->biased != b->biased)
		return REPLAY_COMPARE(a->biased, b->biased);
	if (a->member->ranks != b->member->ranks)
		return a->member->ranks - b->member->ranks;
	if (a->bytes != b->bytes)
		return REPLAY_COMPARE(a->bytes, b->bytes);
	return a->type != b->type ? a->type - b->type : REPLAY_COMPARE(a->in_place, b->in_place);
}

static int by_row_and_time(const void *left, const void *right)
{
	const struct replay_step *a = *(void *const *)left, *b = *(void *const *)right;
	int order = by_row(a, b);

	return order ? order : REPLAY_COMPARE(a->microseconds, b->microseconds);
}

/*
 * The median of this process's times, which ignores the few calls that had to connect first. The
 * steps are sorted by time, and those of other processes have a time of 0.
 */
static double own_median(struct replay_step *const *steps, size_t count)
{
	size_t first = 0;

	while (first < count && steps[first]->microseconds == 0)
		first++;
	return first < count ? steps[first + (count - first - 1) / 2]->microseconds : 0;
}

static void find_rows(struct timing_report *report)
{
	const struct replay_script *script = report->context->script;
	struct replay_step **steps = replay_allocate(script->step_count, sizeof(*steps));
	size_t count = 0;

	for (struct replay_step *step = script->steps; step < script->steps + script->step_count;
	     step++) {
		if (step->batch->dropped || !replay_moves_data(step->kind))
			continue;
		report->replayed++;
		if (step->bytes || replay_is_p2p(step->kind))
			steps[count++] = step;
	}
	qsort(steps, count, sizeof(*steps), by_row_and_time);
	for (size_t first = 0, end = 1; first < count; end++) {
		if (end < count && !by_row(steps[first], steps[end]))
			continue;
		report->times[report->count] = own_median(steps + first, end - first);
		report->rows[report->count++] = (struct timing_row){ steps[first], end - first };
		first = end;
	}
	free(steps);
}

static const char *name_of(const struct replay_step *step)
{
	return weft_record_layouts[step->biased ? WEFT_RECORD_WITH_BIAS : step->kind].name;
}

/* A collective counts once, however many ranks it has. */
static size_t count_of(const struct timing_row *row)
{
	return row->steps / (replay_is_p2p(row->step->kind) ? 1 : (size_t)row->step->member->ranks);
}

/* The collective of `weft bench` whose bus factor applies to a call. */
static enum weft_collective bench_equivalent(enum weft_record_kind kind)
{
	if (replay_is_p2p(kind))
		return BENCH_SENDRECV;
	if (kind == WEFT_RECORD_ALL_TO_ALL_V || kind == WEFT_RECORD_ALL_GATHER_V)
		return WEFT_ALL_TO_ALL;
	return (enum weft_collective)(kind - WEFT_RECORD_ALL_REDUCE);
}

/* The bus bandwidth, in GB/s. */
static double bus_rate(const struct replay_step *step, double microseconds)
{
	return (double)step->bytes / 1e3 / microseconds *
	       bench_bus_factor(bench_equivalent(step->kind), step->member->ranks);
}

static bool is_cut_short(const struct replay_script *script)
{
	for (size_t i = 0; i < script->batch_count; i++)
		if (script->batches[i].dropped)
			return true;
	return false;
}

static void print_text(const struct timing_report *report)
{
	const struct replay_script *script = report->context->script;
	char text[REPLAY_TEXT];

	printf("# weft replay: %zu process%s, %s memory, %.3f s\n#\n", script->active_count,
	       script->active_count == 1 ? "" : "es", report->context->runtime ? "GPU" : "host",
	       report->times[report->count]);
	printf("# %-17s%6s%13s%10s%9s%9s%12s%14s\n", "call", "ranks", "size (B)", "type",
	       "in-place", "count", "time (us)", "busbw (GB/s)");
	for (size_t i = 0; i < report->count; i++) {
		const struct replay_step *step = report->rows[i].step;

		printf("  %-17s%6d%13zu%10s%9s%9zu%12.2f%14.2f\n", name_of(step),
		       step->member->ranks, step->bytes, weft_type_names[step->type],
		       step->in_place ? "yes" : "no", count_of(&report->rows[i]), report->times[i],
		       bus_rate(step, report->times[i]));
	}
	printf("#\n# Replayed %zu of %zu calls%s\n", report->replayed, script->calls,
	       is_cut_short(script) ? ", as far as all ranks go" : "");
	for (size_t i = 0; i < WEFT_MIN(script->note_count, REPLAY_NOTES); i++)
		printf("# %s\n", weft_text_printable(text, sizeof(text), script->notes[i]));
	if (script->note_count > REPLAY_NOTES)
		printf("# and %zu more notes\n", script->note_count - REPLAY_NOTES);
}

static void print_json(const struct timing_report *report)
{
	const struct replay_script *script = report->context->script;
	json_object *document = cli_json_document("weft-replay", 1), *list;

	cli_json_int(document, "processes", (int64_t)script->active_count);
	cli_json_text(document, "memory", report->context->runtime ? "gpu" : "host");
	cli_json_real(document, "seconds", report->times[report->count]);
	cli_json_int(document, "recorded", (int64_t)script->calls);
	cli_json_int(document, "replayed", (int64_t)report->replayed);
	list = cli_json_array(document, "notes");
	for (size_t i = 0; i < WEFT_MIN(script->note_count, REPLAY_NOTES); i++)
		cli_json_text(cli_json_append(list), "text", script->notes[i]);
	list = cli_json_array(document, "results");
	for (size_t i = 0; i < report->count; i++) {
		const struct replay_step *step = report->rows[i].step;
		json_object *item = cli_json_append(list);

		cli_json_text(item, "call", name_of(step));
		cli_json_int(item, "ranks", step->member->ranks);
		cli_json_int(item, "bytes", (int64_t)step->bytes);
		cli_json_text(item, "type", weft_type_names[step->type]);
		cli_json_bool(item, "in_place", step->in_place);
		cli_json_int(item, "count", (int64_t)count_of(&report->rows[i]));
		cli_json_real(item, "microseconds", report->times[i]);
		cli_json_real(item, "bus_gbyte_per_s", bus_rate(step, report->times[i]));
	}
	cli_json_print(document);
}

int replay_report(const struct replay_context *context, const struct bench_rank *self,
		  double seconds, bool json)
{
	size_t capacity = context->script->step_count;
	struct timing_report report = { context, replay_allocate(capacity, sizeof(*report.rows)),
					.times = replay_allocate(capacity + 1,
								 sizeof(*report.times)) };
	int status;

	find_rows(&report);
	report.times[report.count] = seconds;
	status = replay_status(ncclAllReduce(report.times, report.times, report.count + 1,
					     ncclDouble, ncclMax, self->comm, NULL));
	if (!status && !self->rank && json)
		print_json(&report);
	else if (!status && !self->rank)
		print_text(&report);
	free(report.rows);
	free(report.times);
	return status;
}
