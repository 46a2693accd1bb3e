/* Access to NCCL's built-in transports, without a GPU. */
#ifndef WEFT_TESTS_NCCL_TABLE_H
#define WEFT_TESTS_NCCL_TABLE_H

#include "plugin-api/nccl_net.h"

/*
 * Returns the table ncclNetSocket or ncclNetIb of NVIDIA's library, release 2.28 or 2.29. It exits
 * if it cannot.
 */
const struct nccl_net_v11 *nccl_table(const char *path, const char *name);

#endif
