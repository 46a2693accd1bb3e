/*
 * One report for all the hosts of a launcher's job. Each rank sends rank 0 its own JSON report and
 * the facts that hosts are compared by. Rank 0 merges those into one JSON document, from which the
 * text is printed too. docs/doctor.md lists its keys.
 */
#ifndef WEFT_TOOLS_DOCTOR_FLEET_H
#define WEFT_TOOLS_DOCTOR_FLEET_H

#include "tools/weft/doctor/doctor.h"
#include "tools/weft/launcher.h"

enum doctor_fact_kind {
	DOCTOR_FACT_MTU,
	DOCTOR_FACT_ADAPTER,
	DOCTOR_FACT_FIRMWARE,
	DOCTOR_FACT_LIMIT,
	DOCTOR_FACT_RELEASE,
	DOCTOR_FACT_SETTING,
	DOCTOR_FACT_KINDS,
};

/* The name of the one fact in which hosts must agree for a job to run at all. */
#define DOCTOR_WIRE_FACT "Weft's wire protocol"

struct doctor_fleet {
	json_object *document;
	json_object *hosts, *findings; /* arrays of the document */
	/* For each host, an array of the reports of its ranks. Every field of them is checked. */
	json_object *reports;
};

/* Returns NULL if there is no such member. The reference is the object's. */
static inline json_object *doctor_member(json_object *object, const char *key)
{
	return json_object_object_get(object, key);
}

/* Returns NULL unless the member is a string. */
static inline const char *doctor_member_text(json_object *object, const char *key)
{
	json_object *member = doctor_member(object, key);

	return json_object_is_type(member, json_type_string) ? json_object_get_string(member)
							     : NULL;
}

#define DOCTOR_FOR_EACH(item, array)                                                               \
	for (size_t item##_at = 0; item##_at < json_object_array_length(array) &&                  \
				   ((item) = json_object_array_get_idx(array, item##_at), true);   \
	     item##_at++)

/* facts.c. Each adds objects with a kind, a name and a value to the array. */
extern const char *const doctor_fact_kinds[DOCTOR_FACT_KINDS];
/* Call this before doctor_configure_plugin(), which changes some settings. */
void doctor_list_settings(json_object *facts);
/* Call this once the host has been checked. */
void doctor_list_facts(const struct doctor *doctor, json_object *facts);

/* launch.c */
struct doctor_launch {
	struct launcher_job job; /* It has fewer than two ranks if the doctor runs alone. */
	int seconds;
	bool expects_ranks; /* Otherwise the launcher's variables may be those of some other job. */
	json_object *facts;
};

/* Find this rank's place. `seconds` is 0 for the default wait. Returns an exit status. */
int doctor_launch_open(struct doctor_launch *launch, struct doctor *doctor, int seconds);
/* Send the host's report to rank 0, or there print the one report. Returns the exit status. */
int doctor_launch_report(struct doctor_launch *launch, struct doctor *doctor, bool json);

/* merge.c */
/*
 * Merge the ranks' reports, as JSON text. An absent rank's is NULL, and rank 0's is never absent.
 * Returns the document, which the caller frees.
 */
json_object *doctor_fleet_merge(const char *const *reports, const struct launcher_job *job,
				int seconds);

/* report.c */
/* Add a finding, and return the array of its hosts' names, which is empty. */
json_object *doctor_fleet_add(struct doctor_fleet *fleet, const struct doctor_finding *finding);
/* Print the document, and free it. Returns the exit status. */
int doctor_fleet_report(json_object *document, bool json);

/* compare.c: add the array `differences`, and a finding for each. */
void doctor_fleet_compare(struct doctor_fleet *fleet);

#endif
