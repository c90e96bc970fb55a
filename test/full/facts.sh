# Prints, as root, what a program can learn of the machine that it runs on. Each line is a name and a value.
whether() {
	name=$1
	shift
	if "$@" >/dev/null 2>&1; then echo "$name=yes"; else echo "$name=no"; fi
}

echo "process 1=$(cat /proc/1/comm)"
echo "open files=$(ulimit -Sn) $(ulimit -Hn)"
echo "root=$(findmnt -no FSTYPE /)"
echo "tmp=$(findmnt -no FSTYPE -T /tmp)"
echo "locales=$(locale -a | xargs)"
echo "protected files=$(cat /proc/sys/fs/protected_regular)"
whether "machine id" test -s /etc/machine-id
whether "udev" test -d /dev/disk
whether "syslog" test -S /dev/log
whether "resolv.conf is mounted" mountpoint /etc/resolv.conf
whether "pressure figures" cat /proc/pressure/cpu

# Debian's perl has a second name.
echo >>/usr/bin/perl
whether "hard links stay joined" cmp /usr/bin/perl /usr/bin/perl5.*[0-9]

dd if=/dev/zero of=/swap bs=1M count=8 status=none
chmod 600 /swap
mkswap -q /swap
whether "swap" swapon /swap
