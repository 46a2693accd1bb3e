/*
 * A module holds code that needs a library which a host may lack, or that few jobs use. It is
 * linked normally to what it needs, and lies in lib/weft/. It is opened at run time and never
 * closed.
 */
#ifndef WEFT_BASE_MODULE_H
#define WEFT_BASE_MODULE_H

#include <stddef.h>

#include "base/log.h"

/*
 * A module exports one symbol of this type, named weft_module. Its layout is private to a release.
 */
struct weft_module {
	const char *release;
	void (*use_logger)(weft_logger logger);
	const void *table;
};

#define WEFT_MODULE(table)                                                                         \
	WEFT_EXPORT const struct weft_module weft_module = { WEFT_RELEASE, weft_log_use, table }

/* Returns the module's table, or NULL with the reason in why. */
const void *weft_module_open(const char *name, char *why, size_t size);

#endif
