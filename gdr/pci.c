/* The distance between two devices on the PCI tree, judged by their paths in sysfs. */
#include "gdr/gdr.h"

int weft_pci_common_depth(const char *a, const char *b)
{
	int shared = 0;

	for (; a && b && *a && *a == *b; a++, b++)
		if (*a == '/')
			shared++;
	return shared;
}
