# Writes at $1 a raw disk that stands in for OSWorld's official one: GNOME on X11 and systemd, with NetworkManager, booted
# by UEFI, shim and GRUB. "user" is logged in, has the password "password", and runs $SERVER on port 5000.
work=$(mktemp -d)
trap 'mmdebstrap --unshare-helper rm -rf "$work/root" "$work/disk"; rm -rf "$work"' EXIT
chmod 1777 "$work"
printf %s "$SERVER" >"$work/server.py"
cat >"$work/assemble" <<'END'
mkdir root
tar -xf - -C root --exclude './dev/*'
install -D server.py root/opt/server/main.py
echo stand-in >root/etc/hostname
echo '127.0.0.1 localhost stand-in' >root/etc/hosts
rm root/etc/resolv.conf
echo 'LABEL=root / ext4 defaults 0 0' >root/etc/fstab
printf '[daemon]\nWaylandEnable=false\nAutomaticLoginEnable=true\nAutomaticLogin=user\n' >root/etc/gdm3/daemon.conf
printf '[Desktop Entry]\nType=Application\nName=server\nExec=python3 /opt/server/main.py\n' >root/etc/xdg/autostart/server.desktop
# Under emulation GNOME takes longer to start than systemd waits.
for manager in system user; do
	printf 'DefaultTimeoutStartSec=20min\n' >>root/etc/systemd/$manager.conf
done
# Without gjs there is no screen saver, and this would crash again and again.
ln -s /dev/null root/etc/systemd/user/org.gnome.SettingsDaemon.UsbProtection.service
cat >root/usr/share/glib-2.0/schemas/90_stand-in.gschema.override <<'SETTINGS'
[org.gnome.desktop.interface]
enable-animations=false
toolkit-accessibility=true
[org.gnome.desktop.session]
idle-delay=0
[org.gnome.settings-daemon.plugins.power]
sleep-inactive-ac-type='nothing'
power-button-action='interactive'
[org.gnome.desktop.background]
picture-uri=''
primary-color='#204080'
SETTINGS
mount -t proc proc root/proc
chroot root sh -euc '
	glib-compile-schemas /usr/share/glib-2.0/schemas
	useradd --create-home --shell /bin/bash --groups sudo user
	echo user:password | chpasswd
	install -d -o user -g user /home/user/Desktop
	truncate -s 6G /disk
	printf "label: gpt\nstart=2048, size=64M, type=U\nstart=133120, size=6000M\n" | sfdisk --quiet /disk
	mkfs.vfat -C -h 2048 /esp 65536
	printf "search --label --set root root\nlinux /vmlinuz root=LABEL=root ro quiet console=ttyS0 mitigations=off\n" >/tmp/grub.cfg
	printf "initrd /initrd.img\nboot\n" >>/tmp/grub.cfg
	mmd -i /esp EFI EFI/BOOT EFI/debian
	# As an installer leaves it: with no boot entry, the fallback makes one in the variables.
	mcopy -i /esp /usr/lib/shim/shimx64.efi.signed ::EFI/BOOT/BOOTX64.EFI
	mcopy -i /esp /usr/lib/shim/fbx64.efi.signed ::EFI/BOOT/fbx64.efi
	mcopy -i /esp /usr/lib/shim/shimx64.efi.signed ::EFI/debian/shimx64.efi
	mcopy -i /esp /usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed ::EFI/debian/grubx64.efi
	mcopy -i /esp /usr/lib/shim/BOOTX64.CSV /tmp/grub.cfg ::EFI/debian/
	dd if=/esp of=/disk bs=1M seek=1 conv=notrunc,sparse status=none
	rm /esp' >&2
umount root/proc
mv root/disk disk
PATH=$PATH:/usr/sbin mke2fs -q -F -t ext4 -L root -d root -E offset=$((133120 * 512)) disk 6000M >&2
cat disk
END
system=linux-image-amd64,systemd-sysv,udev,dbus-user-session,network-manager,isc-dhcp-client,sudo,curl,efibootmgr,procps
boot=shim-signed,grub-efi-amd64-signed,dosfstools,fdisk,mtools,zstd
desktop=gdm3,gnome-session,gnome-terminal,nautilus,xserver-xorg-core,xserver-xorg-input-libinput,fonts-cantarell,fonts-dejavu-core
# What OSWorld's own server needs, but for pyautogui, which Debian lacks.
server=python-is-python3,python3-flask,python3-pyatspi,python3-xlib,python3-lxml,python3-requests,python3-pil,python3-numpy,python3-tk,gnome-screenshot,wmctrl
mmdebstrap --quiet --keyring="$KEYRING" --mode=unshare --variant=minbase --format=tar \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/help/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--include="$system,$boot,$desktop,$server" bookworm - "$MIRROR" |
	(cd "$work" && mmdebstrap --unshare-helper sh -eu assemble) | cp --sparse=always /dev/stdin "$1"
