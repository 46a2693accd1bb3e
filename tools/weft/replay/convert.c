/*
 * Printing recordings as JSON, or as a timeline in Chrome's trace format. Calls are printed one at
 * a time, so that no whole document is held in memory.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tools/weft/replay/replay.h"

#define PLAIN (JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE)
#define FIELD(type, name) { #name, _Generic((type)0, int64_t: true, default: false) },
/* These fields only link records together, and are not printed. */
#define HIDDEN (WEFT_FIELD(call) | WEFT_FIELD(items) | WEFT_FIELD(pid) | WEFT_FIELD(token))

static const struct {
	const char *name;
	bool is_number;
} fields[] = { WEFT_RECORD_FIELDS(FIELD) };

static const char *separator;

/* Print a document, add an array under `key`, and leave that array open for print_item(). */
static void open_list(json_object *document, const char *key)
{
	const char *text;

	cli_json_array(document, key);
	text = json_object_to_json_string_ext(document, PLAIN);
	fwrite(text, 1, strlen(text) - strlen("]}"), stdout);
	json_object_put(document);
	separator = "\n";
}

static void print_item(json_object *item)
{
	printf("%s%s", separator, json_object_to_json_string_ext(item, PLAIN));
	json_object_put(item);
	separator = ",\n";
}

/* This is for the program's own strings, which need no sanitizing. */
static void add_word(json_object *object, const char *key, const char *word)
{
	json_object_object_add(object, key, word ? json_object_new_string(word) : NULL);
}

/* A handle is written as text, since many parsers keep only 53 bits of a number. */
static void add_handle(json_object *object, const char *key, uint64_t handle)
{
	char text[20];

	snprintf(text, sizeof(text), "0x%" PRIx64, handle);
	add_word(object, key, text);
}

static void add_time(json_object *object, const char *key, uint64_t ns)
{
	char text[32];

	snprintf(text, sizeof(text), "%" PRIu64 ".%03" PRIu64, ns / 1000, ns % 1000);
	json_object_object_add(object, key, json_object_new_double_s((double)ns / 1e3, text));
}

static void add_field(json_object *object, int field, uint64_t value)
{
	const char *name = fields[field].name;

	if (field == WEFT_FIELD_type) {
		add_word(object, name, value < WEFT_TYPES ? weft_type_names[value] : NULL);
	} else if (field == WEFT_FIELD_op) {
		add_word(object, name, replay_op_name((int64_t)value));
		if ((int64_t)value >= ncclNumOps)
			add_handle(object, "handle", value);
	} else if (fields[field].is_number) {
		cli_json_int(object, name, (int64_t)value);
	} else {
		add_handle(object, name, value);
	}
}

static void add_arguments(json_object *object, const struct weft_record_hdr *hdr)
{
	const struct weft_record_layout *layout = &weft_record_layouts[hdr->kind];
	struct weft_record record;

	weft_record_decode(hdr, &record);
	for (int i = 0; i < WEFT_FIELDS; i++)
		if ((layout->fields & ~HIDDEN) >> i & 1)
			add_field(object, i, record.fields[i]);
	for (int i = 0; layout->item_bytes > 1 && i < WEFT_RECORD_LISTS && layout->lists[i]; i++) {
		json_object *list = cli_json_array(object, layout->lists[i]);

		for (int64_t at = 0; at < record.items; at++)
			json_object_array_add(
				list, json_object_new_int64(
					      layout->item_bytes == 8
						      ? ((const int64_t *)record.lists[i])[at]
						      : ((const int32_t *)record.lists[i])[at]));
	}
}

static void add_config(json_object *object, const struct weft_record_hdr *hdr)
{
	char selection[WEFT_RECORD_SELECTION_BYTES];
	struct weft_record record;

	weft_record_decode(hdr, &record);
	weft_record_text(&record, selection, sizeof(selection));
	cli_json_int(object, "max_ctas", record.max_ctas);
	cli_json_text(object, "alg_selection", selection);
}

static void add_call(json_object *object, const struct weft_recording_entry *entry)
{
	json_object *made = entry->made ? cli_json_array(object, "made") : NULL;
	struct weft_record returned = { 0 };

	add_arguments(object, entry->hdr);
	if (entry->config)
		add_config(object, entry->config);
	for (const struct weft_recording_entry *comm = entry->made; comm; comm = comm->made)
		add_arguments(cli_json_append(made), comm->hdr);
	if (entry->returned)
		weft_record_decode(entry->returned, &returned);
	if (returned.handle)
		add_handle(object, "handle", (uintptr_t)returned.handle);
	json_object_object_add(object, "result",
			       entry->returned ? json_object_new_int64(returned.result) : NULL);
}

struct time_range {
	uint64_t first, last;
};

static struct time_range time_range_of(const struct replay_script *script)
{
	struct time_range range = { UINT64_MAX, 0 };

	for (size_t i = 0; i < script->process_count; i++) {
		const struct weft_recording *recording = &script->processes[i].recording;

		if (recording->first_time)
			range.first = WEFT_MIN(range.first, recording->first_time);
		range.last = WEFT_MAX(range.last, recording->last_time);
	}
	return range;
}

typedef void describer(json_object *item, int64_t process, const struct weft_recording_entry *entry,
		       const struct time_range *range);

static void print_calls(const struct replay_script *script, describer *describe)
{
	struct time_range range = time_range_of(script);

	for (size_t i = 0; i < script->process_count; i++) {
		const struct weft_recording *recording = &script->processes[i].recording;

		for (const struct weft_recording_entry *entry = recording->entries;
		     entry < recording->entries + recording->count; entry++) {
			json_object *item;

			if (entry->hdr->kind == WEFT_RECORD_COMM_READY)
				continue;
			item = json_object_new_object();
			describe(item, (int64_t)i, entry, &range);
			print_item(item);
		}
	}
	puts("\n]}");
}

static void describe_call(json_object *item, int64_t process,
			  const struct weft_recording_entry *entry, const struct time_range *range)
{
	add_word(item, "call", weft_record_layouts[entry->hdr->kind].name);
	cli_json_int(item, "process", process);
	cli_json_int(item, "thread", entry->hdr->thread);
	add_time(item, "entered_us", entry->hdr->time - range->first);
	if (entry->returned)
		add_time(item, "returned_us", entry->returned->time - range->first);
	else
		add_word(item, "returned_us", NULL);
	add_call(item, entry);
}

void replay_print_json(const struct replay_script *script)
{
	json_object *document = cli_json_document("weft-recording", 1);
	json_object *processes = cli_json_array(document, "processes");

	for (size_t i = 0; i < script->process_count; i++) {
		const struct weft_recording *recording = &script->processes[i].recording;
		json_object *item = cli_json_append(processes);

		cli_json_text(item, "file", script->processes[i].path);
		cli_json_text(item, "host", recording->host);
		cli_json_int(item, "pid", recording->pid);
		cli_json_int(item, "torn_bytes", (int64_t)recording->torn);
		cli_json_int(item, "unknown_records", (int64_t)recording->unknown);
	}
	open_list(document, "calls");
	print_calls(script, describe_call);
}

/*
 * A call that never returned lasts to the end of the recording. The process's index stands in for
 * its pid, since hosts may have equal pids.
 */
static void describe_slice(json_object *item, int64_t process,
			   const struct weft_recording_entry *entry, const struct time_range *range)
{
	add_word(item, "name", weft_record_layouts[entry->hdr->kind].name);
	add_word(item, "ph", "X");
	cli_json_int(item, "pid", process + 1);
	cli_json_int(item, "tid", entry->hdr->thread);
	add_time(item, "ts", entry->hdr->time - range->first);
	add_time(item, "dur",
		 (entry->returned ? entry->returned->time : range->last) - entry->hdr->time);
	add_call(cli_json_object(item, "args"), entry);
}

void replay_print_timeline(const struct replay_script *script)
{
	open_list(json_object_new_object(), "traceEvents");
	for (size_t i = 0; i < script->process_count; i++) {
		json_object *item = json_object_new_object();

		add_word(item, "name", "process_name");
		add_word(item, "ph", "M");
		cli_json_int(item, "pid", (int64_t)i + 1);
		cli_json_text(cli_json_object(item, "args"), "name",
			      basename(script->processes[i].path));
		print_item(item);
	}
	print_calls(script, describe_slice);
}
