description: bash, python3 with pip, git and curl, with no display
packages:
  - bash
  - ca-certificates
  - curl
  - git
  - iproute2
  - less
  - libnss-myhostname # sudo looks the host name up, even one that a user has just set.
  - netbase
  - procps
  - psmisc
  - python3
  - python3-ipykernel # The code interpreter.
  - python3-pip
  - python3-venv
  - sudo
  - tzdata
env:
  LANG: C.UTF-8
files:
  - path: /usr/local/bin/python
    mode: "755"
    content: |
      #!/bin/sh
      exec /usr/bin/python3 "$@"
setup: |
  useradd --create-home --uid 1000 --shell /bin/bash user
  printf '%s\n' 'user ALL=(ALL:ALL) NOPASSWD: ALL' 'Defaults !use_pty' >/etc/sudoers.d/user
  chmod 0440 /etc/sudoers.d/user
  # What is installed later gets its manuals and translations, and is synced.
  rm /etc/dpkg/dpkg.cfg.d/99mmdebstrap
  # mmdebstrap copies these two from the machine that builds.
  rm -f /etc/resolv.conf /etc/hostname
  touch /etc/resolv.conf
  echo carrel >/etc/hostname
  printf '127.0.0.1 localhost\n::1 localhost\n' >/etc/hosts
