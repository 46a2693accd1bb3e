# shellcheck shell=bash
# Sourced by tools/quickstart and the scripts that run tests.

# shellcheck disable=SC2034 # used by the scripts that source this
build_packages=(gcc libc6-dev cmake ninja-build pkg-config libibverbs-dev ibverbs-providers
	librdmacm-dev libdrm-dev libjson-c-dev libhwloc-dev libexpat1-dev libxxhash-dev libmicrohttpd-dev)
# shellcheck disable=SC2034
test_packages=(g++ git libcriterion-dev python3 python3-prometheus-client iproute2 nftables binutils
	libopenmpi-dev openmpi-bin gfortran graphviz gnuplot-nox libdpdk-dev ucx-utils)

# shellcheck disable=SC2034
hip_packages=(clang-22 clang-tools-22 lld-22 llvm libamdhip64-dev)

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Install those of the named Debian or Ubuntu packages that are missing.
install_packages() {
	local missing=() package
	if ! command -v apt-get >/dev/null; then
		echo "This is not Debian or Ubuntu; it is assumed to have the equivalents of: $*" >&2
		return
	fi
	for package in "$@"; do
		dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' ||
			missing+=("$package")
	done
	[ ${#missing[@]} != 0 ] || return 0
	echo "Installing ${missing[*]}"
	as_root apt-get -qq update
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends \
		"${missing[@]}" >/dev/null
}
