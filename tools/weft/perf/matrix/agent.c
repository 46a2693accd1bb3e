/*
 * A host's agent. It never opens the plugin itself, so that it can go on forking workers that do.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "net/net.h"
#include "tools/weft/perf/matrix/matrix.h"

#define EXIT_MS 10000 /* for a worker that has finished */

struct matrix_worker {
	pid_t pid;
	int control;
	struct matrix_outcome *outcome; /* in memory that is shared with the worker */
};

static void *map_shared(size_t len)
{
	void *memory = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (memory != MAP_FAILED)
		return memory;
	cli_error(CLI_FAILED, "cannot map memory: %s", strerror(errno));
	return NULL;
}

static void list_devices(struct matrix_hello *hello)
{
	weft_net_open(NULL);
	for (int i = 0; i < WEFT_MIN(weft_device_count(WEFT_PORTS), MATRIX_RAILS); i++) {
		const struct weft_device *device = weft_device_get(WEFT_PORTS, i);
		struct matrix_device *entry = &hello->devices[hello->device_count++];

		weft_text_copy(entry->name, sizeof(entry->name), device->name);
		entry->mbps = device->mbps;
		if (!device->rails[0]->mbps_is_guess)
			entry->attainable_mbps = matrix_attainable_mbps(device->rails[0]);
		entry->transport = (int32_t)device->rails[0]->transport->bit;
	}
}

/* Hosts are told apart in the same way as in the library. */
static void identify_host(struct matrix_hello *hello)
{
	struct weft_config config;

	weft_config_read(&config, environ);
	weft_text_copy(hello->host, sizeof(hello->host), config.host_id);
	if (*hello->host)
		return;
	gethostname(hello->host, sizeof(hello->host) - 1);
	weft_text_read(hello->boot, sizeof(hello->boot), "/proc/sys/kernel/random/boot_id");
}

int matrix_agent_discover(const struct launcher_job *job, struct matrix_hello *hello)
{
	struct matrix_hello *shared = map_shared(sizeof(*shared));
	pid_t child;

	if (!shared)
		return CLI_FAILED;
	*shared = (struct matrix_hello){ .magic = MATRIX_MAGIC,
					 .rank = job->rank,
					 .ranks = job->ranks };
	identify_host(shared);
	child = perf_fork();
	if (!child) {
		list_devices(shared);
		exit(CLI_OK);
	}
	if (child > 0)
		waitpid(child, NULL, 0);
	*hello = *shared;
	munmap(shared, sizeof(*shared));
	return child > 0 ? CLI_OK : CLI_FAILED;
}

static void start_worker(struct matrix_worker *worker, const struct matrix_order *order,
			 const struct perf_plugin *plugin)
{
	int ends[2];

	*worker->outcome = (struct matrix_outcome){ .state = MATRIX_FAILED };
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
		return;
	worker->pid = perf_fork();
	close(worker->pid ? ends[0] : ends[1]);
	worker->control = ends[1];
	if (worker->pid)
		return;
	/*
	 * The agent reads the end of the stream when the outcome is final, and sees the socket
	 * close when the worker has exited. Exiting delivers what the peer is owed, and removes the
	 * trace.
	 */
	matrix_work(dup(ends[0]), order, plugin, worker->outcome);
	shutdown(ends[0], SHUT_WR);
	exit(CLI_OK);
}

/* A worker whose pair had a path gets time to exit by itself. */
static void stop_worker(struct matrix_worker *worker)
{
	if (worker->pid > 0 && worker->outcome->state < MATRIX_UNREACHABLE)
		poll(&(struct pollfd){ .fd = worker->control }, 1, EXIT_MS);
	if (worker->pid > 0) {
		kill(worker->pid, SIGKILL);
		waitpid(worker->pid, NULL, 0);
	}
	if (worker->control >= 0)
		close(worker->control);
	worker->pid = worker->control = -1;
}

/* Wait until the worker has finished, or has spent too long on one stage. */
static void await_worker(struct matrix_worker *worker, const struct matrix_order *order)
{
	struct matrix_outcome *outcome = worker->outcome;
	/*
	 * A server cannot tell one test from the next, so it gets the time for all tests at once.
	 */
	int later_timeout = order->stage_timeout * (order->client ? 1 : MATRIX_STAGES - 1);
	uint64_t since = weft_now();
	char stage;
	int err;

	control_set_timeout(worker->control, order->stage_timeout);
	for (;;) {
		err = control_read(worker->control, &stage, 1);
		if (err)
			break;
		control_set_timeout(worker->control, later_timeout);
	}
	outcome->elapsed_ns = weft_now() - since;
	if (err != -EAGAIN)
		return;
	stop_worker(worker);
	if (!*outcome->why)
		snprintf(outcome->why, sizeof(outcome->why),
			 "%s within %d s; raise --wait to give it longer",
			 outcome->state == MATRIX_UNREACHABLE ? "no connection was made"
							      : "a test did not finish",
			 order->stage_timeout);
}

/*
 * Pass the two ends and the outcome between worker and leader. Returns false if the leader has
 * gone.
 */
static bool relay(int leader, struct matrix_worker *worker, const char *host,
		  const struct matrix_order *order)
{
	struct perf_end end;

	control_set_timeout(worker->control, MATRIX_START_SECONDS);
	if (control_read(worker->control, &end, sizeof(end))) {
		stop_worker(worker);
		end = (struct perf_end){ 0 };
		weft_text_append(end.error, sizeof(end.error), "%s could not open %s. %s", host,
				 order->device, worker->outcome->why);
	}
	if (control_write(leader, &end, sizeof(end)) || control_read(leader, &end, sizeof(end)))
		return false;
	if (!control_write(worker->control, &end, sizeof(end)))
		await_worker(worker, order);
	return !control_write(leader, worker->outcome, sizeof(*worker->outcome));
}

static bool is_valid_order(struct matrix_order *order)
{
	order->device[sizeof(order->device) - 1] = '\0';
	for (int end = 0; end < PERF_ENDS; end++)
		order->hosts[end][PERF_NAME_BYTES - 1] = '\0';
	return order->window <= PERF_MAX_WINDOW && order->size <= PERF_MAX_SIZE &&
	       order->size * order->window <= PERF_MAX_BUFFER && order->seconds >= 0 &&
	       order->seconds <= 3600 && order->stage_timeout >= 0 &&
	       order->stage_timeout < 1 << 20;
}

int matrix_agent_serve(int leader, const struct matrix_hello *hello,
		       const struct perf_plugin *plugin)
{
	struct matrix_worker worker = { -1, -1, map_shared(sizeof(struct matrix_outcome)) };
	bool ok = worker.outcome && !control_write(leader, hello, sizeof(*hello));
	struct matrix_order order;

	while (ok) {
		ok = !control_read(leader, &order, sizeof(order)) && is_valid_order(&order);
		if (!ok || !order.window)
			break;
		stop_worker(&worker);
		start_worker(&worker, &order, plugin);
		ok = relay(leader, &worker, hello->host, &order);
	}
	stop_worker(&worker);
	if (!ok)
		cli_error(CLI_OK, "rank %d on %s has lost rank 0", hello->rank, hello->host);
	/* The leader gives the verdict. A failure here would make the launcher end the job. */
	return CLI_OK;
}
