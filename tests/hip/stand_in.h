/* A stand-in for HIP's runtime, with two visible GPUs that one xGMI link joins. */
#ifndef WEFT_TESTS_HIP_STAND_IN_H
#define WEFT_TESTS_HIP_STAND_IN_H

#define FIRST_BUS "0000:05:00.0"
#define SECOND_BUS "0000:26:00.0"
#define STAND_IN_UNITS 304

/* Each stand-in exports one of these, named stand_in. */
struct stand_in {
	int visible; /* a test may lower this to hide the second GPU */
	/* What the module has done: */
	int binaries, kernels, external_records, external_waits;
	unsigned register_flags;
	size_t cached_bytes, uncached_bytes;
};

#endif
