#include "tools/weft/launcher.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/cli.h"

/* The environment variables of torchrun, Open MPI, MPICH and Slurm. */
static const struct launcher_variables {
	const char *rank, *ranks, *local_ranks, *job;
} launchers[] = {
	{ "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT" },
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
	  "PMIX_NAMESPACE" },
	{ "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "PMI_KVSNAME" },
	{ "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE", "SLURM_JOB_ID" },
};

static int number_from_env(const char *variable)
{
	const char *text = getenv(variable);
	long long number;

	if (!text || !weft_text_int(text, &number) || number < 0 || number >= INT_MAX)
		return -1;
	return (int)number;
}

/* The first host of a Slurm node list. For node[03-08,11],other it is node03. */
static void first_host(const char *list, char *host, size_t size)
{
	int stem = (int)strcspn(list, "[,");
	const char *digits = list[stem] == '[' ? list + stem + 1 : "";

	snprintf(host, size, "%.*s%.*s", stem, list, (int)strspn(digits, "0123456789"), digits);
}

/* A launcher passes on no unique id, so every rank derives the same port from the job's name. */
static int find_rendezvous(const struct launcher_variables *launcher, struct launcher_job *found)
{
	const char *job = getenv(launcher->job), *master = getenv("MASTER_ADDR"),
		   *nodes = getenv("SLURM_STEP_NODELIST"), *given = getenv("NCCL_COMM_ID");
	char host[256] = "127.0.0.1";
	unsigned port = 0;

	if (given) {
		weft_text_copy(found->rendezvous, sizeof(found->rendezvous), given);
		return CLI_OK;
	}
	if (master)
		weft_text_copy(host, sizeof(host), master);
	else if (nodes)
		first_host(nodes, host, sizeof(host));
	else if (number_from_env(launcher->local_ranks) != found->ranks)
		return cli_error(CLI_USAGE, "on several hosts, give every rank "
					    "NCCL_COMM_ID=HOST:PORT, a free port of rank 0's host");
	for (; job && *job; job++)
		port = port * 31 + (unsigned char)*job;
	snprintf(found->rendezvous, sizeof(found->rendezvous),
		 strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, 20000 + port % 9000);
	return CLI_OK;
}

int launcher_find_job(struct launcher_job *job)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(launchers); i++) {
		job->rank = number_from_env(launchers[i].rank);
		job->ranks = number_from_env(launchers[i].ranks);
		if (job->rank >= 0 && job->ranks > 0)
			return find_rendezvous(&launchers[i], job);
	}
	job->ranks = 0;
	return CLI_OK;
}
