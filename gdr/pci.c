/* The distance between two devices on the PCI tree, judged by their paths in sysfs. */
#include <string.h>

#include "base/path_type.h"
#include "gdr/gdr.h"

int weft_pci_common_depth(const char *a, const char *b)
{
	int shared = 0;

	for (; a && b && *a && *a == *b; a++, b++)
		if (*a == '/')
			shared++;
	return shared;
}

/* The paths go on from /devices/ with a host bridge, a root port, and any switches' ports. */
int weft_pci_distance(const char *a, const char *b)
{
	const char *tail_a = a ? strstr(a, "/devices/pci") : NULL;
	const char *tail_b = b ? strstr(b, "/devices/pci") : NULL;
	int shared = weft_pci_common_depth(tail_a, tail_b) - 2;

	if (shared >= 2 || (tail_a && tail_b && !strcmp(tail_a, tail_b)))
		return WEFT_PATH_PXB;
	return shared == 1 ? WEFT_PATH_PHB : WEFT_PATH_SYS;
}
