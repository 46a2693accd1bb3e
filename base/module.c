#include "base/module.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/*
 * The path is relative to the library or program that holds this code, so that an installed tree
 * can be moved.
 */
bool weft_module_path(const char *name, const char *suffix, char *path, size_t size)
{
	static const char anchor;
	struct link_map *map;
	char self[PATH_MAX];
	bool in_program;
	Dl_info info;

	if (!dladdr1(&anchor, &info, (void **)&map, RTLD_DL_LINKMAP))
		return false;
	in_program = !map->l_name[0];
	if (!realpath(in_program ? "/proc/self/exe" : map->l_name, self))
		return false;
	snprintf(path, size, "%s/%s/weft/%s%s", dirname(self), in_program ? WEFT_BIN_TO_LIB : ".",
		 name, suffix);
	return true;
}

static const void *open_file(const char *path, char *why, size_t size)
{
	const struct weft_module *module;
	void *library;

	library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	module = library ? dlsym(library, "weft_module") : NULL;
	if (!module) {
		snprintf(why, size, "%s", dlerror());
		return NULL;
	}
	if (strcmp(module->release, WEFT_RELEASE) != 0) {
		snprintf(why, size, "%s is from Weft %s, not %s", strrchr(path, '/') + 1,
			 module->release, WEFT_RELEASE);
		return NULL;
	}
	module->use_logger(weft_log_relay);
	return module->table;
}

const void *weft_module_open(const char *name, char *why, size_t size)
{
	char path[PATH_MAX], loader_path[PATH_MAX];

	if (!weft_module_path(name, ".so", path, sizeof(path)) ||
	    !weft_module_path(name, "-loader.so", loader_path, sizeof(loader_path))) {
		snprintf(why, size, "cannot tell where Weft is installed: %s", strerror(errno));
		return NULL;
	}
	if (access(loader_path, F_OK) == 0) {
		const struct weft_module_loader *loader = open_file(loader_path, why, size);

		if (!loader || !loader->load(why, size))
			return NULL;
	}
	return open_file(path, why, size);
}
