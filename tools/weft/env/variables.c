/* The list of the variables that are set, with who follows each. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/env/env.h"

#define COLUMNS "%-12s%-9s"

static const char *const kinds[] = {
	[ENV_WEFT] = "weft",       [ENV_NCCL] = "nccl",   [ENV_REPLACED] = "replaced",
	[ENV_RETIRED] = "retired", [ENV_OTHER] = "other", [ENV_MISSPELT] = "misspelt",
	[ENV_UNKNOWN] = "unknown",
};

static const char *plugin_column(const struct env_variable *variable)
{
	if (variable->weft_under_plugin)
		return variable->nccl_under_plugin ? "Weft, NCCL" : "Weft";
	return variable->nccl_under_plugin ? "NCCL" : "-";
}

static void print_text(const struct env_variable *variable)
{
	char line[WEFT_VALUE_BYTES + PATH_MAX], shown[sizeof(line)];

	snprintf(line, sizeof(line), "%s=%.*s", variable->name, WEFT_VALUE_BYTES, variable->value);
	if (variable->line)
		weft_text_append(line, sizeof(line), "  (%s, line %d)", variable->line->path,
				 variable->line->number);
	printf(COLUMNS "%s\n", plugin_column(variable), variable->weft_under_library ? "Weft" : "-",
	       weft_text_printable(shown, sizeof(shown), line));
	if (*variable->note)
		printf(COLUMNS "  %s\n", "", "", variable->note);
}

static void add_json(json_object *list, const struct env_variable *variable)
{
	json_object *item = cli_json_append(list), *plugin, *library;

	cli_json_text(item, "name", variable->name);
	cli_json_text(item, "value", variable->value);
	cli_json_text(item, "file", variable->line ? variable->line->path : NULL);
	if (variable->line)
		cli_json_int(item, "line", variable->line->number);
	else
		cli_json_text(item, "line", NULL);
	cli_json_text(item, "kind", kinds[variable->kind]);
	plugin = cli_json_array(item, "under_plugin");
	library = cli_json_array(item, "under_library");
	if (variable->weft_under_plugin)
		cli_json_text(plugin, NULL, "weft");
	if (variable->nccl_under_plugin)
		cli_json_text(plugin, NULL, "nccl");
	if (variable->weft_under_library)
		cli_json_text(library, NULL, "weft");
	cli_json_text(item, "suggestion", variable->suggestion);
	cli_json_text(item, "note", *variable->note ? variable->note : NULL);
	cli_json_text(item, "problem", *variable->problem ? variable->problem : NULL);
}

static void warn_of(const struct env_variable *variable)
{
	char line[sizeof(variable->problem) + PATH_MAX] = "", shown[sizeof(line)];

	if (variable->line)
		snprintf(line, sizeof(line), "%s, line %d: ", variable->line->path,
			 variable->line->number);
	if (*variable->problem)
		weft_text_append(line, sizeof(line), "%s", variable->problem);
	else
		weft_text_append(line, sizeof(line), "warning: %s is unknown. %s", variable->name,
				 variable->note);
	cli_warn(weft_text_printable(shown, sizeof(shown), line));
}

/* By name alone, so that NCCL_DEBUG comes before NCCL_DEBUG_FILE. */
static int compare_entries(const void *left, const void *right)
{
	const char *a = *(char *const *)left, *b = *(char *const *)right;
	size_t a_len = strcspn(a, "="), b_len = strcspn(b, "=");
	int order = strncmp(a, b, WEFT_MIN(a_len, b_len));

	return order ? order : (a_len > b_len) - (a_len < b_len);
}

/* Returns a copy of environ in which the names are in order, or NULL. The caller frees it. */
static char **sorted_environment(void)
{
	size_t count = 0;
	char **entries;

	while (environ[count])
		count++;
	entries = (char **)calloc(count + 1, sizeof(*entries));
	if (!entries)
		return NULL;
	memcpy((void *)entries, (void *)environ, count * sizeof(*entries));
	qsort((void *)entries, count, sizeof(*entries), compare_entries);
	return entries;
}

int env_list_variables(json_object *list)
{
	char **sorted = sorted_environment(), **entries = sorted ? sorted : environ;
	struct env_variable variable;
	int listed = 0, wrong = 0;

	for (char **entry = entries; *entry; entry++) {
		if (!env_judge(*entry, &variable))
			continue;
		if (!list && !listed)
			printf("Set here, and who follows each under the plugin and under the "
			       "library:\n" COLUMNS "VARIABLE\n",
			       "PLUGIN", "LIBRARY");
		listed++;
		if (list)
			add_json(list, &variable);
		else
			print_text(&variable);
	}
	if (!list && !listed)
		puts("Set here: no NCCL_, RCCL_ or WEFT_ variable.");
	for (char **entry = entries; *entry; entry++) {
		if (!env_judge(*entry, &variable))
			continue;
		if (*variable.problem)
			wrong++;
		if (*variable.problem || variable.kind == ENV_UNKNOWN)
			warn_of(&variable);
	}
	free((void *)sorted);
	return wrong;
}
