/*
 * Answering to NCCL's and RCCL's file names. Preloading takes over only the calls that are linked.
 * A program that opens libnccl.so.2 by name, as vLLM and XLA do, would get the real library beside
 * this one, and might hand it this one's communicators.
 *
 * A library has only one SONAME. But when the loader's search for a name leads to a file that is
 * loaded already, it notes that name for the file, and never searches for it again. This library's
 * DT_RPATH, which comes before LD_LIBRARY_PATH, has links to it under all those names.
 */
#include <dlfcn.h>
#include <limits.h>

#include "base/module.h"
#include "collectives/api/api.h"

static const char *const names[] = { "libnccl.so.2", "libnccl.so", "librccl.so.1", "librccl.so" };
/* The name under which another library was loaded before this one could take it, or NULL. */
static const char *lost_name;

/* Whether looking NCCL's functions up through the handle leads into this library. */
static bool leads_here(void *handle)
{
	void *function = dlsym(handle, "pncclGetVersion");
	Dl_info found, own;

	return function && dladdr(function, &found) && dladdr(names, &own) &&
	       found.dli_fbase == own.dli_fbase;
}

/* A copy that a program has opened for itself does not stand for NCCL in the whole process. */
static bool serves_the_process(void)
{
	void *program = dlopen(NULL, RTLD_LAZY);
	bool serves = program && leads_here(program);

	if (program)
		dlclose(program);
	return serves;
}

/* A wheel has stubs in place of the links. Each has the name as its SONAME, and stays loaded. */
static void load_stub(const char *name)
{
	char path[PATH_MAX];

	if (weft_module_path(name, "", path, sizeof(path)))
		dlopen(path, RTLD_LAZY);
}

/* With RTLD_NOLOAD nothing is loaded where the links are missing. */
static void take_name(const char *name)
{
	void *handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);

	if (!handle) {
		load_stub(name);
		return;
	}
	if (!leads_here(handle) && !lost_name)
		lost_name = name;
	dlclose(handle);
}

__attribute__((constructor)) static void take_names(void)
{
	if (serves_the_process())
		for (size_t i = 0; i < WEFT_ARRAY_SIZE(names); i++)
			take_name(names[i]);
	dlerror(); /* The program must not find an error of ours. */
}

void weft_api_log_lost_name(void)
{
	if (lost_name)
		weft_info(WEFT_LOG_INIT,
			  "the program is linked with another %s. Weft takes all linked calls, but "
			  "a dlopen of that name would get the other library",
			  lost_name);
}
