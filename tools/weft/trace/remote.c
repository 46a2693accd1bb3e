/* Reading many hosts through a command of the user's, such as ssh. No shell ever sees a name. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wordexp.h>

#include "base/clock.h"
#include "base/text.h"
#include "tools/weft/trace/source.h"

#define DEFAULT_COMMAND "ssh -o BatchMode=yes {}"
#define SEPARATORS ", \t\r\n"
#define AT_ONCE 64
#define MAX_WORDS 64
#define POLL_MS 5
/* wordexp() refuses braces, so this byte stands for them. */
#define HOST_MARK '\1'

/* A command's output goes to files in memory, so that it never blocks, and no pipe outlives it. */
struct remote_call {
	const char *host; /* NULL while the entry is free */
	pid_t pid;
	int out, err;
	uint64_t deadline;
};

struct fleet {
	const struct trace_source *source;
	struct traces *traces;
	wordexp_t command;
	struct remote_call calls[AT_ONCE];
};

static bool split_command(const char *text, wordexp_t *words)
{
	char *marked = malloc(strlen(text) + 3), *at = marked;
	int err;

	if (!marked)
		return false;
	for (const char *from = text; *from; from++) {
		bool is_host = !strncmp(from, "{}", 2);

		*at++ = (char)(is_host ? HOST_MARK : *from);
		from += is_host;
	}
	memcpy(at, strstr(text, "{}") ? "\0\0" : (char[]){ ' ', HOST_MARK, '\0' }, 3);
	err = wordexp(marked, words, WRDE_NOCMD);
	free(marked);
	if (!err && words->we_wordc <= MAX_WORDS && words->we_wordc > 1 &&
	    !strchr(*words->we_wordv, HOST_MARK))
		return true;
	if (!err)
		wordfree(words);
	return false;
}

/* Returns a copy of the word with the host in place of its first mark, or NULL. */
static char *with_host(const char *word, const char *host)
{
	const char *mark = strchr(word, HOST_MARK);
	char *filled;

	if (!mark)
		return strdup(word);
	return asprintf(&filled, "%.*s%s%s", (int)(mark - word), word, host, mark + 1) < 0 ? NULL
											   : filled;
}

/* Returns 0 or a positive errno. */
static int spawn(const struct fleet *fleet, struct remote_call *call)
{
	const char *program = fleet->source->program;
	size_t count = fleet->command.we_wordc;
	char *words[MAX_WORDS], *argv[MAX_WORDS + 4] = { 0 };
	posix_spawn_file_actions_t actions;
	int err = 0;

	for (size_t i = 0; i < count; i++) {
		argv[i] = words[i] = with_host(fleet->command.we_wordv[i], call->host);
		err = argv[i] ? err : ENOMEM;
	}
	argv[count] = (char *)(program ? program : "weft");
	argv[count + 1] = "why";
	argv[count + 2] = "--export";
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, call->out, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, call->err, STDERR_FILENO);
	if (!err)
		err = posix_spawnp(&call->pid, *argv, &actions, NULL, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	for (size_t i = 0; i < count; i++)
		free(words[i]);
	return err;
}

static void release(struct remote_call *call)
{
	close(call->out);
	close(call->err);
	call->host = NULL;
}

static int start_call(const struct fleet *fleet, struct remote_call *call, const char *host)
{
	int err;

	*call = (struct remote_call){ host, .out = memfd_create("out", MFD_CLOEXEC),
				      .err = memfd_create("err", MFD_CLOEXEC),
				      .deadline =
					      weft_now() + fleet->source->wait_seconds * WEFT_SEC };
	err = call->out < 0 || call->err < 0 ? errno : spawn(fleet, call);
	if (!err)
		return CLI_OK;
	release(call);
	return cli_error(CLI_FAILED, "cannot run %s: %s; name another command with --via",
			 *fleet->command.we_wordv, strerror(err));
}

static const char *read_output(struct traces *traces, int fd)
{
	size_t len = (size_t)lseek(fd, 0, SEEK_END);
	void *data = len ? mmap(NULL, len, PROT_READ, MAP_PRIVATE, fd, 0) : "";
	const char *why;

	if (data == MAP_FAILED)
		return strerror(errno);
	why = trace_stream_read(traces, data, len);
	if (len)
		munmap(data, len);
	return why;
}

/* What a command that has failed printed last is its reason. */
static struct trace_text last_words(int fd, int ended)
{
	struct trace_text words = { "" };
	char tail[sizeof(words.text)] = "", *line;
	off_t from = lseek(fd, 0, SEEK_END) - (off_t)sizeof(tail) + 1;

	if (pread(fd, tail, sizeof(tail) - 1, WEFT_MAX(from, 0)) < 0)
		*tail = '\0';
	line = weft_text_trim(tail);
	if (strrchr(line, '\n'))
		line = strrchr(line, '\n') + 1;
	weft_text_printable(words.text, sizeof(words.text), line);
	if (!*line)
		snprintf(words.text, sizeof(words.text), "the command has ended with status %d",
			 WIFEXITED(ended) ? WEXITSTATUS(ended) : 128 + WTERMSIG(ended));
	return words;
}

static void finish_if_done(struct fleet *fleet, struct remote_call *call)
{
	int ended = 0;

	if (waitpid(call->pid, &ended, WNOHANG)) {
		const char *why = read_output(fleet->traces, call->out);

		if (why)
			traces_add_host(fleet->traces, call->host,
					ended ? last_words(call->err, ended).text : why);
	} else if (weft_now() >= call->deadline) {
		kill(call->pid, SIGKILL);
		waitpid(call->pid, NULL, 0);
		traces_add_host(fleet->traces, call->host, "it has not answered in time (--wait)");
	} else {
		return;
	}
	release(call);
}

static int call_hosts(struct fleet *fleet, char *list)
{
	char *rest, *host = strtok_r(list, SEPARATORS, &rest);
	int status = CLI_OK;

	for (bool busy = true; busy; poll(NULL, 0, POLL_MS)) {
		busy = false;
		for (struct remote_call *call = fleet->calls; call < fleet->calls + AT_ONCE;
		     call++) {
			if (call->host)
				finish_if_done(fleet, call);
			if (!call->host && host && !status) {
				status = start_call(fleet, call, host);
				host = strtok_r(NULL, SEPARATORS, &rest);
			}
			busy |= call->host != NULL;
		}
	}
	return status;
}

static int check_hosts(const char *list)
{
	const char *host = list + strspn(list, SEPARATORS);

	if (!*host)
		return cli_error(CLI_USAGE, "--hosts names no host");
	if (strchr(list, '['))
		return cli_error(CLI_USAGE, "--hosts takes no ranges. Expand them first, as in "
					    "--hosts \"$(scontrol show hostnames LIST)\"");
	for (; *host; host += strcspn(host, SEPARATORS), host += strspn(host, SEPARATORS))
		if (*host == '-')
			return cli_error(CLI_USAGE,
					 "'%.*s' is no host, and would be taken for an option",
					 (int)strcspn(host, SEPARATORS), host);
	return CLI_OK;
}

int trace_read_hosts(const struct trace_source *source, struct traces *traces)
{
	struct fleet fleet = { source, traces, .calls = { { 0 } } };
	char *copy = strdup(source->hosts), *list;
	int status;

	if (!copy)
		return cli_error(CLI_FAILED, "%s", strerror(ENOMEM));
	list = weft_text_trim(copy);
	status = check_hosts(list);
	if (!status && split_command(source->via ? source->via : DEFAULT_COMMAND, &fleet.command)) {
		status = call_hosts(&fleet, list);
		wordfree(&fleet.command);
	} else if (!status) {
		status = cli_error(CLI_USAGE,
				   "--via needs a command and up to %d arguments, such as 'kubectl "
				   "exec {} --'. "
				   "No shell runs it, so it can have no |, ; or $(...)",
				   MAX_WORDS - 1);
	}
	free(copy);
	return status;
}
