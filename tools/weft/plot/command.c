/* `weft plot`: its options, and the choice between curves and a heat map. */
#include <string.h>

#include "tools/weft/plot/picture.h"
#include "tools/weft/plot/plot.h"

static const char help[] =
	"Usage: weft plot FILE... -o PICTURE [OPTIONS]\n\n"
	"Draws what `weft perf`, `weft bench` and `weft tune` printed with --json, as curves: up "
	"to 8\n"
	"files together. One file from `weft perf --matrix` becomes a heat map. It needs "
	"gnuplot.\n\n"
	"  -o, --output PICTURE  a .svg or .png file\n"
	"      --title TEXT      above the picture\n"
	"      --label TEXT      the next file's name in the legend; once for each\n\n"
	"Example: weft plot old.json new.json --label before --label after -o change.png\n";

struct plot_request {
	struct results_file runs[PLOT_MAX_RUNS];
	int count, labels;
	const char *output, *title;
	bool svg, help;
};

static int parse_option(int letter, const char *value, struct plot_request *request)
{
	switch (letter) {
	case 'o':
		request->output = value;
		break;
	case 't':
		request->title = value;
		break;
	case 'l':
		if (request->labels < PLOT_MAX_RUNS)
			request->runs[request->labels].label = value;
		request->labels++;
		break;
	case 'h':
		request->help = true;
		break;
	default:
		return cli_bad_usage("plot", NULL);
	}
	return CLI_OK;
}

/*
 * A run with no label takes its file's name, or its whole path if another file has that name too.
 */
static void name_runs(char *const *paths, struct plot_request *request)
{
	for (int i = 0; i < request->count; i++) {
		struct results_file *run = &request->runs[i];
		int same_name = 0;

		for (int j = 0; j < request->count; j++)
			if (!strcmp(basename(paths[i]), basename(paths[j])))
				same_name++;
		run->path = paths[i];
		if (!run->label)
			run->label = same_name > 1 ? paths[i] : basename(paths[i]);
	}
}

static int parse(int argc, char **argv, struct plot_request *request)
{
	static const struct option known[] = {
		{ "output", 1, NULL, 'o' },
		{ "title", 1, NULL, 't' },
		{ "label", 1, NULL, 'l' },
		{ "help", 0, NULL, 'h' },
		{ 0 },
	};
	const char *format;
	int letter, status = CLI_OK, files;

	while (!status && (letter = getopt_long(argc, argv, "o:h", known, NULL)) >= 0)
		status = parse_option(letter, optarg, request);
	if (status || request->help)
		return status;
	files = argc - optind;
	if (files < 1 || files > PLOT_MAX_RUNS)
		return cli_error(CLI_USAGE, "name 1 to %d files of results; see `weft plot --help`",
				 PLOT_MAX_RUNS);
	if (request->labels > files)
		return cli_error(CLI_USAGE, "there are more labels than files");
	format = request->output ? picture_format(request->output, false) : NULL;
	if (!format)
		return cli_error(CLI_USAGE,
				 "name the picture with -o; it must end in .svg or .png");
	request->svg = !strcmp(format, "svg");
	request->count = files;
	name_runs(argv + optind, request);
	return CLI_OK;
}

static int draw(struct plot_request *request)
{
	const char *argv[] = { "gnuplot", "--default-settings", NULL };
	struct plot_script script = { .svg = request->svg, .title = request->title };
	struct results_file *runs = request->runs;
	int status;

	for (int i = 0; i < request->count; i++) {
		if (results_read(&runs[i]))
			return CLI_FAILED;
		if (runs[i].kind == RESULTS_MATRIX && request->count > 1)
			return cli_error(CLI_USAGE,
					 "%s is a matrix, which needs a picture of its own",
					 runs[i].path);
	}
	script.out = picture_start();
	if (!script.out)
		return CLI_FAILED;
	if (runs->kind == RESULTS_MATRIX)
		status = plot_heat(&script, runs);
	else
		status = plot_curves(&script, runs, request->count);
	if (status) {
		fclose(script.out);
		return CLI_FAILED;
	}
	fputs("unset multiplot\n", script.out);
	return picture_finish(script.out, argv, "install gnuplot (on Debian, gnuplot-nox)",
			      request->output);
}

int cli_plot(int argc, char **argv)
{
	struct plot_request request = { 0 };
	int status = parse(argc, argv, &request);

	if (!status && request.help)
		fputs(help, stdout);
	else if (!status)
		status = draw(&request);
	for (int i = 0; i < request.count; i++)
		json_object_put(request.runs[i].document);
	return status;
}
