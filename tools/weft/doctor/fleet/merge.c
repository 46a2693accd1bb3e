/* Checking the ranks' reports, and merging them by host and by finding. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/doctor/fleet/fleet.h"

#define MAX_REPORT_BYTES (4 * WEFT_MIB)
#define LISTED_RANGES 16

static bool is_finding(json_object *finding)
{
	const char *level = doctor_member_text(finding, "level");

	return level && doctor_level_named(level) != DOCTOR_LEVELS &&
	       doctor_member_text(finding, "check") && doctor_member_text(finding, "text") &&
	       (doctor_member_text(finding, "cure") || !doctor_member(finding, "cure"));
}

static bool is_fact(json_object *fact)
{
	return doctor_member_text(fact, "kind") && doctor_member_text(fact, "name") &&
	       doctor_member_text(fact, "value");
}

static bool is_array_of(json_object *array, bool (*is_item)(json_object *item))
{
	json_object *item;

	if (!json_object_is_type(array, json_type_array))
		return false;
	DOCTOR_FOR_EACH(item, array)
		if (!is_item(item))
			return false;
	return true;
}

/* Returns NULL unless the text is a report with every key that is used. Other keys are ignored. */
static json_object *parse_report(const char *text)
{
	json_object *report = strlen(text) <= MAX_REPORT_BYTES ? json_tokener_parse(text) : NULL;

	if (doctor_member_text(report, "host") && doctor_member_text(report, "host_id") &&
	    is_array_of(doctor_member(report, "findings"), is_finding) &&
	    is_array_of(doctor_member(report, "facts"), is_fact))
		return report;
	json_object_put(report);
	return NULL;
}

/* Two machines may have one name. The later one is then told apart by its first rank. */
static void add_host(struct doctor_fleet *fleet, json_object *names, const char *given, int rank)
{
	json_object *host = cli_json_append(fleet->hosts);
	char name[2 * DOCTOR_HOST_BYTES];

	weft_text_copy(name, DOCTOR_HOST_BYTES, given);
	if (doctor_member(names, name))
		weft_text_append(name, sizeof(name), "#%d", rank);
	cli_json_int(names, name, rank);
	cli_json_text(host, "name", name);
	cli_json_array(host, "ranks");
	json_object_array_add(fleet->reports, json_object_new_array());
}

/* The hosts come out in the order of their first ranks. */
static void sort_into_hosts(struct doctor_fleet *fleet, const char *const *texts, int ranks)
{
	json_object *indices = json_object_new_object(), *names = json_object_new_object();
	json_object *absent = cli_json_array(fleet->document, "absent_ranks");
	json_object *unreadable = cli_json_array(fleet->document, "unreadable_ranks");

	for (int rank = 0; rank < ranks; rank++) {
		json_object *report = texts[rank] ? parse_report(texts[rank]) : NULL;
		const char *id = doctor_member_text(report, "host_id");
		size_t index;

		if (!report) {
			cli_json_int(texts[rank] ? unreadable : absent, NULL, rank);
			continue;
		}
		if (!doctor_member(indices, id)) {
			cli_json_int(indices, id, (int64_t)json_object_array_length(fleet->hosts));
			add_host(fleet, names, doctor_member_text(report, "host"), rank);
		}
		index = (size_t)json_object_get_int(doctor_member(indices, id));
		cli_json_int(doctor_member(json_object_array_get_idx(fleet->hosts, index), "ranks"),
			     NULL, rank);
		json_object_array_add(json_object_array_get_idx(fleet->reports, index), report);
	}
	json_object_put(names);
	json_object_put(indices);
}

/* `groups` maps each finding that has been added to the array of its hosts. */
static void merge_finding(struct doctor_fleet *fleet, json_object *groups, json_object *item,
			  json_object *host_name)
{
	struct doctor_finding finding = { .level = doctor_level_named(
						  doctor_member_text(item, "level")) };
	const char *cure = doctor_member_text(item, "cure");
	char key[sizeof(finding) + 16];
	json_object *hosts;
	size_t count;

	weft_text_copy(finding.check, sizeof(finding.check), doctor_member_text(item, "check"));
	weft_text_copy(finding.text, sizeof(finding.text), doctor_member_text(item, "text"));
	weft_text_copy(finding.cure, sizeof(finding.cure), cure ? cure : "");
	snprintf(key, sizeof(key), "%u\n%s\n%s\n%s", finding.level, finding.check, finding.text,
		 finding.cure);
	hosts = doctor_member(groups, key);
	if (!hosts) {
		hosts = doctor_fleet_add(fleet, &finding);
		json_object_object_add(groups, key, json_object_get(hosts));
	}
	count = json_object_array_length(hosts);
	if (!count || json_object_array_get_idx(hosts, count - 1) != host_name)
		json_object_array_add(hosts, json_object_get(host_name));
}

/* A host has a finding if any of its ranks has. */
static void merge_findings(struct doctor_fleet *fleet)
{
	json_object *groups = json_object_new_object(), *report, *item;

	for (size_t i = 0; i < json_object_array_length(fleet->hosts); i++) {
		json_object *name =
			doctor_member(json_object_array_get_idx(fleet->hosts, i), "name");

		DOCTOR_FOR_EACH(report, json_object_array_get_idx(fleet->reports, i))
			DOCTOR_FOR_EACH(item, doctor_member(report, "findings"))
				merge_finding(fleet, groups, item, name);
	}
	json_object_put(groups);
}

static int rank_at(json_object *ranks, size_t index)
{
	return json_object_get_int(json_object_array_get_idx(ranks, index));
}

/* Append ascending ranks in the form 3, 8-15. */
static void append_ranks(char text[DOCTOR_TEXT_BYTES], json_object *ranks)
{
	size_t count = json_object_array_length(ranks), at = 0;

	for (int ranges = 0; at < count && ranges < LISTED_RANGES; ranges++, at++) {
		int first = rank_at(ranks, at);

		while (at + 1 < count && rank_at(ranks, at + 1) == rank_at(ranks, at) + 1)
			at++;
		weft_text_append(text, DOCTOR_TEXT_BYTES, "%s%d", ranges ? ", " : "", first);
		if (rank_at(ranks, at) != first)
			weft_text_append(text, DOCTOR_TEXT_BYTES, "-%d", rank_at(ranks, at));
	}
	if (at < count)
		weft_text_append(text, DOCTOR_TEXT_BYTES, " and %zu more", count - at);
}

static void report_ranks(struct doctor_fleet *fleet, const char *key, const char *what,
			 struct doctor_finding *finding)
{
	json_object *ranks = doctor_member(fleet->document, key);

	if (!json_object_array_length(ranks))
		return;
	snprintf(finding->text, sizeof(finding->text),
		 "%zu of %d ranks %s: ", json_object_array_length(ranks),
		 json_object_get_int(doctor_member(fleet->document, "ranks")), what);
	append_ranks(finding->text, ranks);
	doctor_fleet_add(fleet, finding);
}

static void report_lost_ranks(struct doctor_fleet *fleet, const char *rendezvous, int seconds)
{
	struct doctor_finding finding = { DOCTOR_FAILURE, .check = "ranks" };

	doctor_cure(&finding,
		    "Look at their output. Let them reach %s through the firewalls, or name "
		    "another port in NCCL_COMM_ID=HOST:PORT. If they are over %d s late, raise "
		    "--wait. For this host alone, give --local",
		    rendezvous, seconds);
	report_ranks(fleet, "absent_ranks", "never reported", &finding);
	doctor_cure(&finding, "Install one release of Weft on every host");
	report_ranks(fleet, "unreadable_ranks", "sent a report that cannot be read", &finding);
}

/* The document is rank 0's own report, with the findings of all hosts in place of its own. */
json_object *doctor_fleet_merge(const char *const *reports, const struct launcher_job *job,
				int seconds)
{
	struct doctor_fleet fleet = { .document = json_tokener_parse(reports[0]),
				      .reports = json_object_new_array() };

	json_object_object_del(fleet.document, "host_id");
	json_object_object_del(fleet.document, "facts");
	fleet.findings = cli_json_array(fleet.document, "findings");
	cli_json_int(fleet.document, "ranks", job->ranks);
	fleet.hosts = cli_json_array(fleet.document, "hosts");
	sort_into_hosts(&fleet, reports, job->ranks);
	report_lost_ranks(&fleet, job->rendezvous, seconds);
	merge_findings(&fleet);
	doctor_fleet_compare(&fleet);
	json_object_put(fleet.reports);
	return fleet.document;
}
