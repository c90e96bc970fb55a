# Runs in a VM, as root, ahead of install.sh.
# Container images have this file to keep packages from starting their services.
rm -f /usr/sbin/policy-rc.d
if [ -e /sbin/init ] && command -v systemctl >/dev/null && [ -e /usr/lib/systemd/system/dbus.service ]; then exit 0; fi
