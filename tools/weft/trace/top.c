/* `weft top`: the terminal, and the time between frames. */
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "tools/weft/trace/source.h"

#define FIRST_MS 200

static const char help[] =
	"Usage: weft top [OPTIONS]\n\n"
	"Shows the connections on this host or in a fleet, under NCCL or the library:\n"
	"first those in trouble, and then the busiest. `l` shows and hides their lanes, and `q` "
	"ends it.\n\n"
	"  -l, --lanes          start with the lanes shown\n"
	"  -d, --delay SECONDS  between frames (default: 1)\n"
	"  -n, --frames N       end after so many (default: 1, unless on a "
	"terminal)\n" TRACE_SOURCE_HELP "\nExample: weft top --hosts node1,node2 --lanes\n";

struct viewer {
	struct trace_source source;
	size_t seconds, frames; /* 0 frames for no end */
	bool lanes, on_terminal, has_keys;
};

static volatile sig_atomic_t ended;

static void on_signal(int number)
{
	if (number != SIGWINCH)
		ended = 1;
}

static void await_key(struct viewer *viewer, int ms)
{
	struct pollfd keys = { viewer->has_keys ? STDIN_FILENO : -1, POLLIN, 0 };
	char key = 'q';

	if (poll(&keys, 1, ms) <= 0)
		return;
	if (read(STDIN_FILENO, &key, 1) <= 0 || key == 'q')
		ended = 1;
	if (key == 'l')
		viewer->lanes = !viewer->lanes;
}

static void draw(const struct viewer *viewer, const struct traces *traces,
		 const struct traces *earlier)
{
	struct winsize size = { 0 };

	if (viewer->on_terminal) {
		ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
		fputs("\033[H\033[J", stdout);
	}
	trace_print_table(traces, earlier, viewer->lanes,
			  size.ws_row ? size.ws_row - 1u : SIZE_MAX);
	fflush(stdout);
}

static int run(struct viewer *viewer)
{
	struct traces earlier, traces;
	int status = trace_source_read(&viewer->source, &earlier);

	for (size_t frame = 0; !status && (!viewer->frames || frame < viewer->frames); frame++) {
		await_key(viewer, frame ? (int)viewer->seconds * 1000 : FIRST_MS);
		if (ended || ferror(stdout))
			break;
		status = trace_source_read(&viewer->source, &traces);
		if (!status && !trace_source_only_sends(&viewer->source))
			draw(viewer, &traces, &earlier);
		traces_free(&earlier);
		earlier = traces;
	}
	traces_free(&earlier);
	return status;
}

/*
 * The terminal is set to cut long lines, and the last frame stays on it. Ctrl-Z is disabled,
 * because it would leave the terminal in that mode.
 */
static int run_on_terminal(struct viewer *viewer)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH };
	struct termios before, keys;
	int status;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(signals); i++)
		sigaction(signals[i], &(struct sigaction){ .sa_handler = on_signal }, NULL);
	viewer->has_keys = !tcgetattr(STDIN_FILENO, &before);
	if (viewer->has_keys) {
		keys = before;
		keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
		keys.c_cc[VSUSP] = _POSIX_VDISABLE;
		tcsetattr(STDIN_FILENO, TCSANOW, &keys);
	}
	fputs("\033[?7l", stdout);
	status = run(viewer);
	fputs("\033[?7h", stdout);
	if (viewer->has_keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &before);
	return status;
}

int cli_top(int argc, char **argv)
{
	static const struct option known[] = {
		{ "lanes", 0, NULL, 'l' }, { "delay", 1, NULL, 'd' }, { "frames", 1, NULL, 'n' },
		{ "help", 0, NULL, 'h' },  TRACE_SOURCE_OPTIONS,      { 0 }
	};
	struct viewer viewer = { .seconds = 1 };
	int letter, status = CLI_OK;

	while (!status && (letter = getopt_long(argc, argv, "ld:n:h", known, NULL)) >= 0) {
		if (letter == '?')
			return cli_bad_usage("top", NULL);
		if (letter == 'h')
			return fputs(help, stdout) < 0 ? CLI_FAILED : CLI_OK;
		if (letter == 'l')
			viewer.lanes = true;
		else if (letter == 'd' || letter == 'n')
			status = cli_number(optarg, 1, 86400,
					    letter == 'd' ? &viewer.seconds : &viewer.frames);
		else
			status = trace_source_take_option(&viewer.source, letter, optarg);
	}
	if (!status)
		status = trace_source_check(&viewer.source);
	if (status)
		return status;
	if (optind < argc)
		return cli_bad_usage("top", argv[optind]);
	/* All ranks must take the same number of readings, and a launcher may give any a terminal.
	 */
	viewer.on_terminal = !viewer.source.gathers && isatty(STDOUT_FILENO);
	if (!viewer.frames && !viewer.on_terminal)
		viewer.frames = 1;
	return viewer.on_terminal ? run_on_terminal(&viewer) : run(&viewer);
}
