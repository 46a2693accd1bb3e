/* Keeping the findings, and printing them. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

static const char *const levels[] = { "ok", "note", "warning", "failure" };
static const char *const directions[] = { "loopback", "send", "receive" };

void *doctor_grow(void *array, size_t count, size_t size)
{
	array = reallocarray(array, count, size);
	if (!array)
		exit(cli_error(CLI_FAILED, "out of memory"));
	return array;
}

struct doctor_finding *doctor_add_finding(struct doctor *doctor, enum doctor_level level,
					  const char *check, const char *fmt, ...)
{
	struct doctor_list *list = &doctor->findings;
	struct doctor_finding *finding;
	va_list args;

	list->at = doctor_grow(list->at, list->count + 1, sizeof(*finding));
	finding = &list->at[list->count++];
	*finding = (struct doctor_finding){ .level = level };
	weft_text_copy(finding->check, sizeof(finding->check), check);
	va_start(args, fmt);
	vsnprintf(finding->text, sizeof(finding->text), fmt, args);
	va_end(args);
	return finding;
}

void doctor_cure(struct doctor_finding *finding, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(finding->cure, sizeof(finding->cure), fmt, args);
	va_end(args);
}

static int count_level(const struct doctor *doctor, enum doctor_level level)
{
	int count = 0;

	for (uint32_t i = 0; i < doctor->findings.count; i++)
		if (doctor->findings.at[i].level == level)
			count++;
	for (uint32_t i = 0; i < doctor->peer_findings.count; i++)
		if (doctor->peer_findings.at[i].level == level)
			count++;
	return count;
}

enum doctor_level doctor_level_named(const char *name)
{
	int level = 0;

	while (level < DOCTOR_LEVELS && strcmp(levels[level], name) != 0)
		level++;
	return (enum doctor_level)level;
}

void doctor_print_line(enum doctor_level level, const char *check, const char *text)
{
	char name[DOCTOR_TEXT_BYTES], line[DOCTOR_TEXT_BYTES];

	printf("  %-9s%-13s%s\n", levels[level], weft_text_printable(name, sizeof(name), check),
	       weft_text_printable(line, sizeof(line), text));
}

void doctor_print_detail(const char *label, const char *text)
{
	char line[DOCTOR_TEXT_BYTES];

	if (*text)
		printf("%24s%s: %s\n", "", label, weft_text_printable(line, sizeof(line), text));
}

void doctor_print_totals(int failures, int warnings)
{
	printf("\n%d failure%s, %d warning%s\n", failures, cli_plural(failures), warnings,
	       cli_plural(warnings));
}

static void print_findings(const char *heading, const char *host, const struct doctor_list *list)
{
	char text[DOCTOR_TEXT_BYTES];

	if (list->count)
		printf("%s%s\n", heading, weft_text_printable(text, sizeof(text), host));
	for (uint32_t i = 0; i < list->count; i++) {
		doctor_print_line(list->at[i].level, list->at[i].check, list->at[i].text);
		doctor_print_detail("Cure", list->at[i].cure);
	}
}

static void print_transfers(const struct doctor *doctor, enum doctor_direction direction)
{
	const char *heading = direction == DOCTOR_SEND ? "\nTo the peer\n" : "\nFrom the peer\n";
	char line[DOCTOR_TEXT_BYTES], text[DOCTOR_TEXT_BYTES];

	for (size_t i = 0; i < doctor->transfer_count; i++) {
		const struct doctor_transfer *transfer = &doctor->transfers[i];

		if (transfer->direction != direction)
			continue;
		snprintf(line, sizeof(line), "%-12s -> %-12s  ", transfer->from.name,
			 transfer->to.name);
		if (doctor_arrived(transfer))
			weft_text_append(line, sizeof(line), "carried by %s %s -> %s",
					 transfer->sender.transport, transfer->sender.rail,
					 transfer->receiver.rail);
		else
			weft_text_append(line, sizeof(line), "not carried");
		printf("%s  %s\n", heading, weft_text_printable(text, sizeof(text), line));
		heading = "";
	}
}

static void print_text(const struct doctor *doctor)
{
	print_findings("Weft " WEFT_RELEASE " on ", doctor->own.name, &doctor->findings);
	print_findings("\nOn the peer, ", doctor->peer.name, &doctor->peer_findings);
	print_transfers(doctor, DOCTOR_SEND);
	print_transfers(doctor, DOCTOR_RECEIVE);
	doctor_print_totals(count_level(doctor, DOCTOR_FAILURE),
			    count_level(doctor, DOCTOR_WARNING));
}

json_object *doctor_append_finding(json_object *array, const struct doctor_finding *finding)
{
	json_object *item = cli_json_append(array);

	cli_json_text(item, "check", finding->check);
	cli_json_text(item, "level", levels[finding->level]);
	cli_json_text(item, "text", finding->text);
	cli_json_text(item, "cure", *finding->cure ? finding->cure : NULL);
	return item;
}

static void add_findings(json_object *array, const struct doctor_list *list)
{
	for (uint32_t i = 0; i < list->count; i++)
		doctor_append_finding(array, &list->at[i]);
}

static void add_transfer(json_object *item, const struct doctor_transfer *transfer)
{
	json_object *carried_by;

	cli_json_text(item, "direction", directions[transfer->direction]);
	cli_json_text(item, "from", transfer->from.name);
	cli_json_text(item, "to", transfer->to.name);
	if (!doctor_arrived(transfer)) {
		cli_json_text(item, "carried_by", NULL);
		return;
	}
	carried_by = cli_json_object(item, "carried_by");
	cli_json_text(carried_by, "transport", transfer->sender.transport);
	cli_json_text(carried_by, "from", transfer->sender.rail);
	cli_json_text(carried_by, "to", transfer->receiver.rail);
}

/* TCP copies through the host, whichever way the memory was registered. */
static void add_gpu_trial(json_object *item, const struct doctor_gpu_trial *trial)
{
	const char *path = trial->path == DOCTOR_GPU_DMABUF ? "dmabuf" : "peer_memory";

	if (!doctor_is_gpudirect(trial->path))
		path = "host_copies";
	cli_json_int(item, "gpu", trial->gpu);
	cli_json_text(item, "asked", path);
	if (doctor_fell_to_tcp(&trial->transfer))
		path = "host_copies";
	cli_json_text(item, "path", doctor_arrived(&trial->transfer) ? path : NULL);
	add_transfer(item, &trial->transfer);
}

json_object *doctor_document(const struct doctor *doctor)
{
	json_object *document = cli_json_document("weft-doctor", 1), *transfers, *peer;

	cli_json_text(document, "host", doctor->own.name);
	add_findings(cli_json_array(document, "findings"), &doctor->findings);
	transfers = cli_json_array(document, "transfers");
	for (size_t i = 0; i < doctor->transfer_count; i++)
		add_transfer(cli_json_append(transfers), &doctor->transfers[i]);
	if (*doctor->peer.name || doctor->peer_findings.count) {
		peer = cli_json_object(document, "peer");
		cli_json_text(peer, "host", doctor->peer.name);
		add_findings(cli_json_array(peer, "findings"), &doctor->peer_findings);
	} else {
		cli_json_text(document, "peer", NULL);
	}
	transfers = cli_json_array(document, "gpu_transfers");
	for (size_t i = 0; i < doctor->gpu_trial_count; i++)
		add_gpu_trial(cli_json_append(transfers), &doctor->gpu_trials[i]);
	return document;
}

int doctor_report(const struct doctor *doctor, bool json)
{
	if (json)
		cli_json_print(doctor_document(doctor));
	else
		print_text(doctor);
	return count_level(doctor, DOCTOR_FAILURE) ? CLI_FAILED : CLI_OK;
}
