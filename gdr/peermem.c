/* Detection of a kernel peer-memory client, such as nvidia-peermem. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "gdr/gdr.h"

static bool exists(const char *root, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", root, name);
	return !access(path, F_OK);
}

static bool kernel_has_symbol(const char *root, const char *symbol)
{
	char text[PATH_MAX], name[256];
	bool found = false;
	FILE *symbols;

	snprintf(text, sizeof(text), "%s/proc/kallsyms", root);
	symbols = fopen(text, "re");
	if (!symbols)
		return false;
	while (!found && fgets(text, sizeof(text), symbols))
		found = sscanf(text, "%*s %*s %255s", name) == 1 && !strcmp(name, symbol);
	fclose(symbols);
	return found;
}

const char *weft_gdr_peer_memory(const char *root)
{
	static const struct {
		const char *path, *vendor;
	} clients[] = {
		{ "sys/module/nvidia_peermem/version", "NVIDIA" },
		{ "sys/kernel/mm/memory_peers/nv_mem/version", "NVIDIA" },
		{ "sys/kernel/mm/memory_peers/nv_mem_nc/version", "NVIDIA" },
		{ "sys/kernel/mm/memory_peers/amdkfd/version", "AMD" },
		{ "sys/kernel/memory_peers/amdkfd/version", "AMD" },
		{ "sys/memory_peers/amdkfd/version", "AMD" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(clients); i++)
		if (exists(root, clients[i].path))
			return clients[i].vendor;
	/*
	 * Where the peer-memory interface is built into the kernel, amdgpu registers with it and
	 * sysfs shows no client.
	 */
	if (exists(root, "sys/module/amdgpu") &&
	    kernel_has_symbol(root, "ib_register_peer_memory_client"))
		return "AMD";
	return NULL;
}
