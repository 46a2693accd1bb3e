/* Loading plugins by name. */
#include "collectives/netplugin/load.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "plugin-api/nccl_net.h"
#include "plugin-api/plugin.h"

void *weft_netplugin_dlopen(const char *kind, const char *name, char *why, size_t size)
{
	char path[WEFT_VALUE_BYTES + 32];
	void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);

	snprintf(path, sizeof(path), "libnccl-%s-%s.so", kind, name);
	if (!library && !strchr(name, '/'))
		library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!library)
		weft_text_append(why, size, "%s: %s. ", name, dlerror());
	return library;
}

const void *weft_netplugin_dlsym(void *library, const char *stem, int oldest, int newest,
				 int *version)
{
	for (*version = newest; library && *version >= oldest; --*version) {
		char symbol[40];
		const void *table;

		snprintf(symbol, sizeof(symbol), "%s_v%d", stem, *version);
		table = dlsym(library, symbol);
		if (table)
			return table;
	}
	return NULL;
}

struct weft_netplugin weft_netplugin_load(const struct weft_config *config, char *why, size_t size)
{
	char names[WEFT_VALUE_BYTES];

	weft_text_copy(names, sizeof(names), config->net_plugin);
	for (char *rest = names; rest;) {
		const char *name = weft_text_trim(strsep(&rest, ","));
		struct weft_netplugin plugin;

		if (!*name || !strcasecmp(name, "weft") || !strcasecmp(name, "none"))
			return (struct weft_netplugin){ .table = &ncclNetPlugin_v11,
							.version = 11 };
		plugin.library = weft_netplugin_dlopen("net", name, why, size);
		plugin.table = weft_netplugin_dlsym(plugin.library, "ncclNetPlugin", 6, 12,
						    &plugin.version);
		if (plugin.table)
			return plugin;
		if (plugin.library)
			weft_text_append(why, size, "%s: it has no ncclNetPlugin_v6 to v12. ",
					 name);
	}
	return (struct weft_netplugin){ 0 };
}

void *weft_netplugin_library(const struct weft_config *config)
{
	char ignored[8] = "";

	return weft_netplugin_load(config, ignored, sizeof(ignored)).library;
}
