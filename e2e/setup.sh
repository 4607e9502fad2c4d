#!/bin/sh
# Finds or installs what the end-to-end tests need, and does nothing once it is all there.
#
#   e2e/setup.sh [haproxy] [zookeeper] [browser] [prometheus] [packaging]     (default: all)
#   e2e/setup.sh demo                                         one HAProxy, and ZooKeeper if it can
#
# It takes programs from the PATH, from apt's packages, or from the official images through Docker.
# What cannot be had is named, and its tests skip. Under CI=true that is a failure.
#
# On Debian each HAProxy line is cut out of the packages into ~/.cache/pacer/haproxy/LINE and, if a
# Docker engine answers, imported from there as the image pacer-haproxy:LINE.
#
# This is plain sh with "local", as macOS has only an old bash. Checkouts share the cache, so each
# part is made in a folder of its own and then renamed.
# shellcheck disable=SC3043
set -eu

cache=${XDG_CACHE_HOME:-$HOME/.cache}/pacer
repository=${HAPROXY_REPOSITORY:-haproxy}
lines='3.4 3.2 3.0 2.6'
lacking=

fail() {
	echo "$0: $*" >&2
	exit 1
}

has() { command -v "$1" >/dev/null; }

# try runs a step up to its first failure, and goes on. The caller then looks at what is there.
try() {
	set +e
	(
		set -e
		"$@"
	)
	set -e
}

# lack WHAT REMEDY
lack() {
	lacking=yes
	echo "Missing: $1. To get it, $2." >&2
}

# publish FROM TO renames a folder, unless another checkout was quicker.
publish() { [ -e "$2" ] || mv "$1" "$2"; }

# can_be_root lets sudo ask for a password only on a terminal.
can_be_root() { [ "$(id -u)" = 0 ] || { has sudo && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }; }; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

install_packages() {
	local package missing=
	has apt-get || return 0
	for package; do
		[ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
	done
	[ -n "$missing" ] || return 0
	if ! can_be_root; then
		echo "Not root, and sudo cannot be used, so apt does not install$missing." >&2
		return 1
	fi
	echo "Installing$missing"
	# One source that is out of reach fails the update, and the others may still have the packages.
	try as_root apt-get -qq update
	# shellcheck disable=SC2086 # These are several words.
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
		install --no-install-recommends $missing >/dev/null
}

# The tests share the host's network and sockets with a container, which only Linux allows.
has_docker() { [ "${PACER_E2E_DOCKER:-}" != off ] && [ "$(uname)" = Linux ] && docker version >/dev/null 2>&1; }

has_image() { has_docker && docker image inspect "$1" >/dev/null 2>&1; }

pull() {
	has_docker || return 0
	echo "Pulling $1"
	docker pull --quiet "$1" >/dev/null
}

debian_mirror() {
	has apt-get || return 0
	# shellcheck disable=SC2016 # apt expands the variable.
	apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '/\/debian(\.list)?\/?$/ && !seen++'
}

# extract ROOT BASE SUITE unpacks SUITE's haproxy, with libraries from BASE, using this machine's
# mirror and apt settings.
extract() {
	local root="$1" base="$2" suite="$3" mirror
	mirror=$(debian_mirror)
	set -- "deb $mirror $base main"
	[ "$suite" = "$base" ] || set -- "$@" "deb $mirror $suite main"
	apt-config dump --no-empty Acquire >"$root.conf"
	printf '%s\n' 'Package: haproxy' "Pin: release $suite" 'Pin-Priority: 1000' >"$root.pin"
	mmdebstrap --quiet --variant=extract --mode=chrootless --include=haproxy \
		--setup-hook="upload '$root.pin' /etc/apt/preferences" \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg --aptopt="$root.conf" \
		"$base" "$root" "$@"
}

# trim ROOT OUT keeps the program, its loader and its libraries: a small image starts sooner.
trim() {
	local root="$1" out="$2" loader libraries interpreter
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

# line_of PROGRAM prints nothing for a program that is missing, or older than 2.6.
line_of() { "$1" -v 2>/dev/null | sed -nE 's/^HAProxy version (2\.[6-9]|[3-9]\.[0-9]+).*/\1/p'; }

installed_line() { (PATH=$PATH:/usr/sbin:/usr/local/sbin && line_of haproxy); }

# unpack SUITE keeps whichever line the suite has today.
unpack() {
	local suite="$1" base="${1%-backports}" line
	[ "$suite" != experimental ] || base=sid
	echo "Unpacking HAProxy from Debian $suite"
	rm -rf "${work:?}/$suite" "$work/$suite.out"
	extract "$work/$suite" "$base" "$suite"
	trim "$work/$suite" "$work/$suite.out"
	line=$(line_of "$work/$suite.out/haproxy")
	[ -n "$line" ] || fail "the HAProxy of Debian $suite does not run"
	publish "$work/$suite.out" "$cache/haproxy/$line"
	touch "$cache/haproxy/$suite.seen"
}

# from_debian LINE tries the suites that may have the line, the likeliest first. One that was
# unpacked in the last day has nothing new.
from_debian() {
	local suite suites='sid experimental testing trixie-backports'
	case $1 in
	2.6) suites=bookworm ;;
	3.0) suites=trixie ;;
	3.4) suites='experimental sid testing trixie-backports' ;;
	esac
	[ -n "$(debian_mirror)" ] || return 0
	install_packages mmdebstrap debian-archive-keyring
	for suite in $suites; do
		[ ! -d "$cache/haproxy/$1" ] || return 0
		[ -n "$(find "$cache/haproxy" -maxdepth 1 -name "$suite.seen" -mtime -1)" ] || try unpack "$suite"
	done
}

import_image() {
	has_docker && [ -d "$cache/haproxy/$1" ] && ! has_image "pacer-haproxy:$1" || return 0
	tar -C "$cache/haproxy/$1" -cf "$work/image.tar" .
	docker import "$work/image.tar" "pacer-haproxy:$1" >/dev/null
}

has_line() { [ -d "$cache/haproxy/$1" ] || [ "$(installed_line)" = "$1" ] || has_image "$repository:$1"; }

get_line() {
	has_line "$1" || try from_debian "$1"
	# A mirror that is being updated fails for a moment. Only the suites that failed are tried again.
	has_line "$1" || try from_debian "$1"
	has_line "$1" || try pull "$repository:$1"
	try import_image "$1"
}

has_haproxy() {
	local line
	for line in $lines; do
		! has_line "$line" || return 0
	done
	[ -n "$(installed_line)" ]
}

setup_haproxy() {
	local line
	for line in $lines; do
		get_line "$line"
		has_line "$line" || lack "HAProxy $line" "put it on the PATH, or let Docker pull $repository:$line"
	done
}

setup_one_haproxy() {
	local line
	for line in $lines; do
		has_haproxy || get_line "$line"
	done
	has_haproxy || fail "there is no HAProxy 2.6 or later: install one, as with \"apt install haproxy\", \"dnf install haproxy\" or \"brew install haproxy\""
}

# macOS has a "java" that only says where to get Java.
has_java() { "$cache/java/bin/java" -version >/dev/null 2>&1 || java -version >/dev/null 2>&1; }

has_jars() {
	[ -d "$cache/zookeeper/." ] || (cd /usr/share/java && ls zookeeper.jar netty-codec.jar slf4j-simple.jar) >/dev/null 2>&1
}

has_zookeeper() { has_java && has_jars; }

# link_zookeeper looks for the jars of an Apache release, or of Homebrew's.
link_zookeeper() {
	local script home jar
	script=$(command -v zkServer.sh || command -v zkServer || true)
	home=${ZOOKEEPER_HOME:-${script%/bin/*}}
	[ -n "$home" ] || return 0
	for jar in "$home"/lib/zookeeper-[0-9]*.jar "$home"/opt/zookeeper/libexec/zookeeper-[0-9]*.jar; do
		[ ! -e "$jar" ] || ln -sfn "$(cd "${jar%/*}" && pwd)" "$cache/zookeeper"
	done
}

# from_image NAME FOLDER copies a folder, as the image's shell spells it, out of ZooKeeper's image.
from_image() {
	local image=zookeeper:3.8
	has_docker || return 0
	has_image $image || pull $image
	docker run --rm --pull never --network none --entrypoint sh $image -c "tar -C \"$2\" -chf - ." >"$work/$1.tar"
	mkdir "$work/$1"
	tar -C "$work/$1" -xf "$work/$1.tar"
	[ ! -L "$cache/$1" ] || rm "$cache/$1"
	publish "$work/$1" "$cache/$1"
}

setup_zookeeper() {
	has_jars || try link_zookeeper
	has_java || try install_packages default-jre-headless
	has_jars || try install_packages libzookeeper-java libnetty-java libslf4j-java
	has_jars || try from_image zookeeper lib
	# shellcheck disable=SC2016 # The image's shell expands the variable.
	has_java || try from_image java '$JAVA_HOME'
	has_zookeeper || lack ZooKeeper "install Java, and set ZOOKEEPER_HOME to an unpacked Apache ZooKeeper"
}

has_browser() { has chromium || has chromium-browser || has google-chrome; }

setup_browser() {
	has_browser || try install_packages chromium fonts-dejavu-core
	has_browser || lack "a browser" "put chromium or google-chrome on the PATH"
}

has_prometheus() { [ -x "$cache/prometheus/usr/bin/prometheus" ] || has prometheus; }

# The package is only unpacked, since installing it would start a service.
unpack_prometheus() {
	has apt-get || return 0
	echo "Unpacking Prometheus"
	! can_be_root || try as_root apt-get -qq update
	cd "$work"
	apt-get -qq -o APT::Sandbox::User="$(id -un)" download prometheus
	dpkg-deb -x prometheus_*.deb prometheus
	publish prometheus "$cache/prometheus"
}

setup_prometheus() {
	has_prometheus || try unpack_prometheus
	has_prometheus || lack Prometheus "put prometheus on the PATH"
}

setup_packaging() {
	local program
	try install_packages ca-certificates git make systemd
	for program in git dpkg-deb systemd-analyze; do
		has $program || lack "$program, for the tests of packaging" "put it on the PATH"
	done
}

[ $# != 0 ] || set -- haproxy zookeeper browser prometheus packaging
mkdir -p "$cache/haproxy"
work=$(mktemp -d "$cache/partial.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
for part; do
	case $part in
	haproxy | zookeeper | browser | prometheus | packaging) "setup_$part" ;;
	demo)
		setup_one_haproxy
		setup_zookeeper
		;;
	*) fail "unknown part '$part': name haproxy, zookeeper, browser, prometheus, packaging or demo" ;;
	esac
done
if [ -n "$lacking" ]; then
	[ "${CI:-}" != true ] || fail "under CI nothing may be missing"
	echo "Whatever needs a missing part is skipped." >&2
fi
