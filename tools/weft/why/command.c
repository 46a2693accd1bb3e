/* `weft why`: its options, and the choice of the jobs to judge. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "tools/weft/trace/source.h"
#include "tools/weft/why/why.h"

#define LISTED_JOBS 5

static const char help[] =
	"Usage: weft why [FILE | FOLDER]... [OPTIONS]\n\n"
	"Names the rank or the link that holds a job up, slows it or made it fail. It reads "
	"dumps,\n"
	"a fleet, or else this host. It judges the jobs that are running, or if none is, the "
	"latest.\n"
	"It exits 1 if it finds a culprit, or cannot read a host.\n\n" TRACE_SOURCE_HELP
	"  --job NAME           judge only that job, such as Slurm's 4711 or 4711.0\n"
	"  --all                judge the jobs that have ended too\n"
	"  --save FOLDER        only dump the traces there, to be read later\n"
	"  --export             only print the traces as a binary stream, as --hosts needs them\n"
	"  --trace              also list each process's open and recent operations\n"
	"  --json               the culprits, for programs\n\n"
	"Example: srun --overlap --jobid 4711 --ntasks-per-node 1 weft why --gather --job 4711\n";

struct why_options {
	struct trace_source source;
	const char *job, *save;
	bool all, exports, lists, json;
};

static struct cli_time_text format_time(int64_t unix_ns)
{
	return cli_format_time(unix_ns / (int64_t)WEFT_SEC);
}

static void introduce(const struct trace_job *job, json_object *list, bool judged)
{
	json_object *item;

	if (!list) {
		printf("%s%s%s, started %s and %s %s\n", judged ? "" : "  ",
		       *job->name ? "Job " : "A job with no name", job->name,
		       format_time(job->started_at).text,
		       job->living ? "running at" : "last seen at", format_time(job->seen_at).text);
		return;
	}
	item = cli_json_append(list);
	cli_json_text(item, "name", job->name);
	cli_json_text(item, "started", format_time(job->started_at).text);
	cli_json_text(item, "seen", format_time(job->seen_at).text);
	cli_json_int(item, "processes", (int64_t)job->traces.count);
	cli_json_int(item, "living", (int64_t)job->living);
	cli_json_bool(item, "judged", judged);
}

static bool is_asked_for(const struct why_options *options, const struct trace_job *job)
{
	return !options->job || trace_job_is_named(job, options->job);
}

/*
 * Choose the jobs to judge, and return their number. A dump says that its process is running, so a
 * job counts as running only if it was seen after every other had started.
 */
static size_t choose(const struct why_options *options, const struct trace_job *jobs, size_t count,
		     bool *chosen)
{
	size_t latest = count, found = 0;

	for (size_t i = 0; i < count; i++)
		latest = is_asked_for(options, &jobs[i]) ? i : latest;
	for (size_t i = 0; latest < count && i < count; i++) {
		chosen[i] = is_asked_for(options, &jobs[i]) &&
			    (options->all ||
			     (jobs[i].living && jobs[i].seen_at >= jobs[latest].started_at));
		found += chosen[i];
	}
	if (found || latest == count)
		return found;
	chosen[latest] = true;
	return 1;
}

static bool judge(struct trace_report *report, struct trace_job *job, bool lists)
{
	const struct trace *trace;
	bool good;

	report->job = job;
	report->found = 0;
	if (lists)
		TRACE_EACH(trace, &job->traces)
			trace_print_operations(trace);
	good = trace_find_members(job) && trace_report_links(report) &&
	       trace_report_culprits(report, report->found) && trace_report_stragglers(report);
	if (good)
		trace_report_end(report);
	free(job->members);
	return good;
}

static void list_others(const struct trace_job *jobs, size_t count, const bool *chosen,
			size_t others)
{
	if (others)
		printf("%zu other %s not judged; use --job or --all.%s\n", others,
		       others == 1 ? "job was" : "jobs were",
		       others > LISTED_JOBS ? " The latest are:" : "");
	for (size_t i = count, listed = 0; i-- && listed < LISTED_JOBS;) {
		if (!chosen[i]) {
			introduce(&jobs[i], NULL, false);
			listed++;
		}
	}
}

/* Returns how many there are. They have been reported on standard error already. */
static size_t list_unread_hosts(const struct traces *traces, json_object *document)
{
	json_object *list = document ? cli_json_array(document, "unread_hosts") : NULL;
	size_t count = 0;

	for (size_t i = 0; i < traces->host_count; i++) {
		const struct trace_host *host = &traces->hosts[i];
		json_object *item = list && *host->failure ? cli_json_append(list) : NULL;

		count += *host->failure != '\0';
		if (item) {
			cli_json_text(item, "host", host->name);
			cli_json_text(item, "why", host->failure);
		}
	}
	return count;
}

static int judge_jobs(const struct why_options *options, const struct traces *traces,
		      struct trace_job *jobs, size_t count, bool *chosen)
{
	size_t judged = choose(options, jobs, count, chosen), found = 0;
	json_object *document = NULL, *job_list = NULL;
	struct trace_report report = { .all = traces };

	if (!judged)
		return cli_error(CLI_FAILED,
				 "no trace is of a job named '%s'. Without --job, the "
				 "jobs are listed",
				 options->job);
	if (options->json) {
		document = cli_json_document("weft-why", 1);
		cli_json_int(document, "traces", (int64_t)traces->count);
		job_list = cli_json_array(document, "jobs");
		report.list = cli_json_array(document, "culprits");
	}
	for (size_t i = 0; i < count; i++) {
		if (chosen[i] || job_list)
			introduce(&jobs[i], job_list, chosen[i]);
		if (chosen[i] && !judge(&report, &jobs[i], options->lists)) {
			json_object_put(document);
			return cli_error(CLI_FAILED, "there is no memory for so many traces");
		}
		found += chosen[i] ? report.found : 0;
	}
	found += list_unread_hosts(traces, document);
	if (document)
		cli_json_print(document);
	else
		list_others(jobs, count, chosen, count - judged);
	return found ? CLI_FAILED : CLI_OK;
}

static int explain(const struct why_options *options, struct traces *traces)
{
	bool *chosen = calloc(traces->count + 1, sizeof(*chosen));
	size_t count = 0;
	struct trace_job *jobs = trace_find_jobs(traces, &count);
	int status;

	if (!chosen || !jobs)
		status = cli_error(CLI_FAILED, "there is no memory for so many traces");
	else if (!count)
		status = cli_error(
			CLI_FAILED,
			"there is no trace. Run this as root or as the job's user, on its "
			"host and with its WEFT_TRACE_DIR, or name its dumps");
	else
		status = judge_jobs(options, traces, jobs, count, chosen);
	free(jobs);
	free(chosen);
	return status;
}

static int save(const struct traces *traces, const char *folder)
{
	int status = traces_save(traces, folder);

	if (!status)
		printf("Saved %zu traces to %s\n", traces->count, folder);
	return status || list_unread_hosts(traces, NULL) ? CLI_FAILED : CLI_OK;
}

static int run(const struct why_options *options)
{
	struct traces traces;
	int status = trace_source_read(&options->source, &traces);

	if (!status && !trace_source_only_sends(&options->source)) {
		if (options->exports)
			status = trace_stream_write(&traces, stdout);
		else if (options->save)
			status = save(&traces, options->save);
		else
			status = explain(options, &traces);
	}
	traces_free(&traces);
	return status;
}

static int check_options(struct why_options *options)
{
	if (options->json + options->lists + options->exports + !!options->save > 1)
		return cli_error(CLI_USAGE,
				 "give only one of --save, --export, --trace and --json");
	if ((options->save || options->exports) && options->job)
		return cli_error(
			CLI_USAGE,
			"--save and --export take every job. Give --job when you read the dumps");
	if (options->exports && isatty(STDOUT_FILENO))
		return cli_error(CLI_USAGE, "--export prints binary data, which a terminal would "
					    "change. Leave out the -t of ssh or kubectl");
	return trace_source_check(&options->source);
}

int cli_why(int argc, char **argv)
{
	static const struct option known[] = {
		{ "save", 1, NULL, 's' }, { "trace", 0, NULL, 't' }, { "json", 0, NULL, 'j' },
		{ "job", 1, NULL, 'J' },  { "all", 0, NULL, 'a' },   { "export", 0, NULL, 'e' },
		{ "help", 0, NULL, 'h' }, TRACE_SOURCE_OPTIONS,      { 0 }
	};
	struct why_options options = { .job = NULL };
	int letter, status = CLI_OK;

	while (!status && (letter = getopt_long(argc, argv, "h", known, NULL)) >= 0) {
		if (letter == '?')
			return cli_bad_usage("why", NULL);
		if (letter == 'h')
			return fputs(help, stdout) < 0 ? CLI_FAILED : CLI_OK;
		options.save = letter == 's' ? optarg : options.save;
		options.job = letter == 'J' ? optarg : options.job;
		options.json |= letter == 'j';
		options.lists |= letter == 't';
		options.all |= letter == 'a';
		options.exports |= letter == 'e';
		status = trace_source_take_option(&options.source, letter, optarg);
	}
	options.source.paths = argv + optind;
	options.source.path_count = argc - optind;
	if (!status)
		status = check_options(&options);
	return status ? status : run(&options);
}
