/* `weft env`: the settings table, with what the environment makes of it. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/text.h"
#include "tools/weft/cli.h"

static const char help[] =
	"Usage: weft env [--json | --markdown]\n\n"
	"Lists every setting with its value, as a job would see it: from the environment,\n"
	"NCCL_CONF_FILE or ~/.nccl.conf, and /etc/nccl.conf. Exits 1 if any is wrong.\n\n"
	"  --json       print JSON\n"
	"  --markdown   print the manual's settings page\n\n"
	"Example: WEFT_TRANSPORTS=tcp weft env\n";

static const char *const origins[] = {
	[WEFT_UNSET] = "default",
	[WEFT_GIVEN] = "set",
	[WEFT_REJECTED] = "rejected",
};

struct setting_row {
	const struct weft_setting *setting;
	enum weft_origin origin;
	char value[WEFT_VALUE_BYTES]; /* the value in force */
	char accepts[320];
};

static void fill_row(struct setting_row *row, const struct weft_setting *setting)
{
	row->setting = setting;
	row->origin = weft_setting_lookup(setting, environ, row->value);
	if (row->origin != WEFT_GIVEN)
		weft_text_copy(row->value, sizeof(row->value), setting->default_value);
	weft_setting_accepts(setting, row->accepts, sizeof(row->accepts));
}

static void print_wrapped(const char *text)
{
	const size_t width = 76;

	while (*text) {
		size_t len = strlen(text);

		if (len > width)
			for (len = width; len > 1 && text[len] != ' ';)
				len--;
		printf("    %.*s\n", (int)len, text);
		text += len;
		if (*text == ' ')
			text++;
	}
}

static void print_text(const struct setting_row *row)
{
	char accepts[sizeof(row->accepts) + 16];

	printf("%s=%s  (%s)\n", row->setting->name, row->value,
	       row->origin == WEFT_REJECTED ? "default; the given value was rejected"
					    : origins[row->origin]);
	print_wrapped(row->setting->help);
	snprintf(accepts, sizeof(accepts), "Takes %s.", row->accepts);
	print_wrapped(accepts);
}

static void add_json(json_object *list, const struct setting_row *row)
{
	json_object *item = cli_json_append(list);

	cli_json_text(item, "name", row->setting->name);
	cli_json_text(item, "value", row->value);
	cli_json_text(item, "origin", origins[row->origin]);
	cli_json_text(item, "default", row->setting->default_value);
	cli_json_text(item, "accepts", row->accepts);
	cli_json_text(item, "help", row->setting->help);
}

static void print_cell(const char *text)
{
	putchar(' ');
	for (; *text; text++)
		printf(strchr("*|[<", *text) ? "\\%c" : "%c", *text);
	fputs(" |", stdout);
}

static void print_page(void)
{
	struct setting_row row;

	puts("# Settings\n\n"
	     "<!-- Generated from base/settings_table.c by `weft env --markdown`. -->\n\n"
	     "No setting is needed for speed. NCCL's own variables keep their meaning, and Weft's\n"
	     "start with `WEFT_`. They come from the environment and from NCCL's files:\n"
	     "`NCCL_CONF_FILE` or `~/.nccl.conf`, then `/etc/nccl.conf`.\n\n"
	     "The files are read once per process. The network's settings are also read once,\n"
	     "when the process first opens the network. The library reads its own settings again\n"
	     "for each new communicator, except that a split or shrunk one keeps those of its\n"
	     "parent. The tuner and CollNet read theirs each time that NCCL initialises them.\n\n"
	     "Case, surrounding spaces or quotes, a carriage return, a byte-order mark and a\n"
	     "trailing ` # comment` make no difference. A bad value draws a warning and gives the\n"
	     "default; so does an unknown `WEFT_` name. `weft env` checks them all.\n\n"
	     "| Name | Default | Takes | Meaning |\n|---|---|---|---|");
	for (const struct weft_setting *setting = weft_settings; setting->name; setting++) {
		fill_row(&row, setting);
		printf("| `%s` |", setting->name);
		print_cell(*setting->default_value ? setting->default_value : "unset");
		print_cell(row.accepts);
		print_cell(setting->help);
		putchar('\n');
	}
}

static int list_settings(bool json)
{
	json_object *document = json ? cli_json_document("weft-env", 1) : NULL;
	json_object *list = json ? cli_json_array(document, "settings") : NULL;
	struct setting_row row;

	for (const struct weft_setting *setting = weft_settings; setting->name; setting++) {
		fill_row(&row, setting);
		if (json)
			add_json(list, &row);
		else
			print_text(&row);
	}
	if (json)
		cli_json_print(document);
	if (weft_config_check(environ, true, cli_warn) || cli_file_problems)
		return CLI_FAILED;
	return CLI_OK;
}

int cli_env(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'j' },
						 { "markdown", no_argument, NULL, 'm' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	int form = 0, option;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		if (option == '?')
			return cli_bad_usage("env", NULL);
		if (form != 'h')
			form = option;
	}
	if (optind < argc)
		return cli_bad_usage("env", argv[optind]);
	if (form == 'h')
		fputs(help, stdout);
	else if (form == 'm')
		print_page();
	else
		return list_settings(form == 'j');
	return CLI_OK;
}
