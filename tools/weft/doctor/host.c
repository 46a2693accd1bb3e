/* Describing this host to other doctors. */
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <string.h>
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

int doctor_rail_mtu(const struct weft_rail *rail)
{
	struct ifreq request = { 0 };

	if (rail->transport->bit == WEFT_IB)
		return weft_ib_port_info_of(rail)->mtu;
	if (rail->transport->bit == WEFT_DPDK)
		return rail->config->dpdk_mtu;
	return ask_interface(rail->name, SIOCGIFMTU, &request) ? request.ifr_mtu : 0;
}

bool doctor_rail_firmware(const struct weft_rail *rail, char *text, size_t size)
{
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };
	struct ifreq request = { .ifr_data = (void *)&info };

	if (rail->transport->bit == WEFT_IB)
		return weft_text_read(text, size, "%s/sys/class/infiniband/%.*s/fw_ver",
				      weft_ib_port_info_of(rail)->root,
				      (int)strcspn(rail->name, ":"), rail->name);
	if (rail->transport->bit != WEFT_TCP || !ask_interface(rail->name, SIOCETHTOOL, &request))
		return false;
	weft_text_sanitize(info.fw_version, sizeof(info.fw_version));
	weft_text_copy(text, size, info.fw_version);
	return *text && strcmp(text, "N/A") != 0;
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
		own->nics[i].mtu = (uint32_t)doctor_rail_mtu(rail);
	}
}
