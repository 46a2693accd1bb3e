#include "tools/weft/topo/runtime.h"

#include <unistd.h>

#include "base/module.h"

static const struct weft_gpu_runtime *open_runtime(const char *name, char *why, size_t size)
{
	const struct weft_gpu_runtime *runtime = weft_module_open(name, why, size);

	return runtime && runtime->current(why, size) >= 0 ? runtime : NULL;
}

const struct weft_gpu_runtime *topo_find_runtime(char *why, size_t size)
{
	const struct weft_gpu_runtime *runtime = open_runtime("gpu-cuda", why, size);

	/* Without AMD's driver, the reason that CUDA gave is the useful one. */
	if (runtime || access("/dev/kfd", F_OK))
		return runtime;
	return open_runtime("gpu-hip", why, size);
}
