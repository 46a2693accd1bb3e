/* What a job needs in its environment, given what is there already. */
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "tools/weft/cli.h"
#include "tools/weft/run/run.h"

/* Networks that only their maker's plugin can drive. Each shows as a file or as a variable. */
static const struct {
	const char *name, *pattern, *variable;
} foreign_networks[] = {
	{ "AWS's EFA", .pattern = "/sys/bus/pci/drivers/efa/*:*" },
	{ "HPE's Slingshot", .pattern = "/sys/class/cxi/cxi*" },
	{ "Google's GPUDirect-TCPX", .variable = "NCCL_GPUDIRECTTCPX_SOCKET_IFNAME" },
	{ "Google's GPUDirect-TCPXO", .variable = "NCCL_FASTRAK_IFNAME" },
};

struct folders {
	const char *lib;
	const char *own;   /* has the plugins and libweft.so, and no library of anyone else's */
	const char *names; /* has the library under NCCL's and RCCL's names */
};

static const char *value_of(const char *name)
{
	const char *value = getenv(name);

	return value ? value : "";
}

static void set(struct run_settings *settings, const char *name, const char *value)
{
	settings->items[settings->count].name = name;
	settings->items[settings->count++].value = value;
}

static const char *find_foreign_network(void)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(foreign_networks); i++) {
		const char *pattern = foreign_networks[i].pattern;
		glob_t files;

		if (pattern && !glob(pattern, 0, NULL, &files)) {
			globfree(&files);
			return foreign_networks[i].name;
		}
		if (!pattern && *value_of(foreign_networks[i].variable))
			return foreign_networks[i].name;
	}
	return NULL;
}

static char *resolve(const char *path)
{
	char resolved[PATH_MAX];

	return realpath(path, resolved) ? run_format("%s", resolved) : NULL;
}

static int find_folders(const char *needed_file, struct folders *folders)
{
	char *self = resolve("/proc/self/exe"), *lib;

	if (!self)
		return cli_error(CLI_FAILED, "cannot tell where Weft is installed: %m");
	lib = run_format("%s/" WEFT_BIN_TO_LIB, dirname(self));
	folders->lib = resolve(lib);
	folders->own = resolve(run_format("%s/" WEFT_LIB_TO_RUN, lib));
	if (!folders->own || access(run_format("%s/%s", folders->own, needed_file), R_OK))
		return cli_error(CLI_FAILED,
				 "cannot read %s/" WEFT_LIB_TO_RUN "/%s. Install Weft again", lib,
				 needed_file);
	if (strpbrk(folders->own, ":;"))
		return cli_error(
			CLI_FAILED,
			"the dynamic loader cannot search %s, since it splits paths at ':' "
			"and ';'. Install Weft in another folder",
			folders->own);
	folders->names = run_format("%s/weft", folders->lib);
	return CLI_OK;
}

/* Returns `first`, and then the search path without Weft's folders. */
static char *library_path(const char *first, const struct folders *folders)
{
	const char *old = value_of("LD_LIBRARY_PATH");
	char *path = run_format("%s", first);

	/* An empty entry means the current folder, so none may be added or lost. */
	for (char *rest = *old ? run_format("%s", old) : NULL; rest;) {
		const char *entry = strsep(&rest, ":");

		if (strcmp(entry, folders->own) != 0 && strcmp(entry, folders->names) != 0)
			path = run_format("%s:%s", path, entry);
	}
	return path;
}

/* Returns what is preloaded now, without the files whose names start with one of `dropped`. */
static char *preloads_without(const char *const *dropped, bool *changed)
{
	char *kept = run_format("%s", "");

	for (char *rest = run_format("%s", value_of("LD_PRELOAD")); rest;) {
		const char *entry = strsep(&rest, ": "), *slash = strrchr(entry, '/');
		const char *const *name = dropped;

		while (*name && strncmp(slash ? slash + 1 : entry, *name, strlen(*name)) != 0)
			name++;
		if (*name)
			*changed = true;
		else if (*entry)
			kept = run_format("%s%s%s", kept, *kept ? ":" : "", entry);
	}
	return kept;
}

/* Weft does not read NCCL_NET, so a choice of NCCL's own transport is put in Weft's terms. */
static bool keep_transport(struct run_settings *settings)
{
	const char *net = value_of("NCCL_NET");
	const char *transport = !strcasecmp(net, "IB") ? "ib" : "tcp";

	if ((strcasecmp(net, "IB") != 0 && strcasecmp(net, "Socket") != 0) ||
	    *value_of("WEFT_TRANSPORTS"))
		return false;
	cli_error(CLI_OK, "using Weft with WEFT_TRANSPORTS=%s in place of NCCL_NET=%s", transport,
		  net);
	set(settings, "WEFT_TRANSPORTS", transport);
	return true;
}

static void replace_network(struct run_settings *settings)
{
	const char *plugin = value_of("NCCL_NET_PLUGIN"), *net = value_of("NCCL_NET");

	if (*plugin && !strstr(plugin, "weft"))
		cli_error(CLI_OK, "using Weft in place of NCCL_NET_PLUGIN=%s", plugin);
	if (!keep_transport(settings) && *net && strcasecmp(net, "Weft") != 0)
		cli_error(CLI_OK, "using Weft in place of NCCL_NET=%s", net);
	/* Only the short name suits RCCL, and NCCL before 2.21. */
	set(settings, "NCCL_NET_PLUGIN", "weft");
	set(settings, "NCCL_NET", "Weft");
}

static void choose_for_plugin(const struct folders *folders, const char *foreign,
			      struct run_settings *settings)
{
	static const char *const dropped[] = { "libweft.so", NULL };
	bool was_library = false;
	const char *preloads = preloads_without(dropped, &was_library);

	if (foreign) {
		cli_error(
			CLI_OK,
			"running the job WITHOUT Weft, which cannot drive this host's network, %s. "
			"To use Weft's slower TCP all the same, set NCCL_NET=Weft",
			foreign);
		return;
	}
	set(settings, "LD_LIBRARY_PATH", library_path(folders->own, folders));
	if (was_library)
		set(settings, "LD_PRELOAD", preloads);
	replace_network(settings);
}

static void choose_for_library(const struct folders *folders, const char *foreign,
			       struct run_settings *settings)
{
	static const char *const dropped[] = { "libweft.so", "libnccl.so", "librccl.so", NULL };
	const char *plugin = value_of("NCCL_NET_PLUGIN");
	bool ignored;
	const char *preloads = preloads_without(dropped, &ignored);
	/* LD_PRELOAD is split at spaces, so the loader must then search for the file. */
	const char *library = strchr(folders->lib, ' ') ? "libweft.so"
							: run_format("%s/libweft.so", folders->lib);

	set(settings, "LD_LIBRARY_PATH",
	    library_path(run_format("%s:%s", folders->names, folders->own), folders));
	/* Others come first, since a sanitizer insists on that and a wrapper of NCCL needs it. */
	set(settings, "LD_PRELOAD", run_format("%s%s%s", preloads, *preloads ? ":" : "", library));

	keep_transport(settings);
	if (!strcasecmp(value_of("NCCL_NET"), "Weft")) {
		replace_network(settings);
	} else if (foreign && !*plugin) {
		cli_error(CLI_OK,
			  "Weft cannot drive this host's network, %s, so the library will look for "
			  "its plugin as NCCL does, under the name libnccl-net.so",
			  foreign);
		set(settings, "NCCL_NET_PLUGIN", "libnccl-net.so,weft");
	} else if (*plugin && !strstr(plugin, "weft") && strcasecmp(plugin, "none") != 0) {
		cli_error(CLI_OK,
			  "the library will send through NCCL_NET_PLUGIN=%s, without Weft's "
			  "failover. "
			  "For Weft's own network, set NCCL_NET=Weft",
			  plugin);
		/* NCCL too goes on to its own network if the plugin is missing. */
		set(settings, "NCCL_NET_PLUGIN", run_format("%s,weft", plugin));
	}
}

int run_choose_settings(bool library, struct run_settings *settings)
{
	bool insists = !strcasecmp(value_of("NCCL_NET"), "Weft");
	const char *foreign = insists ? NULL : find_foreign_network();
	struct folders folders = { "", "", "" };

	if (find_folders(library ? "libweft.so" : "libnccl-net-weft.so", &folders))
		return CLI_FAILED;
	(library ? choose_for_library : choose_for_plugin)(&folders, foreign, settings);
	return CLI_OK;
}
