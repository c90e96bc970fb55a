# Runs in a VM, as root, on a container image of any distribution. The sudo rule holds once sudo is installed.
if ! id user >/dev/null 2>&1; then
	if command -v useradd >/dev/null; then
		useradd --create-home --shell "$(command -v bash || echo /bin/sh)" user
	else
		number=1000
		while grep -qs ":$number:" /etc/passwd /etc/group; do number=$((number + 1)); done
		echo "user:x:$number:$number::/home/user:/bin/sh" >>/etc/passwd
		echo "user:x:$number:" >>/etc/group
	fi
fi
mkdir -p /home/user /etc/sudoers.d
chown "user:$(id -g user)" /home/user
printf '%s\n' 'user ALL=(ALL:ALL) NOPASSWD: ALL' 'Defaults !use_pty' >/etc/sudoers.d/user
chmod 0440 /etc/sudoers.d/user
