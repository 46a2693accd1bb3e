#include "tools/weft/plot/picture.h"

#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/weft/cli.h"

const char *picture_format(const char *path, bool allow_pdf)
{
	static const char *const formats[] = { "svg", "png", "pdf" };
	const char *ending = strrchr(path, '.');
	size_t allowed = allow_pdf ? WEFT_ARRAY_SIZE(formats) : WEFT_ARRAY_SIZE(formats) - 1;

	for (size_t i = 0; ending && i < allowed; i++)
		if (!strcasecmp(ending + 1, formats[i]))
			return formats[i];
	return NULL;
}

FILE *picture_start(void)
{
	FILE *file = tmpfile();

	if (!file)
		cli_error(CLI_FAILED, "cannot make a temporary file: %s", strerror(errno));
	return file;
}

static int draw(FILE *script, const char *const *argv, const char *cure, FILE *picture)
{
	posix_spawn_file_actions_t actions;
	int status, err;
	pid_t pid;

	if (fseek(script, 0, SEEK_SET) || ferror(script))
		return cli_error(CLI_FAILED, "cannot write a temporary file: %s", strerror(errno));
	/* The script is in UTF-8, and gnuplot 6 warns in any other locale. */
	setenv("LC_ALL", "C.UTF-8", 1);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, fileno(script), STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, fileno(picture), STDOUT_FILENO);
	err = posix_spawnp(&pid, argv[0], &actions, NULL, (char *const *)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (err)
		return cli_error(CLI_FAILED, "cannot run %s: %s; %s", argv[0], strerror(err), cure);
	if (waitpid(pid, &status, 0) < 0 || status)
		return cli_error(CLI_FAILED, "%s could not draw the picture", argv[0]);
	return CLI_OK;
}

static int save(FILE *picture, const char *path)
{
	FILE *out = fopen(path, "we");
	char block[BUFSIZ];
	size_t len = 0;

	rewind(picture);
	while (out) {
		len = fread(block, 1, sizeof(block), picture);
		if (!len || !fwrite(block, len, 1, out))
			break;
	}
	if (!out || fclose(out) || len)
		return cli_error(CLI_FAILED, "cannot write %s: %s", path, strerror(errno));
	return CLI_OK;
}

int picture_finish(FILE *script, const char *const *argv, const char *cure, const char *path)
{
	FILE *picture = picture_start();
	int status = picture ? draw(script, argv, cure, picture) : CLI_FAILED;

	if (!status)
		status = save(picture, path);
	if (picture)
		fclose(picture);
	fclose(script);
	return status;
}
