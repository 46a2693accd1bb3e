/* The roles of the matrix: rank 0 leads and has an agent, and every other rank is an agent. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/weft/perf/matrix/matrix.h"

static int measure(struct matrix *matrix)
{
	if (matrix_plan(matrix) || matrix_set_limits(matrix) || matrix_baseline_match(matrix))
		return CLI_FAILED;
	matrix_run_rounds(matrix, false);
	if (matrix_judge(matrix))
		return CLI_FAILED;
	matrix_run_rounds(matrix, true);
	if (matrix_judge(matrix) || matrix_blame(matrix))
		return CLI_FAILED;
	if (matrix->options->json)
		matrix_print_json(matrix);
	else
		matrix_print_tables(matrix);
	return matrix_has_passed(matrix) ? CLI_OK : CLI_FAILED;
}

static void release(struct matrix *matrix)
{
	for (int i = 0; i < matrix->host_count; i++)
		matrix_dismiss(matrix->hosts[i].control);
	for (size_t i = 0; i < matrix->pair_count; i++)
		free(matrix->pairs[i].why);
	free(matrix->outliers);
	free(matrix->pairs);
	free(matrix->hosts);
	free(matrix->joined);
	json_object_put(matrix->baseline.file.document);
}

static int run_leader(struct matrix *matrix, const struct matrix_hello *hello,
		      const struct perf_plugin *plugin)
{
	int ends[2], status;
	pid_t agent;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
		return cli_error(CLI_FAILED, "cannot make a socket: %s", strerror(errno));
	agent = perf_fork();
	if (agent < 0)
		return CLI_FAILED;
	close(agent ? ends[0] : ends[1]);
	if (!agent)
		_exit(matrix_agent_serve(ends[0], hello, plugin));
	status = matrix_gather(matrix, ends[1]);
	if (!status)
		status = matrix_baseline_read(matrix);
	if (!status)
		status = measure(matrix);
	/* An agent that can still be dismissed lets its last worker exit first. */
	if (!matrix->host_count || matrix->hosts->control < 0)
		kill(agent, SIGKILL);
	release(matrix);
	waitpid(agent, NULL, 0);
	return status;
}

int matrix_run(const struct perf_options *options, const struct perf_plugin *plugin)
{
	struct matrix_hello hello;
	struct launcher_job job;
	int status = launcher_find_job(&job), leader;

	if (status)
		return status;
	if (job.ranks < 2 || job.ranks > MATRIX_MAX_RANKS || job.rank >= job.ranks)
		return cli_error(CLI_USAGE, "--matrix needs a rank on each of two or more hosts: "
					    "start it with mpirun, srun or torchrun");
	/*
	 * NCCL_COMM_ID would narrow the interfaces to its subnet, and WEFT_FUSE would hide a slow
	 * port.
	 */
	unsetenv("NCCL_COMM_ID");
	unsetenv("WEFT_FUSE");
	perf_settings_apply(&options->settings);
	if (matrix_agent_discover(&job, &hello))
		return CLI_FAILED;
	if (!job.rank)
		return run_leader(&(struct matrix){ .options = options, .job = &job }, &hello,
				  plugin);
	/*
	 * A launcher ends the job when any rank fails, so a rank that is cut off exits with
	 * success.
	 */
	leader = rendezvous_join(&job, 6 * (int)options->wait);
	return leader < 0 ? CLI_OK : matrix_agent_serve(leader, &hello, plugin);
}
