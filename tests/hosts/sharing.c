/* Ranks of one host: the network serves where they cannot share memory. Also forked ranks. */
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "tests/hosts/ranks.h"

#define USER 61234

static void (*confine)(void);

/* Root may open any process's files, so the ranks run as another user. */
static void run_confined(void)
{
	MUST(!setgroups(0, NULL) && !setgid(USER) && !setuid(USER) && !prctl(PR_SET_DUMPABLE, 1));
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (confine)
		confine();
	join();
	all_reduce(comm, 300000);
	board->of[rank].figure = lanes_on(SELF, ALL_CONNS, "tcp").bytes;
	CALL(ncclCommDestroy(comm));
	_exit(EXIT_SUCCESS); /* LeakSanitizer cannot look into a process that is confined. */
}

static void run_on_one_host(void (*how)(void))
{
	confine = how;
	lan_open();
	setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
	setenv("NCCL_HOSTID", "one", 1);
	ranks_prepare(2);
	for (int number = 0; number < 2; number++)
		ranks_fork(number, run_confined);
	ranks_finish();
}

static void expect_network_and_warning(const char *cause)
{
	for (int number = 0; number < 2; number++)
		cr_assert_geq(board->of[number].figure, 300000 * sizeof(uint32_t));
	MUST(HAS_FACTS(rank_log(1), "cannot share memory", cause) ||
	     HAS_FACTS(rank_log(0), "cannot share memory", cause));
}

Test(sharing, needs_no_network_between_plain_processes)
{
	run_on_one_host(NULL);
	MUST(!board->of[0].figure && !strstr(rank_log(0), "cannot share"));
}

static void enter_user_namespace(void)
{
	int fd;

	MUST(!unshare(CLONE_NEWUSER));
	fd = open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC);
	MUST(dprintf(fd, "%d %d 1", USER, USER) > 0);
}

Test(sharing, gives_way_to_the_network_between_user_namespaces)
{
	run_on_one_host(enter_user_namespace);
	expect_network_and_warning("user namespace");
}

static void stop_being_dumpable(void)
{
	MUST(!rank || !prctl(PR_SET_DUMPABLE, 0));
}

Test(sharing, gives_way_to_the_network_if_a_rank_is_not_dumpable)
{
	run_on_one_host(stop_being_dumpable);
	expect_network_and_warning("dumpable");
}

static void limit_file_size(void)
{
	MUST(!rank || !setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 100 * KIB, 100 * KIB }));
}

Test(sharing, gives_way_to_the_network_under_a_limit_on_file_size)
{
	run_on_one_host(limit_file_size);
	expect_network_and_warning("ulimit -f");
}

/* A child forgets its parent's state and does not free it, which LeakSanitizer would report. */
static void run_and_exit_quickly(void)
{
	run_small_job();
	_exit(EXIT_SUCCESS);
}

Test(forks, an_id_that_was_made_before_works_in_the_children)
{
#ifdef __SANITIZE_ADDRESS__
	cr_skip_test(
		"this sanitizer's allocator may stay locked in the child of a threaded process");
#endif
	lan_open_with(1);
	ranks_prepare(4);
	cr_assert_eq(ncclGetUniqueId(&board->id), ncclSuccess);
	board->has_id = true;
	for (int number = 0; number < 4; number++) {
		lan_enter(number % 2 ? FAR : NEAR);
		ranks_fork(number, run_and_exit_quickly);
	}
	ranks_finish();
}
