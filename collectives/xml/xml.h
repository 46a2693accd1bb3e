/*
 * A reader over expat for the XML of topologies and schedules. It reports elements and their
 * attributes, and ignores everything else. The caller sets `open` and max_bytes.
 */
#ifndef WEFT_COLLECTIVES_XML_H
#define WEFT_COLLECTIVES_XML_H

#include <limits.h>
#include <stdio.h>

#include "base/util.h"

#define WEFT_XML_DEPTH 32
#define WEFT_XML_VALUE 1024 /* the most bytes in a value, with its terminator */
/* As a default value, this makes a missing attribute a fault. */
#define WEFT_XML_REQUIRED LLONG_MIN

struct weft_xml {
	/*
	 * This is called at the start of each element. Returning false skips the element's
	 * contents.
	 */
	bool (*open)(struct weft_xml *xml);
	size_t max_bytes;

	/* These describe the current element, during open(). */
	const char *tag;
	const char **attributes; /* names and values, ending with NULL */
	int depth;               /* 0 for the root */

	char why[320]; /* the first fault, as "line N: cause"; or empty */
	void *parser;
	int skipping; /* how many open elements are being skipped */
	char value[WEFT_XML_VALUE];
};

/*
 * Returns whether the file was read with no fault. A DOCTYPE is refused, so no entity is ever
 * expanded.
 */
bool weft_xml_read(struct weft_xml *xml, FILE *file);

/*
 * Only open() may call the other functions of this header. They compare tags, attribute names and
 * words without regard to case.
 */

bool weft_xml_is(const struct weft_xml *xml, const char *tag);
int weft_xml_line(const struct weft_xml *xml);
/* Record a fault, unless there is one already, and stop reading. Returns false. */
WEFT_PRINTF(2, 3) bool weft_xml_fail(struct weft_xml *xml, const char *fmt, ...);
/*
 * An attribute's trimmed value, or "" if it is missing. It is valid until the next value is read.
 */
const char *weft_xml_text(struct weft_xml *xml, const char *key);
/* An attribute's number, in decimal or after 0x in hexadecimal. After a fault it returns `min`. */
long long weft_xml_number(struct weft_xml *xml, const char *key, long long default_value,
			  long long min, long long max);
/*
 * The index of an attribute's value in `words`, which ends with NULL. After a fault it returns 0.
 */
int weft_xml_choice(struct weft_xml *xml, const char *key, const char *const *words);

#endif
