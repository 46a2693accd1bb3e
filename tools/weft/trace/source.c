#include "tools/weft/trace/source.h"

#include <stdlib.h>

#include "tools/weft/rendezvous.h"

#define PURPOSE "traces 1"
#define WAIT_SECONDS 20

int trace_source_take_option(struct trace_source *source, int option, const char *value)
{
	if (option == TRACE_OPTION_GATHER)
		source->gathers = true;
	else if (option == TRACE_OPTION_HOSTS)
		source->hosts = value;
	else if (option == TRACE_OPTION_VIA)
		source->via = value;
	else if (option == TRACE_OPTION_PROGRAM)
		source->program = value;
	else if (option == TRACE_OPTION_WAIT)
		return cli_number(value, 1, 3600, &source->wait_seconds);
	return CLI_OK;
}

int trace_source_check(struct trace_source *source)
{
	int status;

	if (source->gathers + !!source->hosts + !!source->path_count > 1)
		return cli_error(CLI_USAGE, "give only one of --gather, --hosts and files");
	if ((source->via || source->program) && !source->hosts)
		return cli_error(CLI_USAGE, "--via and --weft need --hosts");
	if (!source->wait_seconds)
		source->wait_seconds = WAIT_SECONDS;
	status = source->gathers ? launcher_find_job(&source->launcher) : CLI_OK;
	if (!status && source->gathers &&
	    source->launcher.ranks <= WEFT_MAX(source->launcher.rank, 0))
		return cli_error(CLI_USAGE,
				 "--gather needs a rank on each host: start it with srun, "
				 "mpirun or torchrun, or use --hosts");
	return status;
}

bool trace_source_only_sends(const struct trace_source *source)
{
	return source->gathers && source->launcher.rank;
}

/* A launcher ends all ranks when one fails, so only rank 0 tells of a rank that was left out. */
static int send_to_rank_0(const struct trace_source *source, struct traces *traces)
{
	char *data = NULL;
	size_t len = 0;
	FILE *out = open_memstream(&data, &len);
	bool good = out && !traces_load(traces, NULL, 0) && !trace_stream_write(traces, out);

	if (out && !fclose(out) && good)
		rendezvous_send(&source->launcher, PURPOSE, (int)source->wait_seconds, data, len);
	free(data);
	return CLI_OK;
}

static int gather(const struct trace_source *source, struct traces *traces)
{
	const struct launcher_job *job = &source->launcher;
	struct rendezvous_part *parts = rendezvous_gather(job, PURPOSE, (int)source->wait_seconds);
	int status = parts ? traces_load(traces, NULL, 0) : CLI_FAILED;

	traces_add_host(traces, trace_own_host().text, NULL);
	for (int rank = 1; !status && rank < job->ranks; rank++) {
		const char *why = "it has not reached rank 0";
		char name[32];

		if (parts[rank].data)
			why = trace_stream_read(traces, parts[rank].data, parts[rank].len);
		snprintf(name, sizeof(name), "the host of task %d", rank);
		if (why)
			traces_add_host(traces, name, why);
	}
	rendezvous_free(job, parts);
	return status;
}

int trace_source_read(const struct trace_source *source, struct traces *traces)
{
	*traces = (struct traces){ 0 };
	if (trace_source_only_sends(source))
		return send_to_rank_0(source, traces);
	if (source->gathers)
		return gather(source, traces);
	if (source->hosts)
		return trace_read_hosts(source, traces);
	return traces_load(traces, source->paths, source->path_count);
}
