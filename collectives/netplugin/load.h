/* Finding NCCL plugins of any kind (net, CollNet, tuner) in shared libraries, as NCCL does. */
#ifndef WEFT_COLLECTIVES_NETPLUGIN_LOAD_H
#define WEFT_COLLECTIVES_NETPLUGIN_LOAD_H

#include "base/settings.h"

/*
 * Open the library with the given name, or else libnccl-KIND-NAME.so. On failure this appends the
 * reason to why, and returns NULL. A library is never unloaded, since it may have threads.
 */
void *weft_netplugin_dlopen(const char *kind, const char *name, char *why, size_t size);
/* Find the newest symbol STEM_vN in the range. Returns NULL if there is none or library is NULL. */
const void *weft_netplugin_dlsym(void *library, const char *stem, int oldest, int newest,
				 int *version);

/* The net plugin that NCCL_NET_PLUGIN selects. */
struct weft_netplugin {
	void *library;     /* NULL for Weft's own plugin, or if none loads */
	const void *table; /* its ncclNet table; NULL if none loads */
	int version;
};

/* Load the first plugin of the setting's list that loads. Appends each failure's reason to why. */
struct weft_netplugin weft_netplugin_load(const struct weft_config *config, char *why, size_t size);
/* The library of the selected net plugin, which may also have a CollNet table or a tuner. */
void *weft_netplugin_library(const struct weft_config *config);

#endif
