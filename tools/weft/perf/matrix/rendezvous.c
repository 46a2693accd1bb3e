/* How the ranks find the leader, which keeps one rank of each host as its agent. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/perf/matrix/matrix.h"

void matrix_dismiss(int control)
{
	if (control < 0)
		return;
	control_write(control, &(struct matrix_order){ 0 }, sizeof(struct matrix_order));
	close(control);
}

static bool recv_hello(const struct matrix *matrix, int fd, struct matrix_hello *hello)
{
	if (control_read(fd, hello, sizeof(*hello)) ||
	    memcmp(hello->magic, MATRIX_MAGIC, sizeof(MATRIX_MAGIC)) != 0 ||
	    hello->ranks != matrix->job->ranks || hello->rank < 0 || hello->rank >= hello->ranks ||
	    matrix->joined[hello->rank] || hello->device_count > MATRIX_RAILS)
		return false;
	weft_text_printable(hello->host, sizeof(hello->host), hello->host);
	weft_text_sanitize(hello->boot, sizeof(hello->boot));
	for (uint32_t i = 0; i < hello->device_count; i++)
		weft_text_printable(hello->devices[i].name, WEFT_NAME_BYTES,
				    hello->devices[i].name);
	return true;
}

/* Returns whether the incoming connection was from a rank of this job. */
static bool accept_rank(void *context, int fd)
{
	struct matrix *matrix = context;
	struct matrix_host *host = matrix->hosts;
	struct matrix_hello hello;

	if (!recv_hello(matrix, fd, &hello)) {
		close(fd);
		return cli_fail("dropped a caller that is not a rank of this job and release");
	}
	matrix->joined[hello.rank] = true;
	for (; host < matrix->hosts + matrix->host_count; host++) {
		if (!strcmp(host->hello.host, hello.host) &&
		    !strcmp(host->hello.boot, hello.boot)) {
			host->hello.rank = WEFT_MIN(host->hello.rank, hello.rank);
			matrix_dismiss(fd);
			return true;
		}
	}
	*host = (struct matrix_host){ .hello = hello, .control = fd, .unreachable_host = -1 };
	matrix->host_count++;
	return true;
}

static int compare_ranks(const void *left, const void *right)
{
	const struct matrix_host *a = left, *b = right;

	return a->hello.rank - b->hello.rank;
}

static void make_names_unique(struct matrix *matrix)
{
	for (int i = 0; i < matrix->host_count; i++) {
		struct matrix_hello *hello = &matrix->hosts[i].hello;

		for (int j = 0; j < i; j++)
			if (!strcmp(hello->host, matrix->hosts[j].hello.host))
				weft_text_append(hello->host, sizeof(hello->host), "#%d",
						 hello->rank);
	}
}

static int refuse_one_host(const struct matrix *matrix)
{
	if (matrix_has_absent_ranks(matrix))
		return cli_error(
			CLI_FAILED,
			"no other host reached rank 0 at %s; check firewalls, or name a port "
			"that all can reach in NCCL_COMM_ID=HOST:PORT",
			matrix->job->rendezvous);
	return cli_error(CLI_FAILED,
			 "all %d ranks are on %s; start one on each host, as with "
			 "`srun --ntasks-per-node 1` or `mpirun --map-by node`",
			 matrix->job->ranks, matrix->hosts->hello.host);
}

int matrix_gather(struct matrix *matrix, int own)
{
	struct rlimit files;
	int status;

	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	matrix->joined = calloc((size_t)matrix->job->ranks, sizeof(*matrix->joined));
	matrix->hosts = calloc((size_t)matrix->job->ranks, sizeof(*matrix->hosts));
	if (!matrix->joined || !matrix->hosts)
		return cli_error(CLI_FAILED, "%s", strerror(ENOMEM));
	if (!accept_rank(matrix, own))
		return CLI_FAILED;
	status = rendezvous_await(matrix->job, 2 * (int)matrix->options->wait, accept_rank, matrix);
	qsort(matrix->hosts, (size_t)matrix->host_count, sizeof(*matrix->hosts), compare_ranks);
	make_names_unique(matrix);
	return status || matrix->host_count > 1 ? status : refuse_one_host(matrix);
}
