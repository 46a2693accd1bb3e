/* The programs that run gin.cu's kernel. TEST_GIN_MODULE names its module. */
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/one_sided/gin.h"
#include "tests/one_sided/window.h"

struct run {
	struct window window;
	const struct gin_module *module;
	void *device_comm;
	struct gin_report *report;
	unsigned rounds;
};

static void run_open(struct rank *self, struct run *run)
{
	const char *path = getenv("TEST_GIN_MODULE");
	void *module = path ? dlopen(path, RTLD_NOW) : NULL;
	int contexts;

	if (!module)
		fail("%s",
		     path ? dlerror() : "TEST_GIN_MODULE does not name what compile-gin made");
	*run = (struct run){ .module = dlsym(module, "gin_calls") };
	CUDA(cudaMallocHost((void **)&run->report, sizeof(*run->report)));
	*run->report = (struct gin_report){ 0 };
	window_open(self, &run->window, GIN_CONTEXTS * GIN_CONTEXT_BYTES(self->ranks));
	require_result(run->module->create(find_function("ncclDevCommCreate", PLACE("create")),
					   run->window.comm, &run->device_comm, &contexts),
		       ncclSuccess);
	REQUIRE(contexts >= GIN_CONTEXTS);
}

/* Returns the communicator's error, after which the kernel would wait for ever. */
static ncclResult_t run_rounds(const struct rank *self, struct run *run, unsigned rounds)
{
	const struct gin_report *report = run->report;
	ncclResult_t result = ncclSuccess;

	CUDA(run->module->launch(run->device_comm, run->window.handle, run->rounds, rounds,
				 run->report, self->stream));
	run->rounds += rounds;
	while (!result && !report->line && cudaStreamQuery(self->stream) == cudaErrorNotReady) {
		NCCL(ncclCommGetAsyncError, run->window.comm, &result);
		usleep(1000);
	}
	if (report->line)
		fail("the check at gin.cu:%u failed in round %u of context %u", report->line,
		     report->round, report->context);
	return result;
}

static void run_kernel(struct rank *self)
{
	ncclResult_t (*destroy)(ncclComm_t, const void *);
	struct run run;

	run_open(self, &run);
	require_result(run_rounds(self, &run, 60), ncclSuccess);
	window_close(self, &run.window, run.report->sent);
	destroy = find_function("ncclDevCommDestroy", PLACE("ncclDevCommDestroy"));
	require_result(destroy(run.window.comm, run.device_comm), ncclSuccess);
	CUDA(cudaFreeHost(run.report));
}

PROGRAM(gin, .ranks = 2, .layouts = HOSTS)
{
	run_kernel(self);
}

PROGRAM(gin_of_three, .ranks = 3, .layouts = HOSTS)
{
	run_kernel(self);
}

PROGRAM(gin_to_dead_peer, .ranks = 2, .layouts = HOSTS)
{
	struct run run;

	run_open(self, &run);
	require_result(run_rounds(self, &run, 2), ncclSuccess);
	outlive_peers(self);
	REQUIRE(run_rounds(self, &run, 1) != ncclSuccess);
	end_survivor("gin_to_dead_peer");
}
