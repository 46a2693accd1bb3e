/* The roles under a launcher: rank 0 gathers and prints, and every other rank sends its report. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/doctor/fleet/fleet.h"
#include "tools/weft/rendezvous.h"

/* It does not name the release, so that any two can be compared. Keys are only ever added. */
#define PURPOSE "doctor 1"
/* A host with faults takes much longer over its checks than the others. */
#define USUAL_SECONDS 60
#define BRIEF_SECONDS 5

static char last_error[DOCTOR_TEXT_BYTES];

static void keep_error(const char *line)
{
	weft_text_copy(last_error, sizeof(last_error), line);
}

/*
 * A launcher sets one of these for each process that it starts. RANK and WORLD_SIZE alone may be
 * set for a whole pod, in which a person then runs a lone doctor.
 */
static bool has_own_launcher(void)
{
	return getenv("TORCHELASTIC_RUN_ID") || getenv("OMPI_COMM_WORLD_RANK") ||
	       getenv("PMI_RANK") || getenv("SLURM_PROCID");
}

static void explain_being_alone(struct doctor *doctor, const struct doctor_launch *launch)
{
	doctor_cure(
		doctor_add_finding(doctor, DOCTOR_NOTE, "ranks",
				   "RANK and WORLD_SIZE are set, but this report is of this host "
				   "alone: %s",
				   *last_error ? last_error : "no other rank came"),
		"None is needed for one host, and --local does not look for others. If they "
		"take over %d s to start, give all of them --wait SECONDS",
		launch->seconds);
}

int doctor_launch_open(struct doctor_launch *launch, struct doctor *doctor, int seconds)
{
	int status;

	launch->expects_ranks = seconds || has_own_launcher();
	launch->seconds = seconds ? seconds : launch->expects_ranks ? USUAL_SECONDS : BRIEF_SECONDS;
	cli_divert = keep_error;
	status = launcher_find_job(&launch->job);
	cli_divert = NULL;
	if (!status && launch->job.rank >= launch->job.ranks && launch->job.ranks) {
		snprintf(last_error, sizeof(last_error), "a job of %d ranks has no rank %d",
			 launch->job.ranks, launch->job.rank);
		status = CLI_USAGE;
	}
	if (launch->job.ranks < 2)
		return CLI_OK;
	if (status && launch->expects_ranks)
		return cli_error(CLI_USAGE, "%s; or give --local for a report from each rank",
				 last_error);
	if (status) {
		explain_being_alone(doctor, launch);
		launch->job.ranks = 0;
		return CLI_OK;
	}
	/* It is the doctors' rendezvous, and would narrow the interfaces to its subnet. */
	unsetenv("NCCL_COMM_ID");
	*doctor->config.comm_id = '\0';
	launch->facts = json_object_new_array();
	doctor_list_settings(launch->facts);
	return CLI_OK;
}

/* Hosts are told apart in the same way as in the library. */
static void add_host_id(json_object *report, const struct doctor *doctor)
{
	char id[WEFT_VALUE_BYTES], boot[64] = "";

	weft_text_copy(id, sizeof(id), doctor->config.host_id);
	if (!*id) {
		weft_text_read(boot, sizeof(boot), "/proc/sys/kernel/random/boot_id");
		weft_text_append(id, sizeof(id), "%s %s", doctor->own.name, boot);
	}
	cli_json_text(report, "host_id", id);
}

/* Returns the merged document, or NULL if the doctor turns out to be alone. */
static json_object *gather(const struct doctor_launch *launch, const char *own)
{
	const struct launcher_job *job = &launch->job;
	struct rendezvous_part *parts = rendezvous_gather(job, PURPOSE, launch->seconds);
	const char **reports = doctor_grow(NULL, (size_t)job->ranks, sizeof(*reports));
	json_object *document = NULL;
	bool alone = !launch->expects_ranks;

	reports[0] = own;
	for (int rank = 1; rank < job->ranks; rank++) {
		reports[rank] = parts ? parts[rank].data : NULL;
		alone &= !reports[rank];
	}
	if (!alone)
		document = doctor_fleet_merge(reports, job, launch->seconds);
	free((void *)reports);
	rendezvous_free(job, parts);
	return document;
}

int doctor_launch_report(struct doctor_launch *launch, struct doctor *doctor, bool json)
{
	json_object *report = doctor_document(doctor), *merged = NULL;
	/* Rank 0 listens only once it has checked its own host, so the others allow for that too.
	 */
	int patience = launch->expects_ranks ? 2 * launch->seconds : launch->seconds;
	const char *text;
	bool sent = false;

	add_host_id(report, doctor);
	doctor_list_facts(doctor, launch->facts);
	json_object_object_add(report, "facts", launch->facts);
	text = json_object_to_json_string_ext(report, JSON_C_TO_STRING_PLAIN);
	cli_divert = launch->expects_ranks ? NULL : keep_error;
	if (launch->job.rank)
		sent = rendezvous_send(&launch->job, PURPOSE, patience, text, strlen(text));
	else
		merged = gather(launch, text);
	cli_divert = NULL;
	json_object_put(report);
	if (merged)
		return doctor_fleet_report(merged, json);
	/* A launcher ends the job when any rank fails, so only rank 0 gives the verdict. */
	if (sent || launch->expects_ranks)
		return CLI_OK;
	explain_being_alone(doctor, launch);
	return doctor_report(doctor, json);
}
