/* Describing this host to other doctors. */
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

/* A socket knows its own network namespace's interfaces, and sysfs may show another's. */
static bool ask_interface(const char *name, unsigned long question, struct ifreq *request)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool answered;

	if (fd < 0)
		return false;
	weft_text_copy(request->ifr_name, sizeof(request->ifr_name), name);
	answered = !ioctl(fd, question, request);
	close(fd);
	return answered;
}

static int mtu_of(const struct weft_rail *rail)
{
	struct ifreq request = { 0 };

	if (rail->transport->bit == WEFT_IB)
		return weft_ib_port_info_of(rail)->mtu;
	if (rail->transport->bit == WEFT_DPDK)
		return rail->config->dpdk_mtu;
	return ask_interface(rail->name, SIOCGIFMTU, &request) ? request.ifr_mtu : 0;
}

void doctor_describe_host(struct doctor *doctor)
{
	struct doctor_host *own = &doctor->own;

	weft_text_copy(own->name, sizeof(own->name), doctor->config.host_id);
	if (!*own->name)
		gethostname(own->name, sizeof(own->name) - 1);
	own->nic_count = (uint32_t)weft_device_count(WEFT_PORTS);
	for (int i = 0; i < (int)own->nic_count; i++) {
		const struct weft_rail *rail = doctor_rail(i);

		weft_text_copy(own->nics[i].name, sizeof(own->nics[i].name), rail->name);
		own->nics[i].transport = rail->transport->bit;
		own->nics[i].mtu = (uint32_t)mtu_of(rail);
	}
}
