/* Who follows a variable, and whether its name is a slip for another. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "tools/weft/env/env.h"

#define PREFIX_LEN strlen("NCCL_")

static bool is_prefix(const char *name)
{
	return name[strlen(name) - 1] == '_';
}

/* Find the group that has the name itself or, with by_prefix, the start of it. */
static const struct env_name_group *find_group(const char *name, bool by_prefix)
{
	for (const struct env_name_group *group = env_name_groups; group->names; group++)
		for (const char *const *known = group->names; *known; known++)
			if (by_prefix ? is_prefix(*known) && !strncmp(name, *known, strlen(*known))
				      : !strcmp(name, *known))
				return group;
	return NULL;
}

static const struct weft_setting *find_setting(const char *name)
{
	for (const struct weft_setting *setting = weft_settings; setting->name; setting++)
		if (!strcmp(name, setting->name))
			return setting;
	return NULL;
}

struct nearest_name {
	const char *name;
	size_t distance;
};

/* Another prefix counts as two slips, so that RCCL_IB_HCA leads to NCCL_IB_HCA. */
static void consider(struct nearest_name *nearest, const char *name, const char *known)
{
	size_t distance = weft_name_distance(name + PREFIX_LEN, known + PREFIX_LEN);

	if (strncmp(name, known, PREFIX_LEN) != 0)
		distance += 2;
	if (distance < nearest->distance)
		*nearest = (struct nearest_name){ known, distance };
}

/* A short name must be nearer than a long one. Retired names are not suggested. */
static struct nearest_name find_nearest(const char *name)
{
	size_t limit = WEFT_MIN(strlen(name + PREFIX_LEN) / 3 + 1, WEFT_NEAR_NAME);
	struct nearest_name nearest = { NULL, limit + 1 };

	for (const struct weft_setting *setting = weft_settings; setting->name; setting++)
		consider(&nearest, name, setting->name);
	for (const struct env_name_group *group = env_name_groups; group->names; group++)
		for (const char *const *known = group->names; *known; known++)
			if (group->kind != ENV_RETIRED && !is_prefix(*known))
				consider(&nearest, name, *known);
	return nearest;
}

static void take_group(struct env_variable *variable, const struct env_name_group *group)
{
	variable->kind = group->kind;
	variable->nccl_under_plugin = group->kind == ENV_NCCL;
	if (group->note)
		weft_text_copy(variable->note, sizeof(variable->note), group->note);
}

/*
 * Later releases of NCCL add names, and those are often two slips from an old one, as GIN_ENABLE is
 * from WIN_ENABLE. So only a name that is one slip away is called wrong.
 */
static void judge_unlisted(struct env_variable *variable, const char *name)
{
	const struct env_name_group *group = find_group(name, true);
	struct nearest_name nearest = find_nearest(name);

	if (nearest.distance > 1 && group) {
		take_group(variable, group);
		return;
	}
	variable->suggestion = nearest.name;
	if (nearest.distance <= 1 || !strncmp(name, "WEFT_", PREFIX_LEN)) {
		variable->kind = ENV_MISSPELT;
		snprintf(variable->note, sizeof(variable->note), "Nothing reads this name.");
	} else {
		variable->kind = ENV_UNKNOWN;
		snprintf(variable->note, sizeof(variable->note),
			 "No release of NCCL up to " ENV_NCCL_RELEASE
			 " reads it, nor one of RCCL that Weft knows.");
	}
	if (nearest.name)
		weft_text_append(variable->note, sizeof(variable->note), " Did you mean %s?",
				 nearest.name);
	if (variable->kind == ENV_MISSPELT)
		snprintf(variable->problem, sizeof(variable->problem), "%s has no effect. %s",
			 variable->name, variable->note);
}

static void judge_setting(struct env_variable *variable, const struct weft_setting *setting,
			  const char *entry)
{
	char value[WEFT_VALUE_BYTES];
	enum weft_origin origin =
		weft_setting_lookup(setting, (char *[]){ (char *)entry, NULL }, value);

	variable->kind = ENV_WEFT;
	variable->note[0] = '\0';
	variable->weft_under_plugin = origin == WEFT_GIVEN && !setting->library_only;
	variable->weft_under_library = origin == WEFT_GIVEN && !setting->plugin_only;
	if (origin == WEFT_UNSET)
		snprintf(variable->note, sizeof(variable->note), "Weft takes it as unset.");
	if (origin == WEFT_REJECTED) {
		snprintf(variable->note, sizeof(variable->note), "Weft rejects the value.");
		weft_setting_describe_rejected(setting, value, variable->problem,
					       sizeof(variable->problem));
	}
}

static void start_sentence(struct env_variable *variable)
{
	if (*variable->note)
		weft_text_append(variable->note, sizeof(variable->note), " ");
}

/* This is only a note, since NCCL reads a number rightly whatever follows it. */
static void note_untidy_value(struct env_variable *variable)
{
	char trimmed[WEFT_VALUE_BYTES], cleaned[WEFT_VALUE_BYTES];

	weft_text_copy(trimmed, sizeof(trimmed), variable->value);
	weft_text_copy(cleaned, sizeof(cleaned), variable->value);
	if (!strcmp(weft_text_trim(trimmed), weft_text_clean(cleaned)))
		return;
	start_sentence(variable);
	weft_text_append(variable->note, sizeof(variable->note),
			 "NCCL takes quotes and comments as part of the value.");
}

/* Weft forgives a name's case, spaces and `export`. NCCL forgives nothing. */
static void judge_untidy(struct env_variable *variable, const char *name)
{
	const struct weft_conffile_line *line = variable->line;

	if (!variable->nccl_under_plugin)
		return;
	variable->nccl_under_plugin = false;
	start_sentence(variable);
	weft_text_append(variable->note, sizeof(variable->note), "NCCL reads only %s %s%s.",
			 line ? "a line that starts exactly with" : "the exact name", name,
			 line ? "=" : "");
	if (variable->kind == ENV_WEFT)
		return;
	variable->kind = ENV_MISSPELT;
	variable->suggestion = find_nearest(name).name;
	snprintf(variable->problem, sizeof(variable->problem), "%s has no effect. %s",
		 variable->name, variable->note);
}

static bool has_our_prefix(const char *name)
{
	return !strncmp(name, "NCCL_", PREFIX_LEN) || !strncmp(name, "RCCL_", PREFIX_LEN) ||
	       !strncmp(name, "WEFT_", PREFIX_LEN);
}

bool env_judge(const char *entry, struct env_variable *variable)
{
	size_t len = strcspn(entry, "=");
	const struct env_name_group *group;
	const struct weft_setting *setting;
	char name[WEFT_VARIABLE_BYTES];

	*variable = (struct env_variable){ .value = weft_setting_split(entry, name) };
	weft_text_copy(variable->name, WEFT_MIN(len + 1, sizeof(variable->name)), entry);
	for (char *c = name; *c; c++)
		*c = (char)toupper((unsigned char)*c);
	setting = find_setting(name);
	if (!setting && !has_our_prefix(name))
		return false;
	variable->line = env_source_of(variable->name);
	group = find_group(name, false);
	if (group)
		take_group(variable, group);
	if (setting)
		judge_setting(variable, setting, entry);
	if (!setting && !group)
		judge_unlisted(variable, name);
	if (variable->line ? !variable->line->is_exact : strcmp(name, variable->name) != 0)
		judge_untidy(variable, name);
	if (variable->nccl_under_plugin)
		note_untidy_value(variable);
	/* It is no setting, since it says where the settings are. */
	if (!strcmp(variable->name, "NCCL_CONF_FILE") && variable->kind == ENV_NCCL) {
		variable->kind = ENV_WEFT;
		variable->weft_under_library = true;
	}
	if (!*variable->problem)
		env_check_path(name, variable);
	return true;
}
