/* `weft info`: the devices that the plugin would offer NCCL here. */
#include <stdio.h>
#include <string.h>

#include "net/net.h"
#include "tools/weft/cli.h"

static const char help[] =
	"Usage: weft info [--json]\n\n"
	"Lists the devices that a job with these settings would get, and why each other port or\n"
	"interface was skipped. Exits 1 if there is no device.\n\n"
	"Example: NCCL_IB_HCA=mlx5_0 weft info\n";

static void print_text(void)
{
	const struct weft_skipped *skipped;

	printf("Weft %s offers %d device%s\n", WEFT_RELEASE, weft_device_count(WEFT_PORTS),
	       cli_plural(weft_device_count(WEFT_PORTS)));
	for (int i = 0; i < weft_device_count(WEFT_PORTS); i++) {
		const struct weft_device *device = weft_device_get(WEFT_PORTS, i);

		printf("%4d  %-5s%s, %g Gbit/s%s\n", i, device->rails[0]->transport->name,
		       device->name, device->mbps / 1000.0,
		       device->takes_gpu_pointers || device->takes_dmabufs ? ", GPUDirect" : "");
		for (int j = 0; j < device->rail_count; j++) {
			const struct weft_rail *rail = device->rails[j];

			printf("%11s%s: %s%s%s\n", "", rail->name, rail->detail,
			       rail->pci_path ? "; PCI " : "",
			       rail->pci_path ? basename(rail->pci_path) : "");
		}
	}
	for (int i = 0; (skipped = weft_skipped_get(i)); i++)
		printf("%s      %-5s%-13s %s\n", i ? "" : "\nSkipped\n", skipped->transport,
		       skipped->name, skipped->why);
}

static void add_device(json_object *item, int index)
{
	const struct weft_device *device = weft_device_get(WEFT_PORTS, index);
	json_object *rails;

	cli_json_int(item, "index", index);
	cli_json_text(item, "name", device->name);
	cli_json_text(item, "transport", device->rails[0]->transport->name);
	cli_json_text(item, "setup_interface", device->tcp_rails[0]->name);
	cli_json_int(item, "mbit_per_s", device->mbps);
	cli_json_bool(item, "gpudirect", device->takes_gpu_pointers || device->takes_dmabufs);
	rails = cli_json_array(item, "rails");
	for (int i = 0; i < device->rail_count; i++) {
		json_object *rail = cli_json_append(rails);

		cli_json_text(rail, "name", device->rails[i]->name);
		cli_json_int(rail, "mbit_per_s", device->rails[i]->mbps);
		cli_json_text(rail, "pci_path", device->rails[i]->pci_path);
		cli_json_text(rail, "detail", device->rails[i]->detail);
	}
}

static void print_json(void)
{
	json_object *document = cli_json_document("weft-info", 1);
	json_object *devices = cli_json_array(document, "devices");
	json_object *others = cli_json_array(document, "passed_over");
	const struct weft_skipped *skipped;

	for (int i = 0; i < weft_device_count(WEFT_PORTS); i++)
		add_device(cli_json_append(devices), i);
	for (int i = 0; (skipped = weft_skipped_get(i)); i++) {
		json_object *item = cli_json_append(others);

		cli_json_text(item, "transport", skipped->transport);
		cli_json_text(item, "name", skipped->name);
		cli_json_text(item, "why", skipped->why);
	}
	cli_json_print(document);
}

int cli_info(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'j' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	bool json = false;
	int option;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) == 'j')
		json = true;
	if (option == 'h') {
		fputs(help, stdout);
		return CLI_OK;
	}
	if (option != -1 || optind < argc)
		return cli_bad_usage("info", option == -1 ? argv[optind] : NULL);
	weft_net_open(NULL);
	if (json)
		print_json();
	else
		print_text();
	return weft_device_count(WEFT_PORTS) ? CLI_OK : CLI_FAILED;
}
