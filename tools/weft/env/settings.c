/* The settings table, with what the environment makes of it. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/env/env.h"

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

void env_print_page(void)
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
	     "default; so does an unknown `WEFT_` name. [`weft env`](tools.md#weft-env) checks "
	     "them\n"
	     "all, and says what becomes of NCCL's other variables.\n\n"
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

void env_list_settings(json_object *list, bool only_set)
{
	struct setting_row row;

	for (const struct weft_setting *setting = weft_settings; setting->name; setting++) {
		fill_row(&row, setting);
		if (only_set && row.origin == WEFT_UNSET)
			continue;
		if (list)
			add_json(list, &row);
		else
			print_text(&row);
	}
}
