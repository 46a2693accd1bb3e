/*
 * A stand-in for a third party's plugin, with a net, a CollNet and a tuner of one ABI version each.
 * Its net is Weft's. Its CollNet is Weft's too, except that it does not support ncclProd and, from
 * version 9 on, asks for flushes, each of which is done at its second test. From version 8 on it
 * has Weft's RMA table, of a version 5 higher, in which a registration waits for all ranks.
 */
#ifndef WEFT_TESTS_LIBRARY_THIRD_PARTY_H
#define WEFT_TESTS_LIBRARY_THIRD_PARTY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* A test steers and observes the plugin through this, which it exports as `third_party`. */
struct third_party {
	/* The tuner gives this answer, in its ABI's numbers. With algorithm -1 it gives none. */
	int algorithm, protocol, channels;
	_Atomic int open_tuners, tuner_queries;
	_Atomic size_t last_query_bytes;

	bool takes_gpu_memory, gpu_is_simulated, cannot_connect;
	_Atomic int collnet_connects, flushes_posted, flushes_done;
	_Atomic size_t reduced_bytes;
	void *_Atomic last_input;

	int rma_ranks; /* of the only group, which are all in this process */
	_Atomic int rma_registrations;
};

#endif
