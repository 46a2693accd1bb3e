/*
 * Asking AMD's driver, the KFD, about a GPU. Its topology in sysfs also has the GPUs that
 * HIP_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES hide, but not those that a cgroup denies the process.
 */
#ifndef WEFT_DEVICE_KFD_H
#define WEFT_DEVICE_KFD_H

#include "device/runtime.h"

/*
 * Add the architecture's name and the xGMI links to `out`. Returns whether the driver describes the
 * GPU. Thread-safe.
 */
bool weft_kfd_discover(const char *bus, struct weft_gpu_topo *out);

#endif
