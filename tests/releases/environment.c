/*
 * Each copy of NCCL has its own environment: rank 1's reads RANK1_NCCL_HOSTID as NCCL_HOSTID.
 *
 * Setting a variable before each rank's turn would not do. Older releases read the host's name
 * anew inside each ncclCommInitRank, which all ranks must be in at once. So this program exports
 * its own getenv, which looks at who has called it.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/releases/job.h"

static char *look_up(const char *name)
{
	size_t len = strlen(name);

	for (char **entry = environ; entry && *entry; entry++)
		if (!strncmp(*entry, name, len) && (*entry)[len] == '=')
			return *entry + len + 1;
	return NULL;
}

static char *look_up_for(const void *caller, const char *name)
{
	char own_name[128];
	Dl_info info;

	if (!dladdr(caller, &info))
		return NULL;
	for (int i = 0; i < job.rank_count; i++) {
		if (!strcmp(info.dli_fname, job.ranks[i].library_path)) {
			snprintf(own_name, sizeof(own_name), "RANK%d_%s", i, name);
			return look_up(own_name);
		}
	}
	return NULL;
}

WEFT_EXPORT char *getenv(const char *name)
{
	const void *caller = __builtin_return_address(0);
	char *own = NULL;

	if (strncmp(name, "NCCL_", strlen("NCCL_")) == 0)
		own = look_up_for(caller, name);
	return own ? own : look_up(name);
}
