/*
 * A module holds code that needs a library which a host may lack, or that few jobs use. It is
 * linked normally to what it needs, and lies in lib/weft/. It is opened at run time and never
 * closed.
 *
 * If the library to use can be chosen only at run time, the module NAME is not linked to it. It
 * then has a second module, NAME-loader, which puts the library in the global scope first.
 */
#ifndef WEFT_BASE_MODULE_H
#define WEFT_BASE_MODULE_H

#include <stdbool.h>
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

/* The table of a loader. */
struct weft_module_loader {
	/* Returns false with the reason in why. It runs each time that its module is opened. */
	bool (*load)(char *why, size_t size);
};

/* Give the path of a file in lib/weft/. Returns false if Weft cannot tell where it is installed. */
bool weft_module_path(const char *name, const char *suffix, char *path, size_t size);

/* Returns the module's table, or NULL with the reason in why. */
const void *weft_module_open(const char *name, char *why, size_t size);

#endif
