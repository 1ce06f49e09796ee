#!/bin/sh
# Installs the Debian packages named as arguments, without starting their services. Needs root.
set -eu

# Debian starts a daemon on installation unless this hook exits with 101.
# A machine that has its own policy keeps it.
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
    trap 'rm -f "$policy"' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod 755 "$policy"
fi

export DEBIAN_FRONTEND=noninteractive
apt-get -qq update
apt-get -qq install --no-install-recommends --no-remove "$@"
