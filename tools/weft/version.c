/* `weft --version`. Only this file sees the commit, so a new commit recompiles nothing else. */
#include <stdio.h>
#include <string.h>

#include "net/net.h"
#include "tools/weft/cli.h"

const char cli_version[] = WEFT_VERSION;

void cli_print_version(void)
{
	const char *commit = strstr(cli_version, ".g");

	printf("weft " WEFT_RELEASE "\n"
	       "build:  %s\n"
	       "commit: %s\n"
	       "wire:   %d\n"
	       "parts:  " WEFT_PARTS "\n",
	       cli_version, commit ? commit + 2 : "unknown", WEFT_WIRE_VERSION);
}
