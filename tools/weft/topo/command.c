/* `weft topo`: the devices of a host, the paths between them, and each GPU's NIC. */
#include <errno.h>
#include <string.h>

#include "tools/weft/cli.h"
#include "tools/weft/plot/picture.h"
#include "tools/weft/topo/view.h"

static const char help[] =
	"Usage: weft topo [FILE] [--json | --xml | --dot | --picture OUT]\n\n"
	"Shows a host's devices as a tree, the class of the path between each two, and the NICs "
	"that\n"
	"each GPU gets in a job on all of them. FILE is a topology in NCCL's or RCCL's XML. "
	"Without\n"
	"it, the host is this one, as a job with these settings and any NCCL_TOPO_FILE would find "
	"it.\n\n"
	"  --json          the same, for programs\n"
	"  --xml           the topology, as NCCL_TOPO_FILE takes it\n"
	"  --dot           a graph in Graphviz's language\n"
	"  --picture OUT   that graph, drawn by Graphviz into a .svg, .png or .pdf file\n\n"
	"Example: weft topo node7.xml --picture node7.svg\n";

struct topo_request {
	const char *file;
	int form; /* its option's letter, or 0 for text */
	const char *picture, *format;
};

static int parse(int argc, char **argv, struct topo_request *request)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, 'j' }, { "xml", no_argument, NULL, 'x' },
		{ "dot", no_argument, NULL, 'd' },  { "picture", required_argument, NULL, 'p' },
		{ "help", no_argument, NULL, 'h' }, { 0 }
	};
	int option;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		if (option == '?')
			return cli_bad_usage("topo", NULL);
		if (request->form && option != 'h')
			return cli_error(CLI_USAGE,
					 "choose one of --json, --xml, --dot and --picture");
		request->form = option;
		if (option == 'h')
			return CLI_OK;
		request->picture = optarg;
		if (option != 'p')
			continue;
		request->format = picture_format(optarg, true);
		if (!request->format)
			return cli_error(CLI_USAGE,
					 "the picture '%s' must end in .svg, .png or .pdf", optarg);
	}
	if (optind < argc)
		request->file = argv[optind++];
	return optind < argc ? cli_bad_usage("topo", argv[optind]) : CLI_OK;
}

static int show(struct weft_topo *topo, const struct topo_request *request, const char *why_no_gpu)
{
	struct topo_view *view = topo_view_create(topo);
	int status = CLI_OK;

	if (!view)
		return cli_error(CLI_FAILED, "%s", strerror(ENOMEM));
	if (request->form == 'j')
		topo_print_json(view);
	else if (request->form == 'd')
		topo_print_dot(view, stdout);
	else if (request->form == 'p')
		status = topo_draw(view, request->format, request->picture);
	else
		topo_print_text(view);
	if (!request->form && !view->gpu_count)
		printf("\nNo GPU: %s\n", why_no_gpu);
	topo_view_free(view);
	return status;
}

static int run(struct weft_topo *topo, const struct topo_request *request)
{
	char why_no_gpu[320];

	if (topo_read_or_detect(topo, request->file, why_no_gpu, sizeof(why_no_gpu)))
		return CLI_FAILED;
	if (request->form != 'x')
		return show(topo, request, why_no_gpu);
	weft_topo_write(topo, stdout);
	return CLI_OK;
}

int cli_topo(int argc, char **argv)
{
	struct topo_request request = { 0 };
	struct weft_topo *topo;
	int status = parse(argc, argv, &request);

	if (status)
		return status;
	if (request.form == 'h') {
		fputs(help, stdout);
		return CLI_OK;
	}
	topo = weft_topo_create();
	status = topo ? run(topo, &request) : cli_error(CLI_FAILED, "%s", strerror(ENOMEM));
	weft_topo_free(topo);
	return status;
}
