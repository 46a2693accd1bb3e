/*
 * The check of whether NCCL, or RCCL on a host with AMD's GPUs, would load the plugin and use it.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "plugin-api/nccl_net.h"
#include "tools/weft/doctor/doctor.h"

#define NAME_BYTES (WEFT_VALUE_BYTES + 32)

struct plugin_search {
	const char *stem;    /* "libnccl-net" or "librccl-net" */
	const char *wanted;  /* NCCL_NET, or "" */
	char path[PATH_MAX]; /* the plugin that would be used */
	char name[32];       /* the name in its table; "" if there is none */
	char why[DOCTOR_TEXT_BYTES / 2];
};

static _Noreturn void trace_loading(const char *name, int out)
{
	dup2(out, STDOUT_FILENO);
	dup2(out, STDERR_FILENO);
	setenv("LD_TRACE_LOADED_OBJECTS", "1", 1);
	setenv("LD_PRELOAD", name, 1);
	execl("/bin/sh", "sh", "-c", ":", (char *)NULL);
	_exit(1);
}

/*
 * dlopen() would also search this program's own lib/, which NCCL knows nothing of. So ask the
 * dynamic loader, as ldd does, where it would find the library for some other program.
 */
static bool locate(const char *name, char path[PATH_MAX])
{
	char line[NAME_BYTES + PATH_MAX], prefix[NAME_BYTES + 8], *end;
	size_t len = (size_t)snprintf(prefix, sizeof(prefix), "\t%s => ", name);
	size_t name_end = len - strlen(" => ");
	FILE *trace;
	int ends[2];
	pid_t child;

	weft_text_copy(path, PATH_MAX, strchr(name, '/') ? name : "");
	if (*path || pipe2(ends, O_CLOEXEC))
		return *path;
	child = fork();
	if (!child)
		trace_loading(name, ends[1]);
	close(ends[1]);
	trace = fdopen(ends[0], "r");
	while (trace && fgets(line, sizeof(line), trace)) {
		/* A library found by an empty entry of the search path is listed with no arrow. */
		end = strncmp(line, prefix, len) ? NULL : strrchr(line + len, '(');
		if (end)
			snprintf(path, PATH_MAX, "%.*s", (int)(end - line - len - 1), line + len);
		else if (!strncmp(line, prefix, name_end) && !strncmp(line + name_end, " (", 2))
			snprintf(path, PATH_MAX, "./%.4000s", name);
	}
	if (trace)
		fclose(trace);
	if (child > 0)
		waitpid(child, NULL, 0);
	return *path;
}

/* The loaded plugin is never closed, since it may have started threads. */
static bool load(struct plugin_search *search, const char *name)
{
	/* Every version of the table starts with its name. */
	const struct nccl_net_v6 *table = NULL;
	char symbol[32];
	void *library;

	if (!locate(name, search->path)) {
		snprintf(search->why, sizeof(search->why), "%.200s is not on the loader's path",
			 name);
		return false;
	}
	library = dlopen(search->path, RTLD_NOW | RTLD_LOCAL);
	for (int version = 12; library && !table && version >= 6; version--) {
		snprintf(symbol, sizeof(symbol), "ncclNetPlugin_v%d", version);
		table = dlsym(library, symbol);
	}
	if (!library)
		weft_text_copy(search->why, sizeof(search->why), dlerror());
	else if (!table || !table->name)
		snprintf(search->why, sizeof(search->why), "%.200s is no net plugin", search->path);
	else
		weft_text_copy(search->name, sizeof(search->name), table->name);
	return library;
}

/* Try the name as written. Then, unless it is a path or a library's name, try STEM-NAME.so. */
static void try_name(struct plugin_search *search, const char *name)
{
	char file[NAME_BYTES];

	if (load(search, name) || strchr(name, '/') ||
	    (!strncmp(name, "lib", 3) && strstr(name, ".so")))
		return;
	snprintf(file, sizeof(file), "%s-%s.so", search->stem, name);
	load(search, file);
}

static bool is_wanted(const struct plugin_search *search)
{
	return *search->name && (!*search->wanted || !strcasecmp(search->wanted, search->name));
}

/* NCCL does not tidy the list as Weft does, so the search takes it exactly as it is. */
static void search_list(struct plugin_search *search, const char *list)
{
	char names[WEFT_VALUE_BYTES];

	snprintf(names, sizeof(names), "%s.so", search->stem);
	if (*list)
		weft_text_copy(names, sizeof(names), list);
	weft_text_copy(search->why, sizeof(search->why), "NCCL_NET_PLUGIN names no plugin");
	for (char *rest = names; rest && !is_wanted(search);) {
		const char *name = strsep(&rest, ",");

		if (*name && strcasecmp(name, "none") != 0)
			try_name(search, name);
	}
}

static void set_cure(struct doctor_finding *finding)
{
	doctor_cure(finding,
		    "Start a job under NCCL or RCCL with `weft run -- COMMAND`, and check it "
		    "with `weft run -- weft doctor`");
}

static const char *getenv_or_empty(const char *name)
{
	const char *value = getenv(name);

	return value ? value : "";
}

void doctor_check_loader(struct doctor *doctor)
{
	const char *list = getenv_or_empty("NCCL_NET_PLUGIN");
	struct plugin_search search = { .stem = access("/dev/kfd", F_OK) ? "libnccl-net"
									 : "librccl-net",
					.wanted = getenv_or_empty("NCCL_NET") };
	bool required = strcasestr(search.wanted, "weft"), ours;
	enum doctor_level level = DOCTOR_NOTE;
	const char *consequence =
		required ? "would fail to start" : "would silently do without Weft";

	if (required)
		level = DOCTOR_FAILURE;
	else if (strcasestr(list, "weft"))
		level = DOCTOR_WARNING;
	search_list(&search, list);
	ours = !strcmp(search.name, "Weft");
	if (!*search.name)
		set_cure(doctor_add_finding(doctor, level, "plugin", "NCCL %s: %s", consequence,
					    search.why));
	else if (!ours)
		set_cure(doctor_add_finding(doctor, level, "plugin", "NCCL %s: %s is the plugin %s",
					    consequence, search.path, search.name));
	else if (!is_wanted(&search))
		set_cure(doctor_add_finding(doctor, level, "plugin", "NCCL %s: NCCL_NET is '%s'",
					    consequence, search.wanted));
	else if (!required)
		doctor_cure(doctor_add_finding(
				    doctor, DOCTOR_NOTE, "plugin",
				    "NCCL would load %s, but do without it silently if that failed",
				    search.path),
			    "Set NCCL_NET=Weft");
	else
		doctor_add_finding(doctor, DOCTOR_OK, "plugin", "NCCL would load %s", search.path);
}
