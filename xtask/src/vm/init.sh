#!/bin/busybox sh
# A guest's first process: runs /tests, prints the verdict and powers off.
/bin/busybox mkdir -p /proc /sys /dev /tmp /busybox
/bin/busybox --install -s /busybox
export PATH=/usr/bin:/bin:/busybox
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ln -s /proc/self/fd /dev/fd
chmod 755 /
chmod 1777 /tmp

uname -srm
if sh /tests; then echo 'verdict: passed'; else echo 'verdict: failed'; fi
reboot -f
