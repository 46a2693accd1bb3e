/*
 * Chooses the HIP runtime for gpu-hip. A stream or pointer of one runtime means nothing to another,
 * and PyTorch's wheels bring their own, of any release. So the module names no library. The runtime
 * that the process has goes into the global scope, where the dynamic linker finds all of the
 * module's calls, with those of the constructor that registers its kernels.
 */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "base/module.h"
#include "base/util.h"

/* A wheel may add a hash to this, so it is all that a runtime's file name is known to have. */
#define STEM "libamdhip64"

static int match_runtime(struct dl_phdr_info *info, size_t size, void *path)
{
	(void)size;
	if (strncmp(basename(info->dlpi_name), STEM, strlen(STEM)) != 0)
		return 0;
	*(const char **)path = info->dlpi_name;
	return 1;
}

/* Returns NULL if the process has no runtime. */
static const char *loaded_path(void)
{
	const char *path = NULL;

	dl_iterate_phdr(match_runtime, &path);
	return path;
}

/* The name with no release comes first, so that LD_LIBRARY_PATH can choose any release. */
static void *open_installed(char *why, size_t size)
{
	static const char *const names[] = { STEM ".so", STEM ".so.7", STEM ".so.6",
					     "/opt/rocm/lib/" STEM ".so" };
	void *runtime = NULL;

	for (size_t i = 0; !runtime && i < WEFT_ARRAY_SIZE(names); i++) {
		runtime = dlopen(names[i], RTLD_LAZY | RTLD_LOCAL);
		if (!runtime && i == 0)
			snprintf(why, size, "%s; install ROCm, or put its lib in LD_LIBRARY_PATH",
				 dlerror());
	}
	return runtime;
}

/* A version is major * 10^7 + minor * 10^5 + patch. */
static bool is_new_enough(void *runtime, const char *path, const char *cure, char *why, size_t size)
{
	int (*get_version)(int *) = dlsym(runtime, "hipRuntimeGetVersion");
	int version = 0, error = get_version ? get_version(&version) : -1;
	char release[48];

	if (!error && version / 100000 >= OLDEST_MAJOR * 100 + OLDEST_MINOR)
		return true;
	if (error)
		snprintf(release, sizeof(release), "does not tell its release (error %d)", error);
	else
		snprintf(release, sizeof(release), "is of ROCm %d.%d", version / 10000000,
			 version / 100000 % 100);
	snprintf(why, size, "Weft needs ROCm %d.%d or later, so %s: %s %s", OLDEST_MAJOR,
		 OLDEST_MINOR, cure, path, release);
	return false;
}

static bool load(char *why, size_t size)
{
	const char *own = loaded_path();
	void *runtime = own ? dlopen(own, RTLD_LAZY | RTLD_NOLOAD) : open_installed(why, size);
	const char *cure = own ? "use a build of the program for such a release"
			       : "put such a release's lib in LD_LIBRARY_PATH";
	struct link_map *map;

	if (!runtime && !own)
		return false;
	if (!runtime || dlinfo(runtime, RTLD_DI_LINKMAP, &map)) {
		snprintf(why, size, "cannot use the HIP runtime that the process has loaded");
		return false;
	}
	if (!is_new_enough(runtime, map->l_name, cure, why, size))
		return false;
	/* Neither of these must succeed: without the first, the module's own error says more. */
	dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
	dlopen("libroctx64.so.4", RTLD_LAZY | RTLD_GLOBAL);
	return true;
}

static const struct weft_module_loader loader = { load };

WEFT_MODULE(&loader);
