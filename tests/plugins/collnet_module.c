/* The software CollNet is a module, which the plugin and libweft load only when asked to. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "collectives/nccl.h"
#include "tests/plugins/team.h"

static bool module_is_mapped(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX + 128];
	bool mapped = false;

	MUST(maps);
	while (!mapped && fgets(line, sizeof(line), maps))
		mapped = strstr(line, "/weft/collnet.so") != NULL;
	fclose(maps);
	return mapped;
}

/* Returns how many entries of a folder in /proc satisfy matches(). */
static int count_entries(const char *path, bool (*matches)(int number))
{
	DIR *folder = opendir(path);
	int count = 0;

	MUST(folder);
	for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
		long long number;

		if (weft_text_int(entry->d_name, &number) && matches((int)number))
			count++;
	}
	closedir(folder);
	return count;
}

static bool is_service_thread(int thread)
{
	char name[32];

	return weft_text_read(name, sizeof(name), "/proc/self/task/%d/comm", thread) &&
	       !strcmp(name, "weft-service");
}

static bool is_tcp_listener(int fd)
{
	int listens = 0, protocol = 0;
	socklen_t len = sizeof(int);

	return !getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &len) && listens &&
	       !getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &len) && protocol == IPPROTO_TCP;
}

Test(collnet_module, the_plugin_maps_it_only_when_asked)
{
	struct net table;

	unsetenv("WEFT_COLLNET");
	for (int version = ABI_OLDEST; version <= ABI_NEWEST; version++) {
		struct net net = { 0 };

		MUST(net_init(&net, version) == OK && coll_try_init(&table, version) == OK);
		cr_assert_not(module_is_mapped(), "under v%d", version);
		coll_finalize(&table);
		MUST(net_finalize(&net) == OK);
	}
	table = coll_init(ABI_NEWEST);
	cr_assert(module_is_mapped());
	coll_finalize(&table);
}

Test(collnet_module, it_shares_the_plugins_service_thread_and_listener)
{
	struct net *net = newest_net(), table = coll_init(ABI_NEWEST);
	char handles[2][HANDLE_BYTES];
	void *listens[2];
	struct team team;
	int listeners;

	MUST(net_listen(net, 0, handles[0], &listens[0]) == OK);
	listeners = count_entries("/proc/self/fd", is_tcp_listener);
	MUST(listeners > 0);
	MUST(net_listen(&table, 0, handles[1], &listens[1]) == OK);
	team_open(&team, &table, 2);
	team_exercise(&team, 1000);
	cr_assert_eq(count_entries("/proc/self/task", is_service_thread), 1);
	cr_assert_eq(count_entries("/proc/self/fd", is_tcp_listener), listeners);
	team_close(&team);
	coll_finalize(&table);
	MUST(net_finalize(net) == OK);
}

/* Make the tests load a copy of the plugin, in a new folder that has no modules. */
static void use_plugin_without_modules(char *folder, char path[PATH_MAX])
{
	int from = open(PLUGIN_FILE, O_RDONLY | O_CLOEXEC), to;
	ssize_t copied;

	MUST(from >= 0 && mkdtemp(folder));
	snprintf(path, PATH_MAX, "%s/plugin.so", folder);
	to = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0700);
	MUST(to >= 0);
	do
		copied = sendfile(to, from, NULL, MIB);
	while (copied > 0);
	MUST(!copied && !close(to) && !close(from));
	setenv("TEST_PLUGIN", path, 1);
}

Test(collnet_module, if_it_is_missing_the_error_gives_the_cause_and_the_cure)
{
	char folder[] = PLUGIN_FILE ".XXXXXX", path[PATH_MAX];
	struct net table;
	struct pair pair;

	use_plugin_without_modules(folder, path);
	setenv("WEFT_COLLNET", "1", 1);
	for (int version = ABI_OLDEST; version <= ABI_NEWEST; version++) {
		const char *warning;

		capture_clear();
		cr_assert_eq(coll_try_init(&table, version), SYSTEM_ERROR);
		cr_assert(net_devices(&table) == 0 && (version < 11 || !table.ctx));
		warning = capture_last(WEFT_WARN, "WEFT_COLLNET is 1");
		cr_assert(strstr(warning, "weft/collnet.so: cannot open shared object file") &&
				  strstr(warning, "or unset WEFT_COLLNET"),
			  "%s", warning);
	}
	/* The net table still works. */
	pair_open(&pair, newest_net(), KIB);
	transfer(&pair, KIB, 1);
	pair_close(&pair);
	MUST(!unlink(path) && !rmdir(folder));
}

/* Be one of two ranks on different hosts. Returns whether an all-reduce gave the right sum. */
static bool run_rank(ncclUniqueId id, int rank)
{
	int value = rank + 1;
	ncclComm_t comm;

	setenv("NCCL_HOSTID", rank ? "second" : "first", 1);
	return ncclCommInitRank(&comm, 2, id, rank) == ncclSuccess &&
	       ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, comm, NULL) == ncclSuccess &&
	       ncclCommDestroy(comm) == ncclSuccess && value == 3;
}

/* Run a job of libweft that asks for CollNet. The calling process is rank 0. */
static void run_library_job(const char *weft_collnet)
{
	int id_pipe[2], status;
	ncclUniqueId id;
	pid_t child;

#ifdef __SANITIZE_THREAD__
	cr_skip_test("this sanitizer does not let a forked child start threads");
#endif
	setenv("WEFT_COLLNET", weft_collnet, 1);
	setenv("NCCL_COLLNET_ENABLE", "1", 1);
	setenv("NCCL_ALGO", "CollNet", 1);
	setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
	setenv("NCCL_DEBUG", "NONE", 1);
	setenv("WEFT_DEVICE", "cpu", 1);
	MUST(!pipe(id_pipe));
	child = fork();
	MUST(child >= 0);
	if (!child) {
		close(id_pipe[1]);
		_exit(read(id_pipe[0], &id, sizeof(id)) == sizeof(id) && run_rank(id, 1) ? 0 : 1);
	}
	MUST(ncclGetUniqueId(&id) == ncclSuccess);
	MUST(write(id_pipe[1], &id, sizeof(id)) == sizeof(id));
	MUST(run_rank(id, 0));
	MUST(waitpid(child, &status, 0) == child && status == 0);
}

Test(collnet_module, the_library_does_not_map_it_by_default)
{
	run_library_job("");
	cr_assert_not(module_is_mapped());
}

Test(collnet_module, the_library_maps_it_when_asked)
{
	run_library_job("1");
	cr_assert(module_is_mapped());
	cr_assert_eq(count_entries("/proc/self/task", is_service_thread), 1);
}
