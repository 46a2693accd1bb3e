/* Finding the hosts whose facts differ from those of the rest. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/doctor/fleet/fleet.h"

#define SHOWN_BYTES 200 /* of a name or a value, so that a finding has room for two values */

/*
 * Where `if_lacking` is NULL, a host that lacks the fact is not compared: either it lacks the
 * adapter, which is a difference of its own, or its release does not report that fact.
 */
static const struct {
	const char *plural, *subject, *if_lacking, *cure;
} kinds[DOCTOR_FACT_KINDS] = {
	[DOCTOR_FACT_MTU] = { "MTUs", "the MTU of ", NULL,
			      "Give every host the same MTU, and the switches too" },
	[DOCTOR_FACT_ADAPTER] = { "adapters", "", "not in use",
				  "Compare `weft info` and `lspci` on those hosts with another's" },
	[DOCTOR_FACT_FIRMWARE] = { "firmware", "the firmware of ", NULL,
				   "Give every adapter of a model the same firmware" },
	[DOCTOR_FACT_LIMIT] = { "limits", "", NULL,
				"Give the launcher's daemon or the container the same limits on "
				"every host" },
	[DOCTOR_FACT_RELEASE] = { "releases", "the release of ", NULL,
				  "Install the same release on every host" },
	[DOCTOR_FACT_SETTING] = { "settings", "", "unset",
				  "Set it alike on every host. Look in the launcher's exports, the "
				  "shell's profile, ~/.nccl.conf and /etc/nccl.conf" },
};

/* The hosts that have one value of a fact. */
struct value_group {
	const char *value; /* NULL for those that lack the fact */
	json_object *hosts;
};

static int compare_texts(const void *left, const void *right)
{
	return strverscmp(json_object_get_string(*(json_object *const *)left),
			  json_object_get_string(*(json_object *const *)right));
}

/*
 * Ranks of one host may have different values, as when each is given its own adapter. The host's
 * value is then the list of them, whichever rank has which.
 */
static void add_joined(json_object *facts, const char *name, json_object *values)
{
	char joined[4 * WEFT_VALUE_BYTES] = "";
	json_object *value, *last = NULL;

	json_object_array_sort(values, compare_texts);
	DOCTOR_FOR_EACH(value, values) {
		if (!json_object_equal(value, last))
			weft_text_append(joined, sizeof(joined), "%s%s", last ? " | " : "",
					 json_object_get_string(value));
		last = value;
	}
	cli_json_text(facts, name, joined);
}

/* Returns an object of the host's facts of one kind. Each of their names is added to `names`. */
static json_object *collect_facts(json_object *reports, enum doctor_fact_kind kind,
				  json_object *names)
{
	json_object *lists = json_object_new_object(), *facts = json_object_new_object();
	json_object *report, *fact;
	struct json_object_iter list;

	DOCTOR_FOR_EACH(report, reports) {
		DOCTOR_FOR_EACH(fact, doctor_member(report, "facts")) {
			const char *name = doctor_member_text(fact, "name");

			if (strcmp(doctor_member_text(fact, "kind"), doctor_fact_kinds[kind]) != 0)
				continue;
			if (!doctor_member(lists, name))
				cli_json_array(lists, name);
			cli_json_text(doctor_member(lists, name), NULL,
				      doctor_member_text(fact, "value"));
		}
	}
	json_object_object_foreachC(lists, list) {
		add_joined(facts, list.key, list.val);
		json_object_object_add(names, list.key, NULL);
	}
	json_object_put(lists);
	return facts;
}

static bool same_value(const char *a, const char *b)
{
	return a && b ? !strcmp(a, b) : a == b;
}

/* Returns the number of groups, which are in the order of their first hosts. */
static size_t group_hosts(const struct doctor_fleet *fleet, json_object *facts,
			  enum doctor_fact_kind kind, const char *name, struct value_group *groups)
{
	size_t count = 0;

	for (size_t i = 0; i < json_object_array_length(fleet->hosts); i++) {
		const char *value = doctor_member_text(json_object_array_get_idx(facts, i), name);
		json_object *host = json_object_array_get_idx(fleet->hosts, i);
		size_t at = 0;

		if (!value && !kinds[kind].if_lacking)
			continue;
		while (at < count && !same_value(groups[at].value, value))
			at++;
		if (at == count)
			groups[count++] = (struct value_group){ value, json_object_new_array() };
		json_object_array_add(groups[at].hosts,
				      json_object_get(doctor_member(host, "name")));
	}
	return count;
}

static void append_value(char text[DOCTOR_TEXT_BYTES], enum doctor_fact_kind kind,
			 const char *value)
{
	const char *quote = value && kind == DOCTOR_FACT_SETTING ? "'" : "";

	if (!value)
		value = kinds[kind].if_lacking;
	weft_text_append(text, DOCTOR_TEXT_BYTES, "%s%.*s%s%s", quote, SHOWN_BYTES, value,
			 strlen(value) > SHOWN_BYTES ? "..." : "", quote);
}

static void add_finding(struct doctor_fleet *fleet, enum doctor_fact_kind kind, const char *name,
			const struct value_group *odd, const struct value_group *usual)
{
	struct doctor_finding finding = { DOCTOR_WARNING, .check = "differs" };
	size_t others = json_object_array_length(usual->hosts);
	json_object *hosts, *host;

	if (kind == DOCTOR_FACT_RELEASE && !strcmp(name, DOCTOR_WIRE_FACT))
		finding.level = DOCTOR_FAILURE;
	snprintf(finding.text, sizeof(finding.text), "%s%.*s is ", kinds[kind].subject,
		 SHOWN_BYTES / 2, name);
	append_value(finding.text, kind, odd->value);
	weft_text_append(finding.text, sizeof(finding.text), ", but ");
	append_value(finding.text, kind, usual->value);
	if (others == 1)
		weft_text_append(
			finding.text, sizeof(finding.text), " on %s",
			json_object_get_string(json_object_array_get_idx(usual->hosts, 0)));
	else
		weft_text_append(finding.text, sizeof(finding.text), " on %zu other hosts", others);
	doctor_cure(&finding, "%s", kinds[kind].cure);
	hosts = doctor_fleet_add(fleet, &finding);
	DOCTOR_FOR_EACH(host, odd->hosts)
		json_object_array_add(hosts, json_object_get(host));
}

/* The usual value is the commonest one, and in a tie that of the lowest rank. */
static void add_differences(struct doctor_fleet *fleet, enum doctor_fact_kind kind,
			    const char *name, const struct value_group *groups, size_t count)
{
	const struct value_group *usual = groups, *group;

	for (group = groups; group < groups + count; group++)
		if (json_object_array_length(group->hosts) > json_object_array_length(usual->hosts))
			usual = group;
	for (group = groups; group < groups + count; group++) {
		json_object *item;

		if (group == usual)
			continue;
		item = cli_json_append(doctor_member(fleet->document, "differences"));
		cli_json_text(item, "kind", doctor_fact_kinds[kind]);
		cli_json_text(item, "name", name);
		cli_json_text(item, "value", group->value);
		json_object_object_add(item, "hosts", json_object_get(group->hosts));
		cli_json_text(item, "usual", usual->value);
		cli_json_int(item, "usual_hosts", (int64_t)json_object_array_length(usual->hosts));
		add_finding(fleet, kind, name, group, usual);
	}
}

/* Returns whether there was anything to compare, and the hosts agree in all of it. */
static bool compare_kind(struct doctor_fleet *fleet, enum doctor_fact_kind kind,
			 struct value_group *groups)
{
	json_object *names = json_object_new_object(), *facts = json_object_new_array(), *reports;
	struct json_object_iter name;
	bool agree;

	DOCTOR_FOR_EACH(reports, fleet->reports)
		json_object_array_add(facts, collect_facts(reports, kind, names));
	agree = kinds[kind].if_lacking || json_object_object_length(names);
	json_object_object_foreachC(names, name) {
		size_t count = group_hosts(fleet, facts, kind, name.key, groups);

		add_differences(fleet, kind, name.key, groups, count);
		agree &= count == 1;
		while (count)
			json_object_put(groups[--count].hosts);
	}
	json_object_put(facts);
	json_object_put(names);
	return agree;
}

void doctor_fleet_compare(struct doctor_fleet *fleet)
{
	struct doctor_finding finding = { DOCTOR_OK, .check = "differs" };
	size_t count = json_object_array_length(fleet->hosts);
	struct value_group *groups;
	json_object *hosts, *host;

	cli_json_array(fleet->document, "differences");
	if (count < 2)
		return;
	groups = doctor_grow(NULL, count, sizeof(*groups));
	for (int kind = 0; kind < DOCTOR_FACT_KINDS; kind++)
		if (compare_kind(fleet, (enum doctor_fact_kind)kind, groups))
			weft_text_append(
				finding.text, sizeof(finding.text), "%s%s",
				*finding.text ? ", " : "no host differs in: ", kinds[kind].plural);
	free(groups);
	if (!*finding.text)
		return;
	hosts = doctor_fleet_add(fleet, &finding);
	DOCTOR_FOR_EACH(host, fleet->hosts)
		json_object_array_add(hosts, json_object_get(doctor_member(host, "name")));
}
