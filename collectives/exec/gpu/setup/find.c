/* Loading the GPU module of the process, and deciding whether communicators use a GPU. */
#include <stdlib.h>
#include <unistd.h>

#include "base/module.h"
#include "base/text.h"
#include "collectives/exec/gpu/gpu.h"

/* load_runtime() writes both variables once. */
static const struct weft_gpu_runtime *loaded_runtime;
static char why_not_loaded[600];

static bool exists(const char *path)
{
	return access(path, F_OK) == 0;
}

static void try_module(const char *name)
{
	char why[280];
	const struct weft_gpu_runtime *runtime = weft_module_open(name, why, sizeof(why));

	if (runtime && runtime->current(why, sizeof(why)) >= 0)
		loaded_runtime = runtime;
	else
		weft_text_append(why_not_loaded, sizeof(why_not_loaded), "%s: %s. ", name, why);
}

/* HIP's runtime is large, so it is loaded only where AMD's driver is present. */
static void load_runtime(void)
{
	try_module("gpu-cuda");
	if (!loaded_runtime && exists("/dev/kfd"))
		try_module("gpu-hip");
}

static bool host_has_visible_gpu(void)
{
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");
	bool all_hidden = visible && (!*visible || *visible == '-');

	return (exists("/dev/nvidiactl") || exists("/dev/kfd")) && !all_hidden;
}

/* A GPU that cannot be used is an error, since taking its pointers for host memory would crash. */
int weft_gpu_find(const struct weft_config *config, const struct weft_gpu_runtime **runtime,
		  int *device)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	char why[280];

	*runtime = NULL;
	*device = 0;
	if (config->cpu_only)
		return 0;
	pthread_once(&once, load_runtime);
	if (!loaded_runtime && host_has_visible_gpu())
		return weft_refuse(
			ENOEXEC,
			"this host has a GPU that Weft cannot use. %sWEFT_DEVICE=cpu says "
			"that all buffers are in host memory",
			why_not_loaded);
	if (!loaded_runtime)
		return 0;
	*runtime = loaded_runtime;
	*device = loaded_runtime->current(why, sizeof(why));
	return *device < 0 ? weft_refuse(ENOEXEC, "cannot tell the current GPU: %s", why) : 0;
}
