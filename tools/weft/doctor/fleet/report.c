/* Keeping a fleet's findings, and printing them so that their length does not grow with its size.
 */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/doctor/fleet/fleet.h"

#define LISTED_HOSTS 8
/* Findings of one level, check and cure are a series, such as one for each of a host's ports. */
#define LISTED_IN_SERIES 8
#define LISTED_SERIES 24

json_object *doctor_fleet_add(struct doctor_fleet *fleet, const struct doctor_finding *finding)
{
	return cli_json_array(doctor_append_finding(fleet->findings, finding), "hosts");
}

static enum doctor_level level_of(json_object *finding)
{
	return doctor_level_named(doctor_member_text(finding, "level"));
}

static const char *cure_of(json_object *finding)
{
	const char *cure = doctor_member_text(finding, "cure");

	return cure ? cure : "";
}

static int count_hosts(json_object *object)
{
	return (int)json_object_array_length(doctor_member(object, "hosts"));
}

/* The worst come first. */
static int compare_series(json_object *a, json_object *b)
{
	int order = (int)level_of(b) - (int)level_of(a);

	if (!order)
		order = strcmp(doctor_member_text(a, "check"), doctor_member_text(b, "check"));
	return order ? order : strverscmp(cure_of(a), cure_of(b));
}

static int compare_findings(const void *left, const void *right)
{
	json_object *a = *(json_object *const *)left, *b = *(json_object *const *)right;
	int order = compare_series(a, b);

	if (!order)
		order = count_hosts(b) - count_hosts(a);
	return order ? order
		     : strverscmp(doctor_member_text(a, "text"), doctor_member_text(b, "text"));
}

static json_object *finding_at(json_object *document, size_t index)
{
	return json_object_array_get_idx(doctor_member(document, "findings"), index);
}

/* Returns an object whose keys are the hosts that have any of those findings. */
static json_object *hosts_with(json_object *document, size_t first, size_t end)
{
	json_object *set = json_object_new_object(), *name;

	for (size_t i = first; i < end; i++)
		DOCTOR_FOR_EACH(name, doctor_member(finding_at(document, i), "hosts"))
			cli_json_int(set, json_object_get_string(name), 1);
	return set;
}

/* Name the hosts that have those findings or, if that is shorter, the hosts that have none. */
static void print_hosts(json_object *document, size_t first, size_t end)
{
	json_object *set = hosts_with(document, first, end), *host;
	int all = count_hosts(document), count = json_object_object_length(set), listed = 0;
	bool inverted = count == all || (count > LISTED_HOSTS && all - count <= LISTED_HOSTS);
	char text[DOCTOR_TEXT_BYTES] = "";

	if (inverted)
		snprintf(text, sizeof(text), count == all ? "all" : "all but ");
	DOCTOR_FOR_EACH(host, doctor_member(document, "hosts")) {
		const char *name = doctor_member_text(host, "name");

		if (listed < LISTED_HOSTS && !doctor_member(set, name) == inverted)
			weft_text_append(text, sizeof(text), "%s%s", listed++ ? ", " : "", name);
	}
	if (!inverted && count > listed)
		weft_text_append(text, sizeof(text), " and %d more", count - listed);
	if (count)
		doctor_print_detail("Hosts", text);
	json_object_put(set);
}

static void print_line(json_object *finding, const char *text)
{
	doctor_print_line(level_of(finding), doctor_member_text(finding, "check"), text);
}

/* Findings that follow each other on the same hosts share one list of them. */
static void print_series(json_object *document, size_t first, size_t end)
{
	size_t listed = WEFT_MIN(end, first + LISTED_IN_SERIES);
	char rest[64];

	for (size_t i = first; i < listed; i++) {
		json_object *finding = finding_at(document, i);

		print_line(finding, doctor_member_text(finding, "text"));
		if (i + 1 == listed ||
		    !json_object_equal(doctor_member(finding, "hosts"),
				       doctor_member(finding_at(document, i + 1), "hosts")))
			print_hosts(document, i, i + 1);
	}
	if (listed < end) {
		snprintf(rest, sizeof(rest), "and %zu more with this cure", end - listed);
		print_line(finding_at(document, listed), rest);
		print_hosts(document, listed, end);
	}
	doctor_print_detail("Cure", cure_of(finding_at(document, first)));
}

/* `end` is the number of findings that are not DOCTOR_OK. */
static void print_problems(json_object *document, size_t end)
{
	size_t first = 0;

	for (int series = 0; first < end && series < LISTED_SERIES; series++) {
		size_t next = first + 1;

		while (next < end &&
		       !compare_series(finding_at(document, first), finding_at(document, next)))
			next++;
		print_series(document, first, next);
		first = next;
	}
	if (first == end)
		return;
	printf("  and %zu more findings, which --json lists\n", end - first);
	print_hosts(document, first, end);
}

/* What is right on only some hosts mostly names their addresses, and would fill the report. */
static void print_text(json_object *document, const int counts[DOCTOR_LEVELS])
{
	json_object *findings = doctor_member(document, "findings"), *finding;
	int hosts = count_hosts(document);

	printf("Weft " WEFT_RELEASE " on %d host%s, in a job of %d ranks\n", hosts,
	       cli_plural(hosts), json_object_get_int(doctor_member(document, "ranks")));
	DOCTOR_FOR_EACH(finding, findings)
		if (level_of(finding) == DOCTOR_OK && count_hosts(finding) == hosts)
			print_line(finding, doctor_member_text(finding, "text"));
	print_problems(document, json_object_array_length(findings) - (size_t)counts[DOCTOR_OK]);
	doctor_print_totals(counts[DOCTOR_FAILURE], counts[DOCTOR_WARNING]);
}

int doctor_fleet_report(json_object *document, bool json)
{
	json_object *findings = doctor_member(document, "findings"), *finding;
	int counts[DOCTOR_LEVELS + 1] = { 0 };

	json_object_array_sort(findings, compare_findings);
	DOCTOR_FOR_EACH(finding, findings)
		counts[level_of(finding)]++;
	if (json) {
		cli_json_print(document);
	} else {
		print_text(document, counts);
		json_object_put(document);
	}
	return counts[DOCTOR_FAILURE] ? CLI_FAILED : CLI_OK;
}
