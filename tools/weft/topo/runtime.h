/* Finding the module for this host's GPUs. */
#ifndef WEFT_TOOLS_TOPO_RUNTIME_H
#define WEFT_TOOLS_TOPO_RUNTIME_H

#include "device/runtime.h"

/* Returns NULL, with the reason in `why`, if there is no GPU. */
const struct weft_gpu_runtime *topo_find_runtime(char *why, size_t size);

#endif
