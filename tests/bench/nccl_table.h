/* Access to NCCL's built-in transports, without a GPU. */
#ifndef WEFT_TESTS_NCCL_TABLE_H
#define WEFT_TESTS_NCCL_TABLE_H

#include "plugin-api/nccl_rma.h"

/*
 * Returns the table ncclNetSocket or ncclNetIb of NVIDIA's library, release 2.28 to 2.32. It exits
 * if it cannot. A process can have one such table, and cannot fuse its devices.
 */
const struct nccl_net_v11 *nccl_table(const char *path, const char *name);
/* The same for the IB RMA table of release 2.32, from 2.32.7. It takes only host memory here. */
const struct nccl_rma_v17 *nccl_rma_table(const char *path);

#endif
