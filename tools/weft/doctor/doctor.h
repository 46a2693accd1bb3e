/*
 * What the parts of `weft doctor` share. Each check adds findings to one report. The doctor asks
 * the plugin wherever it can: the list of ports, the reasons for skipping other ports and every
 * connection are the plugin's own.
 */
#ifndef WEFT_TOOLS_DOCTOR_H
#define WEFT_TOOLS_DOCTOR_H

#include "gdr/gdr.h"
#include "net-ib/port_info.h"
#include "net/net.h"
#include "tools/weft/cli.h"

#define DOCTOR_TEXT_BYTES 640
#define DOCTOR_HOST_BYTES 72
#define DOCTOR_HUNG                                                                                \
	"it neither finished nor failed. See whether either host is stopped or overloaded"

enum doctor_level {
	DOCTOR_OK,
	DOCTOR_NOTE,    /* it may well be intended */
	DOCTOR_WARNING, /* a job would run, but worse than it could */
	DOCTOR_FAILURE, /* a job would fail, or lose the RDMA that it was set up for */
	DOCTOR_LEVELS,
};

/* This struct crosses the control socket. */
struct doctor_finding {
	uint32_t level;
	char check[16];
	char text[DOCTOR_TEXT_BYTES], cure[DOCTOR_TEXT_BYTES];
};

/* This struct crosses the control socket, inside struct doctor_host. */
struct doctor_nic {
	char name[WEFT_NAME_BYTES];
	uint32_t transport; /* an enum weft_transport_bit */
	uint32_t mtu;       /* an RDMA port's, or else that of IP; 0 if it is not known */
};

/* This struct crosses the control socket. */
struct doctor_host {
	char name[DOCTOR_HOST_BYTES];
	uint32_t nic_count;
	struct doctor_nic nics[WEFT_MAX_DEVICES];
};

/* What one end saw of a message. This struct crosses the control socket. */
struct doctor_outcome {
	char transport[8];           /* what carried the message; "" if it was lost */
	char rail[WEFT_NAME_BYTES];  /* this end's rail; "" if the message was lost */
	char why[DOCTOR_TEXT_BYTES]; /* the plugin's error, or the cause in its warning */
};

enum doctor_direction {
	DOCTOR_LOOPBACK,
	DOCTOR_SEND,
	DOCTOR_RECEIVE,
};

/* One message, over a connection that was asked to join two NICs. */
struct doctor_transfer {
	enum doctor_direction direction;
	struct doctor_nic from, to;
	struct doctor_outcome sender, receiver;
};

/* How a trial asks for GPU memory to be carried. All but the first two copy it through the host. */
enum doctor_gpu_path {
	DOCTOR_GPU_PEER_MEMORY,
	DOCTOR_GPU_DMABUF,
	DOCTOR_GPU_NOT_OFFERED, /* the port has neither of those */
	DOCTOR_GPU_NO_EXPORT,   /* the port takes only dma-bufs, and the GPU makes none */
	DOCTOR_GPU_TURNED_OFF,  /* by NCCL_NET_GDR_LEVEL */
	DOCTOR_GPU_DPDK,
	DOCTOR_GPU_TCP,
	DOCTOR_GPU_PATHS,
};

static inline bool doctor_is_gpudirect(enum doctor_gpu_path path)
{
	return path <= DOCTOR_GPU_DMABUF;
}

/* One message from a GPU's memory back to it, through one NIC. */
struct doctor_gpu_trial {
	int gpu;
	enum doctor_gpu_path path;
	bool too_far; /* for NCCL_NET_GDR_LEVEL */
	struct doctor_transfer transfer;
};

struct doctor_list {
	struct doctor_finding *at;
	uint32_t count;
};

struct doctor {
	struct weft_config config; /* as a job would have it */
	struct doctor_host own, peer;
	struct doctor_list findings, peer_findings;
	struct doctor_transfer *transfers;
	size_t transfer_count;
	int pci_gpus;                       /* how many are on the PCI bus */
	const struct weft_gpu_runtime *gpu; /* NULL if there is no GPU, or no module for it */
	struct doctor_gpu_trial *gpu_trials;
	size_t gpu_trial_count;
};

static inline struct weft_rail *doctor_rail(int device)
{
	return weft_device_get(WEFT_PORTS, device)->rails[0];
}

/* Returns how many RDMA ports the plugin offers. It never mixes them with other devices. */
static inline int doctor_rdma_ports(const struct doctor *doctor)
{
	return doctor->own.nics[0].transport == WEFT_IB ? (int)doctor->own.nic_count : 0;
}

/* Returns the folder that holds the ports' /sys, or "". */
static inline const char *doctor_sysfs_root(const struct doctor *doctor)
{
	return doctor_rdma_ports(doctor) ? weft_ib_port_info_of(doctor_rail(0))->root : "";
}

/* report.c */
/* Like reallocarray(), but it exits if there is no memory. */
void *doctor_grow(void *array, size_t count, size_t size);
/*
 * Add a finding. The pointer stays valid until the next finding is added. Every level but DOCTOR_OK
 * needs a cure, which doctor_cure() sets.
 */
WEFT_PRINTF(4, 5)
struct doctor_finding *doctor_add_finding(struct doctor *doctor, enum doctor_level level,
					  const char *check, const char *fmt, ...);
WEFT_PRINTF(2, 3) void doctor_cure(struct doctor_finding *finding, const char *fmt, ...);
/* Returns DOCTOR_LEVELS if no level has that name. */
enum doctor_level doctor_level_named(const char *name);
/* Print a finding's first line; a further line, unless its text is empty; and the last line. */
void doctor_print_line(enum doctor_level level, const char *check, const char *text);
void doctor_print_detail(const char *label, const char *text);
void doctor_print_totals(int failures, int warnings);
/* Append the finding to a JSON array, and return its object. */
json_object *doctor_append_finding(json_object *array, const struct doctor_finding *finding);
/* Returns the report as JSON, which the caller frees. */
json_object *doctor_document(const struct doctor *doctor);
/* Print the report. Returns the exit status. */
int doctor_report(const struct doctor *doctor, bool json);

/*
 * causes.c: given one of the plugin's messages, append its cause to the finding and set the cure.
 */
void doctor_explain(struct doctor_finding *finding, const char *why);

/* host.c */
/* Fill in this host's name and NICs, once the plugin is open. */
void doctor_describe_host(struct doctor *doctor);
/* These return 0 and false if the answer is not known. */
int doctor_rail_mtu(const struct weft_rail *rail);
bool doctor_rail_firmware(const struct weft_rail *rail, char *text, size_t size);

/* log.c */
/*
 * Have the plugin read its settings, with each NIC a device of its own and deadlines that a person
 * will wait for. weft_net_open(NULL) then finds the devices.
 */
void doctor_configure_plugin(const struct weft_config *config);
/* Get this thread's last warning, which explains the call that has just failed. */
void doctor_last_error(char why[DOCTOR_TEXT_BYTES]);
/*
 * Get the cause in the first warning that a sender on the device has given since the last call, or
 * "" if there was none.
 */
void doctor_take_cause(int device, char why[DOCTOR_TEXT_BYTES]);

/*
 * These check this host. doctor_check_shared_memory() forks, so it must run before the plugin is
 * opened.
 */
void doctor_check_shared_memory(struct doctor *doctor);
void doctor_check_limits(struct doctor *doctor);
void doctor_check_loader(struct doctor *doctor);
void doctor_check_ports(struct doctor *doctor);
void doctor_check_lists(struct doctor *doctor);
void doctor_check_pci(struct doctor *doctor);
void doctor_check_arp(struct doctor *doctor);

/* flow.c: one end of a transfer. No call waits, and each failure goes into the outcome. */
struct doctor_flow {
	struct weft_scope *scope;
	int device;
	bool sender, done;
	/* A receiver fills in the handle, and a sender is given it. */
	char handle[WEFT_HANDLE_BYTES];
	struct weft_listen *listen;
	struct weft_conn *conn;
	struct weft_mr *mr;
	struct weft_req *req;
	unsigned char *data;     /* the message, in host memory */
	struct weft_range range; /* what is registered: `data`, or GPU memory */
	void *gpu_data;          /* the message in a GPU, or NULL */
	int size;                /* what the request has reported */
	bool flushing;
	struct doctor_outcome outcome;
};

void doctor_flow_open(struct doctor_flow *flow, int device, bool sender);
/*
 * Make an open flow's message start or end in GPU memory, which stays the caller's. Unless that is
 * to be registered, the flow copies through host memory, as NCCL does without GPUDirect.
 */
void doctor_flow_use_gpu(struct doctor_flow *flow, const struct weft_range *gpu, bool registers);
void doctor_flow_step(struct doctor_flow *flow);
void doctor_flow_give_up(struct doctor_flow *flow, const char *why);
void doctor_flow_close(struct doctor_flow *flow);

/* peer.c. Two doctors run in step, and each sends as many bytes as it receives. */
struct doctor_link {
	int in, out; /* one socket, or for loopback the two ends of a pair */
	bool server;
	int seconds; /* a transfer that takes longer has hung */
};

/* Wait for another doctor to connect. This reports its failure, and returns an exit status. */
int doctor_link_serve(struct doctor_link *link, const char *address);
/* Connect to the doctor on host. If there is none, this adds a finding and returns false. */
bool doctor_link_dial(struct doctor *doctor, struct doctor_link *link, const char *host);
/* Send, receive and exchange return false if the peer is lost. */
bool doctor_link_send(const struct doctor_link *link, const void *data, size_t len);
bool doctor_link_recv(const struct doctor_link *link, void *data, size_t len);
bool doctor_link_exchange(const struct doctor_link *link, const void *out, void *in, size_t len);
/* Exchange the hosts' lists of NICs, and their findings other than DOCTOR_OK. */
bool doctor_link_exchange_findings(struct doctor *doctor, const struct doctor_link *link);

/* pairs.c */
/* Send a message from each NIC to itself. */
void doctor_try_loopback(struct doctor *doctor, int seconds);
/*
 * Send both ways between each NIC and each of the peer's NICs. Returns false if the peer is lost.
 */
bool doctor_try_pairs(struct doctor *doctor, const struct doctor_link *link);

/* verdict.c */
static inline bool doctor_arrived(const struct doctor_transfer *transfer)
{
	return *transfer->sender.transport && *transfer->receiver.transport;
}

/* Whether it arrived, and between the two NICs that were asked for. */
bool doctor_is_direct(const struct doctor_transfer *transfer);
bool doctor_fell_to_tcp(const struct doctor_transfer *transfer);
/* Append to the finding what became of the transfer and why, and set the cure. */
void doctor_describe_fault(struct doctor_finding *finding, const struct doctor_transfer *transfer);
/* Turn the transfers of one direction into findings. */
void doctor_judge(struct doctor *doctor, enum doctor_direction direction);

/* gpu.c */
/* Call this before the plugin finds its devices, since it asks only runtimes that are loaded. */
void doctor_find_gpu_runtime(struct doctor *doctor);
/* Send GPU memory through each NIC that has passed the loopback check. */
void doctor_try_gpus(struct doctor *doctor, int seconds);

/* gpu_verdict.c */
void doctor_judge_gpus(struct doctor *doctor);
/* Add a finding for a GPU whose runtime has just refused a call. */
void doctor_explain_untried_gpu(struct doctor *doctor, int gpu);
/* Returns the cure for a port that has neither peer memory nor dma-buf. */
const char *doctor_gpudirect_cure(const struct weft_config *config);

#endif
