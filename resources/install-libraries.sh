#!/bin/sh
# Installs the system libraries that Qt and Xvfb need, and any further packages named.
# Without root, prints the command that does.
set -eu
[ "$(uname)" = Linux ] || exit 0

if ! command -v dpkg-query >/dev/null; then
    command -v xvfb-run >/dev/null && exit 0
    echo "Install Xvfb, Mesa and Qt's xcb libraries. On Fedora:" >&2
    echo "  sudo dnf install xorg-x11-server-Xvfb mesa-dri-drivers mesa-libEGL libxkbcommon-x11" \
        "xcb-util-cursor xcb-util-keysyms xcb-util-wm" >&2
    exit 1
fi

missing=""
for package in xvfb xauth libgl1 libegl1 libgl1-mesa-dri libglib2.0-0 libdbus-1-3 libfontconfig1 \
    fonts-dejavu-core libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 \
    libxcb-shape0 "$@"; do
    # Newer releases add t64 to some names.
    dpkg-query -W -f '${db:Status-Status}\n' "$package" "${package}t64" 2>/dev/null |
        grep -qx installed || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" != 0 ]; then
    echo "Some system libraries are missing. Install them with:" >&2
    echo "  sudo apt-get update && sudo apt-get install -y --no-install-recommends$missing" >&2
    exit 1
fi
apt-get update -qq
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
