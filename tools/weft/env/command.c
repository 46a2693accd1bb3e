/* `weft env`: the settings, and what becomes of the variables that are set. */
#include <stdio.h>

#include "tools/weft/env/env.h"

static const char help[] =
	"Usage: weft env [--set] [--json | --markdown]\n\n"
	"Lists every setting with its value, as a job would see it: from the environment,\n"
	"NCCL_CONF_FILE or ~/.nccl.conf, and /etc/nccl.conf. Then it says of each NCCL_, RCCL_\n"
	"and WEFT_ variable that is set whether Weft follows it, NCCL does, or neither.\n"
	"Exits 1 if a value is wrong, a name is misspelt, or a file or folder is missing.\n\n"
	"  --set        show only what is set\n"
	"  --json       print JSON\n"
	"  --markdown   print the manual's settings page\n\n"
	"Example: NCCL_SOCKET_IFNAME=eth0 weft env --set\n";

static int report(bool json, bool only_set)
{
	json_object *document = json ? cli_json_document("weft-env", 1) : NULL;
	int wrong;

	if (json) {
		env_list_settings(cli_json_array(document, "settings"), only_set);
	} else if (!only_set) {
		env_list_settings(NULL, false);
		putchar('\n');
	}
	wrong = env_list_variables(json ? cli_json_array(document, "variables") : NULL);
	if (json)
		cli_json_print(document);
	return wrong || cli_file_problems ? CLI_FAILED : CLI_OK;
}

int cli_env(int argc, char **argv)
{
	static const struct option options[] = { { "set", no_argument, NULL, 's' },
						 { "json", no_argument, NULL, 'j' },
						 { "markdown", no_argument, NULL, 'm' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	bool only_set = false;
	int form = 0, option;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		if (option == '?')
			return cli_bad_usage("env", NULL);
		if (option == 's')
			only_set = true;
		else if (form != 'h')
			form = option;
	}
	if (optind < argc)
		return cli_bad_usage("env", argv[optind]);
	if (form == 'h')
		fputs(help, stdout);
	else if (form == 'm')
		env_print_page();
	else
		return report(form == 'j', only_set);
	return CLI_OK;
}
