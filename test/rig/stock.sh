# Writes at $1 a raw disk of Debian with its own kernel and boot loaders, for BIOS and for UEFI, and nothing of Carrel's.
# It starts X with a shell on the left, and reports each click beside that to http://a.test.
work=$(mktemp -d)
trap 'mmdebstrap --unshare-helper rm -rf "$work/root" "$work/disk"; rm -rf "$work"' EXIT
chmod 1777 "$work"
cat >"$work/assemble" <<'END'
mkdir root
tar -xf - -C root --exclude './dev/*'
printf '[Match]\nType=ether\n[Network]\nDHCP=ipv4\n' >root/etc/systemd/network/wired.network
echo 'nameserver 192.0.2.1' >root/etc/resolv.conf
echo 'LABEL=root / ext4 defaults 0 0' >root/etc/fstab
printf '[Unit]\nWants=systemd-udev-settle.service\nAfter=systemd-udev-settle.service\n[Service]\nEnvironment=HOME=/root\nExecStart=xinit /usr/local/bin/session -- :0 vt7 -s 0\n[Install]\nWantedBy=multi-user.target\n' >root/etc/systemd/system/desk.service
cat >root/usr/local/bin/session <<'SESSION'
#!/bin/bash
xsetroot -solid '#204080'
xterm -geometry 60x20+0+0 -bg '#ffffff' &
stdbuf -oL xev -root -event button | while read -r line; do
	case $line in
	Button*) kind=${line%% *} ;;
	*root:*) at=${line##*(} ;;
	*button*) button=${line#*button } && curl -s "http://a.test/$kind/${button%%,*}/${at%)*}" ;;
	esac
done
SESSION
chmod +x root/usr/local/bin/session
mount -t proc proc root/proc
chroot root systemctl --quiet enable systemd-networkd desk
chroot root sh -euc '
	options="root=LABEL=root rw quiet console=ttyS0 mitigations=off"
	truncate -s 1200M /disk
	printf "label: gpt\nstart=2048, size=128M, type=U, attrs=LegacyBIOSBootable\nstart=264192, size=1024M\n" | sfdisk --quiet /disk
	mkfs.vfat -C -h 2048 /esp 131072
	printf "default debian\nlabel debian\nkernel /vmlinuz\nappend initrd=/initrd $options\n" >/tmp/syslinux.cfg
	printf "linux /vmlinuz\ninitrd /initrd\noptions $options\n" >/tmp/debian.conf
	mmd -i /esp EFI EFI/BOOT loader loader/entries
	mcopy -i /esp /boot/vmlinuz-* ::vmlinuz
	mcopy -i /esp /boot/initrd.img-* ::initrd
	mcopy -i /esp /tmp/syslinux.cfg ::
	mcopy -i /esp /tmp/debian.conf ::loader/entries/
	mcopy -i /esp /usr/lib/systemd/boot/efi/systemd-bootx64.efi ::EFI/BOOT/BOOTX64.EFI
	syslinux --install /esp
	dd if=/usr/lib/syslinux/mbr/gptmbr.bin of=/disk conv=notrunc status=none
	dd if=/esp of=/disk bs=1M seek=1 conv=notrunc,sparse status=none
	rm /esp' >&2
umount root/proc
mv root/disk disk
PATH=$PATH:/usr/sbin mke2fs -q -F -t ext4 -L root -d root -E offset=$((264192 * 512)) disk 1024M >&2
cat disk
END
packages=linux-image-amd64,systemd-sysv,udev,xserver-xorg-core,xserver-xorg-input-libinput,xinit,xterm,x11-utils,x11-xserver-utils,curl
mmdebstrap --quiet --keyring="$KEYRING" --mode=unshare --variant=minbase --format=tar --include="$packages,dosfstools,fdisk,mtools,syslinux,syslinux-common,systemd-boot-efi" trixie - "$MIRROR" |
	(cd "$work" && mmdebstrap --unshare-helper sh -eu assemble) | cp --sparse=always /dev/stdin "$1"
