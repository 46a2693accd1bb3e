/* The library's threads must leave the application's signals to the application's threads. */
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/library/world.h"

TestSuite(signals, .init = library_setup);

static ncclUniqueId id;
static ncclComm_t comms[3];

/* Count the threads of this name that block SIGTERM. */
static int count_blocking(const char *name)
{
	glob_t files;
	int count = 0;

	MUST(!glob("/proc/self/task/*/status", 0, NULL, &files));
	for (size_t i = 0; i < files.gl_pathc; i++) {
		FILE *file = fopen(files.gl_pathv[i], "r");
		bool has_name = false;
		char line[256];

		while (file && fgets(line, sizeof(line), file)) {
			if (!strncmp(line, "Name:", 5))
				has_name = strstr(line, name);
			else if (has_name && !strncmp(line, "SigBlk:", 7) &&
				 strtoull(line + 7, NULL, 16) & WEFT_BIT(SIGTERM - 1))
				count++;
		}
		if (file)
			fclose(file);
	}
	globfree(&files);
	return count;
}

static void *init_two_ranks(void *unused)
{
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++)
		OK_OR_WHY(ncclCommInitRank(&comms[rank], 3, id, rank));
	OK_OR_WHY(ncclGroupEnd());
	return unused;
}

/* The group's second init gets a thread, which waits for the third rank. */
Test(signals, are_blocked_on_the_threads_of_a_group_of_inits)
{
	pthread_t thread;

	OK_OR_WHY(ncclGetUniqueId(&id));
	MUST(!pthread_create(&thread, NULL, init_two_ranks, NULL));
	UNTIL(count_blocking("weft-init") == 1)
		usleep(1000);
	OK_OR_WHY(ncclCommInitRank(&comms[2], 3, id, 2));
	pthread_join(thread, NULL);
	for (int rank = 0; rank < 3; rank++)
		OK_OR_WHY(ncclCommDestroy(comms[rank]));
}
