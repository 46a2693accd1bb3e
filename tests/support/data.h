/*
 * Finding the topologies and MSCCL schedules that tests read. `folder` is "topo" or "msccl". A
 * returned path is valid until the next call of either function.
 */
#ifndef WEFT_TESTS_DATA_H
#define WEFT_TESTS_DATA_H

#include <criterion/criterion.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The environment variable, if it is set, overrides the root that was compiled in. */
static inline const char *data_path(const char *variable, const char *root, const char *folder,
				    const char *name)
{
	static char path[PATH_MAX];
	const char *override = getenv(variable);

	snprintf(path, sizeof(path), "%s/%s/%s", override ? override : root, folder, name);
	return path;
}

/* A file of the repository's tests/data, or of TEST_OWN_DATA. The test fails if it is missing. */
static inline const char *own_file(const char *folder, const char *name)
{
	const char *path = data_path("TEST_OWN_DATA", TEST_OWN_DATA, folder, name);

	cr_assert(!access(path, R_OK), "there is no %s", path);
	return path;
}

/*
 * A file that another project has published, kept beside the checkout or in TEST_DATA. The test is
 * skipped if it is missing.
 */
static inline const char *public_file(const char *folder, const char *name)
{
	const char *path = data_path("TEST_DATA", TEST_DATA, folder, name);

	if (access(path, R_OK))
		cr_skip_test("the public data is absent: there is no %s", path);
	return path;
}

#endif
