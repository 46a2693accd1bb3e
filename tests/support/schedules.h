/* MSCCL files for tests, in Microsoft's dialect. */
#ifndef WEFT_TESTS_SCHEDULES_H
#define WEFT_TESTS_SCHEDULES_H

#include <stdio.h>

#include "base/text.h"

#define STEP                                                                                       \
	"<step type='%s' srcbuf='%s' srcoff='%d' dstbuf='%s' dstoff='%d' cnt='%d' depid='%d' "     \
	"deps='0' hasdep='1'/>\n"

/*
 * An out-of-place reduce-scatter in which each rank's share has `parts` chunks. A rank has one
 * thread block for each other rank, which sends that rank's share and only then receives into
 * scratch. A last thread block adds up the scratch buffers.
 */
static inline const char *scatter_schedule(int ranks, int parts)
{
	static char text[65536];

	snprintf(text, sizeof(text),
		 "<algo name='pairs' coll='reduce_scatter' ngpus='%d' nchannels='1' "
		 "nchunksperloop='%d' inplace='0'>\n",
		 ranks, ranks * parts);
	for (int rank = 0; rank < ranks; rank++) {
		weft_text_append(text, sizeof(text), "<gpu id='%d' s_chunks='%d'>\n", rank,
				 (ranks - 1) * parts);
		for (int i = 0; i < ranks - 1; i++) {
			int to = (rank + 1 + i) % ranks;

			weft_text_append(text, sizeof(text),
					 "<tb id='%d' send='%d' recv='%d' chan='0'>\n" STEP STEP
					 "</tb>\n",
					 i, to, to, "s", "i", to * parts, "s", 0, parts, -1, "r",
					 "i", 0, "s", i * parts, parts, -1);
		}
		weft_text_append(text, sizeof(text),
				 "<tb id='%d' send='-1' recv='-1' chan='0'>\n" STEP, ranks - 1,
				 "cpy", "i", rank * parts, "o", 0, parts, -1);
		for (int i = 0; i < ranks - 1; i++)
			weft_text_append(text, sizeof(text),
					 "<step type='nop' depid='%d' deps='1'/>\n" STEP, i, "re",
					 "s", i * parts, "o", 0, parts, i);
		weft_text_append(text, sizeof(text), "</tb></gpu>\n");
	}
	weft_text_append(text, sizeof(text), "</algo>\n");
	return text;
}

#endif
