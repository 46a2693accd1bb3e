/* How the ranks find the leader, which keeps one rank of each host as its agent. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/text.h"
#include "tools/weft/perf/matrix/matrix.h"

/* The hello has a time limit, so that a stranger cannot hold the leader. */
#define HELLO_SECONDS 3
#define REDIAL_US 50000

static int resolve(const struct bench_job *job, union weft_addr *addrs, int max)
{
	char text[sizeof(job->rendezvous)];
	const char *why;
	int count;

	weft_text_copy(text, sizeof(text), job->rendezvous);
	count = weft_addr_resolve(weft_text_clean(text), CONTROL_PORT, addrs, max, &why);
	if (!count)
		cli_error(CLI_FAILED,
			  "cannot resolve '%s': %s; give every rank NCCL_COMM_ID=HOST:PORT",
			  job->rendezvous, why);
	return count;
}

int matrix_join(const struct bench_job *job, int seconds)
{
	uint64_t deadline = weft_now() + (uint64_t)seconds * WEFT_SEC;
	union weft_addr addrs[CONTROL_MAX_ADDRS], tried;
	int count = resolve(job, addrs, WEFT_ARRAY_SIZE(addrs)), fd = -1;
	char host[PERF_NAME_BYTES] = "";

	while (count) {
		fd = control_dial(addrs, count, PERF_DIAL_MS, &tried);
		if (fd >= 0 || weft_now() >= deadline)
			break;
		usleep(REDIAL_US);
	}
	gethostname(host, sizeof(host) - 1);
	if (fd >= 0)
		weft_socket_keep_alive(fd, false);
	else if (count)
		cli_error(CLI_FAILED, "rank %d on %s cannot reach rank 0 at %s: %s; it is left out",
			  job->rank, host, job->rendezvous, strerror(-fd));
	return fd;
}

/*
 * On the host itself, its own name may resolve to loopback. So the leader listens on all addresses,
 * unless the user named loopback explicitly.
 */
static int open_listener(const struct bench_job *job)
{
	union weft_addr addr;
	char anywhere[8];
	bool local;

	if (!resolve(job, &addr, 1))
		return -1;
	local = weft_addr_is_loopback(&addr) && !weft_addr_is_own_name(job->rendezvous, &addr);
	snprintf(anywhere, sizeof(anywhere), ":%u", weft_addr_port(&addr));
	return control_serve(local ? job->rendezvous : anywhere, "NCCL_COMM_ID=HOST:PORT", &addr);
}

void matrix_dismiss(int control)
{
	if (control < 0)
		return;
	control_write(control, &(struct matrix_order){ 0 }, sizeof(struct matrix_order));
	close(control);
}

static bool recv_hello(const struct matrix *matrix, int fd, struct matrix_hello *hello)
{
	control_set_timeout(fd, HELLO_SECONDS);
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
static bool accept_rank(struct matrix *matrix, int fd)
{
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

static int await_ranks(struct matrix *matrix, int listener)
{
	/* It counts from when the latest rank joined. */
	const uint64_t timeout = 2 * matrix->options->wait * WEFT_SEC;
	struct pollfd incoming = { .fd = listener, .events = POLLIN };
	uint64_t last = weft_now();

	for (int present = 1; present < matrix->job->ranks;) {
		uint64_t waited = weft_now() - last;
		int fd;

		if (waited >= timeout)
			break;
		if (poll(&incoming, 1, (int)WEFT_DIV_UP(timeout - waited, WEFT_MSEC)) <= 0)
			continue;
		fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		if (fd < 0 && *weft_socket_hint(errno))
			return cli_error(CLI_FAILED, "cannot accept a rank: %s%s", strerror(errno),
					 weft_socket_hint(errno));
		if (fd >= 0 && accept_rank(matrix, fd)) {
			present++;
			last = weft_now();
		}
	}
	return CLI_OK;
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
	if (memchr(matrix->joined, false, (size_t)matrix->job->ranks))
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
	int listener, status;

	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	matrix->joined = calloc((size_t)matrix->job->ranks, sizeof(*matrix->joined));
	matrix->hosts = calloc((size_t)matrix->job->ranks, sizeof(*matrix->hosts));
	if (!matrix->joined || !matrix->hosts)
		return cli_error(CLI_FAILED, "%s", strerror(ENOMEM));
	if (!accept_rank(matrix, own))
		return CLI_FAILED;
	listener = open_listener(matrix->job);
	if (listener < 0)
		return CLI_FAILED;
	status = await_ranks(matrix, listener);
	close(listener);
	qsort(matrix->hosts, (size_t)matrix->host_count, sizeof(*matrix->hosts), compare_ranks);
	make_names_unique(matrix);
	return status || matrix->host_count > 1 ? status : refuse_one_host(matrix);
}
