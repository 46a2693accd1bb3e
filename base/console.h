/* Weft's own logger, for when no NCCL supplies one. It follows NCCL's logging variables. */
#ifndef WEFT_BASE_CONSOLE_H
#define WEFT_BASE_CONSOLE_H

#include "base/log.h"
#include "base/settings.h"

/* Returns a logger that writes to NCCL_DEBUG_FILE, or else to standard error. Call once. */
weft_logger weft_console_open(const struct weft_config *config);

#endif
