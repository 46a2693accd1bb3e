#include "gdr/loaded.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

struct library_search {
	const char *prefix;
	const char *path;
};

static int match_library(struct dl_phdr_info *info, size_t size, void *arg)
{
	struct library_search *search = arg;

	(void)size;
	if (strncmp(basename(info->dlpi_name), search->prefix, strlen(search->prefix)) != 0)
		return 0;
	search->path = info->dlpi_name;
	return 1;
}

void *weft_loaded_call(const char *prefix, const char *name)
{
	struct library_search search = { prefix, NULL };
	void *library, *call;

	dl_iterate_phdr(match_library, &search);
	library = search.path ? dlopen(search.path, RTLD_NOW | RTLD_NOLOAD) : NULL;
	if (!library)
		return NULL;
	call = dlsym(library, name);
	dlclose(library);
	return call;
}
