/* Writing a topology as XML. */
#include <argz.h>
#include <string.h>

#include "collectives/topo/node.h"

static void write_start_tag(const struct weft_node *node, int depth, FILE *file)
{
	fprintf(file, "%*s<%s", 2 * depth, "", weft_tag_names[node->tag]);
	if (!node->parent && !*weft_node_text(node, "version"))
		fputs(" version=\"1\"", file);
	for (const char *entry = NULL; (entry = argz_next(node->attributes, node->bytes, entry));) {
		int key_len = (int)strcspn(entry, "=");

		fprintf(file, " %.*s=\"", key_len, entry);
		for (const char *c = entry + key_len + 1; *c; c++) {
			if (strchr("&<>\"\t\n\r", *c))
				fprintf(file, "&#%d;", *c);
			else
				fputc(*c, file);
		}
		fputc('"', file);
	}
	fputs(node->child ? ">\n" : "/>\n", file);
}

void weft_topo_write(const struct weft_topo *topo, FILE *file)
{
	int depth = 0;

	for (const struct weft_node *node = &topo->root; node; node = weft_node_next(node)) {
		write_start_tag(node, depth, file);
		if (node->child) {
			depth++;
			continue;
		}
		/* Close each element whose last descendant this node is. */
		for (const struct weft_node *last = node; !last->next && last->parent;
		     last = last->parent) {
			depth--;
			fprintf(file, "%*s</%s>\n", 2 * depth, "",
				weft_tag_names[last->parent->tag]);
		}
	}
}
