#!/bin/bash
# Installs what the end-to-end tests need on Debian, and does nothing once it is all there.
#
#   e2e/setup.sh [haproxy] [zookeeper] [browser] [prometheus] [packaging]     (default: all)
#
# Each HAProxy line is cut out of Debian's packages into ~/.cache/pacer/haproxy/LINE and, if a
# Docker engine answers, imported from there as the image pacer-haproxy:LINE.
set -euo pipefail

cache=${XDG_CACHE_HOME:-$HOME/.cache}/pacer/haproxy

fail() {
	echo "$0: $*" >&2
	exit 1
}

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_packages() {
	local package missing=()
	for package; do
		[ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
	done
	[ ${#missing[@]} != 0 ] || return 0
	echo "Installing ${missing[*]}"
	as_root apt-get -qq update
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
		install --no-install-recommends "${missing[@]}" >/dev/null
}

# extract ROOT BASE SUITE unpacks SUITE's haproxy, with libraries from BASE, using this machine's
# mirror and apt settings.
extract() {
	local root=$1 base=$2 suite=$3 mirror sources=()
	# shellcheck disable=SC2016 # apt expands the variable.
	mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '/\/debian(\.list)?\/?$/ && !seen++')
	[ -n "$mirror" ] || fail "apt's sources name no Debian mirror: add one, or set HAPROXY_IMAGE"
	sources+=("deb $mirror $base main")
	[ "$suite" = "$base" ] || sources+=("deb $mirror $suite main")
	apt-config dump --no-empty Acquire >"$root.conf"
	printf '%s\n' 'Package: haproxy' "Pin: release $suite" 'Pin-Priority: 1000' >"$root.pin"
	mmdebstrap --quiet --variant=extract --mode=chrootless --include=haproxy \
		--setup-hook="upload '$root.pin' /etc/apt/preferences" \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg --aptopt="$root.conf" \
		"$base" "$root" "${sources[@]}"
}

# trim ROOT OUT keeps the program, its loader and its libraries: a small image starts sooner.
trim() {
	local root=$1 out=$2 loader libraries interpreter
	loader=$(find "$root" -type f -name 'ld-linux*.so.*' -print -quit)
	libraries=$(dirname "$loader"):$root/usr/lib/$(basename "$(dirname "$loader")")
	install -D "$root/usr/sbin/haproxy" "$out/usr/sbin/haproxy"
	install -D "$loader" "$out/usr/lib/loader"
	"$loader" --library-path "$libraries" --list "$root/usr/sbin/haproxy" >"$root.libraries"
	awk '$2 == "=>" && $1 !~ /^\// {print $3}' "$root.libraries" | xargs -d '\n' cp -Lt "$out/usr/lib"
	interpreter=$(awk '$1 ~ /^\// {print $1}' "$root.libraries")
	mkdir -p "$out$(dirname "$interpreter")"
	ln -sr "$out/usr/lib/loader" "$out$interpreter"
	# The master reloads by running its own name again, which must lead back through the loader.
	cat >"$out/haproxy" <<-'END'
		#!/bin/sh
		exec "${0%/*}/usr/lib/loader" --argv0 "$0" --library-path "${0%/*}/usr/lib" "${0%/*}/usr/sbin/haproxy" "$@"
	END
	chmod +x "$out/haproxy"
}

# unpack LINE BASE SUITE
unpack() {
	local line=$1 work=$cache/$1.partial version
	[ ! -d "$cache/$line" ] || return 0
	install_packages mmdebstrap debian-archive-keyring
	echo "Unpacking HAProxy $line from Debian $3"
	rm -rf "$work"
	mkdir "$work"
	extract "$work/root" "$2" "$3"
	trim "$work/root" "$work/out"
	version=$("$work/out/haproxy" -v)
	[[ $version == "HAProxy version $line."* ]] ||
		fail "Debian $3 now has ${version%% - *}, not $line: name another suite for it in this script"
	mv "$work/out" "$cache/$line"
	rm -rf "$work"
}

setup_haproxy() {
	local line images
	mkdir -p "$cache"
	# Checkouts share the cache.
	exec 9>"$cache/lock"
	flock 9
	unpack 2.6 bookworm bookworm
	unpack 3.0 trixie trixie
	unpack 3.2 sid sid
	unpack 3.4 sid experimental
	if ! images=$(docker images --format '{{.Tag}}' pacer-haproxy 2>/dev/null); then
		echo "No Docker engine answers, so HAProxy will run as a plain program."
		return 0
	fi
	for line in 2.6 3.0 3.2 3.4; do
		grep -qxF "$line" <<<"$images" ||
			tar -C "$cache/$line" -c . | docker import - "pacer-haproxy:$line" >/dev/null
	done
}

# The package is only unpacked, since installing it would start a service.
setup_prometheus() {
	local root=${cache%/*}/prometheus work
	[ ! -x "$root/usr/bin/prometheus" ] || return 0
	echo "Unpacking Prometheus"
	mkdir -p "${root%/*}"
	work=$(mktemp -d "$root.XXXXXX")
	as_root apt-get -qq update
	(cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download prometheus && dpkg-deb -x prometheus_*.deb . && rm prometheus_*.deb)
	mv -T "$work" "$root"
}

command -v apt-get >/dev/null || fail "this needs Debian, as everything comes from its packages"
[ $# != 0 ] || set -- haproxy zookeeper browser prometheus packaging
for part; do
	case $part in
	haproxy) setup_haproxy ;;
	zookeeper)
		command -v java >/dev/null || install_packages default-jre-headless
		install_packages libzookeeper-java libnetty-java libslf4j-java
		;;
	browser) install_packages chromium fonts-dejavu-core ;;
	prometheus) setup_prometheus ;;
	packaging) install_packages ca-certificates git make systemd ;;
	*) fail "unknown part '$part': name haproxy, zookeeper, browser, prometheus or packaging" ;;
	esac
done
