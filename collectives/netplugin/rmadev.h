/*
 * An rmadev is a communicator's group in a plugin's ncclRmaPlugin table, of any version from 13 to
 * 17. The functions return 0 or a negative errno: -EPERM where the plugin finds a misuse, and
 * -ENOTCONN where a rank is gone. One thread may register while another moves data.
 */
#ifndef WEFT_COLLECTIVES_NETPLUGIN_RMADEV_H
#define WEFT_COLLECTIVES_NETPLUGIN_RMADEV_H

#include "base/settings.h"

#define WEFT_RMADEV_HANDLE_BYTES 128

struct weft_netdev;
struct weft_rmadev;

/*
 * Listen on a device, and fill the handle for the other ranks. The table is that of the library
 * that NCCL_NET_PLUGIN names, if `config` is not NULL and that has one with a device. Otherwise it
 * is Weft's own.
 */
int weft_rmadev_open(const struct weft_config *config, int device, uint64_t comm_id, void *handle,
		     struct weft_rmadev **out);
/* All regions must have been deregistered. rmadev may be NULL. */
void weft_rmadev_close(struct weft_rmadev *rmadev);

/*
 * Weft's own table waits for no other rank, and serves as a target unasked. In any other,
 * connecting and registering need all ranks at once, and a target must keep making progress.
 */
bool weft_rmadev_is_own(const struct weft_rmadev *rmadev);
const char *weft_rmadev_name(const struct weft_rmadev *rmadev);

/* Once *abort_flag is not 0, a table of version 17 gives up its waits. */
int weft_rmadev_connect(struct weft_rmadev *rmadev, void **handles, int ranks, int rank,
			int traffic_class, uint32_t *abort_flag);
/* Once it is connected: draining or abandoning the netdevs, which may be NULL, covers its puts. */
void weft_rmadev_drain_with(struct weft_rmadev *rmadev, struct weft_netdev *netdevs);

enum weft_region_use {
	WEFT_REGION_DATA,
	WEFT_REGION_SIGNALS,
};

/* The nth region of each rank has the same name. */
int weft_rmadev_register(struct weft_rmadev *rmadev, void *memory, size_t bytes, bool on_gpu,
			 enum weft_region_use use, void **region);
void weft_rmadev_deregister(struct weft_rmadev *rmadev, void *region);

struct weft_rmadev_put {
	int rank;
	size_t bytes;
	void *from, *to, *signal; /* regions; `signal` is NULL for a put with none */
	uint64_t from_offset, to_offset, signal_offset;
	bool more; /* Another put for the rank follows at once. */
};

/* The signal adds 1, once all earlier puts to the rank are visible. */
int weft_rmadev_put(struct weft_rmadev *rmadev, const struct weft_rmadev_put *put, void **request);
/* Set *request to NULL if it is done. */
int weft_rmadev_test(struct weft_rmadev *rmadev, void **request);
void weft_rmadev_progress(struct weft_rmadev *rmadev);

#endif
