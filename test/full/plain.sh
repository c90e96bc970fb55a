# Makes at $1 a tar archive of a plain Debian system, as kernel, initrd and disk. At boot it runs the script on its
# second disk in a login shell of a user who may sudo, with its output on the second serial port, and powers off.
work=$(mktemp -d)
trap 'mmdebstrap --unshare-helper rm -rf "$work/root" "$work/disk" "$work/kernel" "$work/initrd"; rm -rf "$work"' EXIT
chmod 777 "$work"
cat >"$work/assemble" <<'END'
mkdir root
tar -C root -x --exclude='./dev/*'
chroot root useradd --create-home --shell /bin/bash user
echo 'user ALL=(ALL) NOPASSWD: ALL' >root/etc/sudoers.d/user
echo plain >root/etc/hostname
printf '127.0.0.1 localhost\n::1 localhost\n127.0.1.1 plain\n' >root/etc/hosts
echo 'hosts: files' >root/etc/nsswitch.conf
cat >root/etc/systemd/system/job.service <<'UNIT'
[Unit]
After=basic.target
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
Environment=LANG=C.UTF-8
ExecStart=sh -c 'runuser -l -w LANG user -c "$$(cat /dev/vdb | tr -d \\\\000)" </dev/null 2>&1 | cat >/dev/ttyS1'
UNIT
ln -s ../job.service root/etc/systemd/system/multi-user.target.wants/
cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd
PATH=$PATH:/usr/sbin:/sbin mke2fs -q -t ext4 -d root disk 2G >&2
tar -cS kernel initrd disk
END
mmdebstrap --quiet --keyring="$KEYRING" --mode=unshare --variant=minbase --format=tar \
	--include=linux-image-cloud-amd64,linux-sysctl-defaults,systemd-sysv,udev,sudo,netbase,tzdata,libpython3.13-testsuite,python3 trixie - "$MIRROR" |
	(cd "$work" && mmdebstrap --unshare-helper sh -eu assemble) >"$1"
