/* Asking NVIDIA's management library about a GPU. It comes with the driver, and may be missing. */
#ifndef WEFT_DEVICE_NVML_H
#define WEFT_DEVICE_NVML_H

#include "device/runtime.h"

/* Add the capability, the links and the clique to `out`, where they are known. Thread-safe. */
void weft_nvml_discover(const char *bus, struct weft_gpu_topo *out);

#endif
