/* What the files of `weft env` share. */
#ifndef WEFT_TOOLS_ENV_H
#define WEFT_TOOLS_ENV_H

#include <limits.h>

#include "base/conffile.h"
#include "base/settings.h"
#include "tools/weft/cli.h"

#define ENV_NCCL_RELEASE "2.32.7" /* the latest whose names are in names.c */

enum env_kind {
	ENV_WEFT,     /* a setting of Weft's, which NCCL may read too */
	ENV_NCCL,     /* NCCL or RCCL reads it, so it acts under the plugin */
	ENV_REPLACED, /* it is for NCCL's own InfiniBand or socket transport */
	ENV_RETIRED,  /* only older releases of NCCL or RCCL read it */
	ENV_OTHER,    /* it belongs to other software */
	ENV_MISSPELT, /* it is almost certainly a slip for a name that is known */
	ENV_UNKNOWN,  /* it may be a slip, or a name of a later release or of other software */
};

/* Names that are not only Weft's. */
struct env_name_group {
	enum env_kind kind;
	const char *note;         /* a sentence about each of the names, or NULL */
	const char *const *names; /* It ends with NULL. A name that ends in _ is a prefix. */
};

/* names.c. The table ends with a row whose `names` is NULL. */
extern const struct env_name_group env_name_groups[];

/* A variable that is set, and what becomes of it. */
struct env_variable {
	char name[128];
	const char *value;
	const struct weft_conffile_line *line; /* NULL if it is from the environment */
	enum env_kind kind;
	bool weft_under_plugin, nccl_under_plugin, weft_under_library; /* who follows it */
	const char *suggestion;                                        /* a name, or NULL */
	char note[256];                                                /* sentences, or empty */
	char problem[PATH_MAX + 256]; /* why it is wrong, or empty if it is not */
};

/*
 * judge.c: fill in *variable from an entry of the environment, which must outlive it. Returns false
 * if the entry is none of NCCL's, RCCL's or Weft's business.
 */
bool env_judge(const char *entry, struct env_variable *variable);

/* paths.c: if the variable names a file or a folder that cannot be used, describe that problem. */
void env_check_path(const char *name, struct env_variable *variable);

/* sources.c: keep a copy of the line. This is for weft_conffile_load() to call. */
void env_remember_source(const struct weft_conffile_line *line);
/* Returns the line of a configuration file that set the variable, or NULL. */
const struct weft_conffile_line *env_source_of(const char *name);

/* settings.c. If `list` is NULL, text is printed. With only_set, defaults are left out. */
void env_list_settings(json_object *list, bool only_set);
/* Print docs/settings.md. */
void env_print_page(void);

/*
 * variables.c: list the variables that are set, as text if `list` is NULL. Then report those that
 * are wrong or unknown on standard error. Returns how many are wrong.
 */
int env_list_variables(json_object *list);

#endif
