/*
 * A library to preload, which hides from the EAL the drivers that the tests do not use. The EAL
 * loads every driver in DPDK's folder, and ThreadSanitizer lists all loaded libraries again after
 * each one, which costs each process about a second.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <string.h>

#include "base/util.h"

static bool starts_with(const char *name, const char *prefix)
{
	return !strncmp(name, prefix, strlen(prefix));
}

static bool is_unused_driver(const char *name)
{
	static const char *const used[] = { "librte_bus_vdev.",      "librte_mempool_ring.",
					    "librte_mempool_stack.", "librte_net_af_packet.",
					    "librte_net_memif.",     "librte_net_null.",
					    "librte_net_tap." };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(used); i++)
		if (starts_with(name, used[i]))
			return false;
	return starts_with(name, "librte_");
}

WEFT_EXPORT struct dirent64 *readdir64(DIR *dirp)
{
	struct dirent64 *(*next_entry)(DIR *) = dlsym(RTLD_NEXT, "readdir64");
	struct dirent64 *entry;

	do {
		entry = next_entry(dirp);
	} while (entry && is_unused_driver(entry->d_name));
	return entry;
}
