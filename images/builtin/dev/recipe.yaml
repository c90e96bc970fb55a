description: For coding, with Node, npm, Python, a C compiler, make, git, ripgrep, jq and editors
base: headless
packages:
  - build-essential
  - esbuild # The interpreter's TypeScript.
  - file
  - jq
  - nano
  - nodejs
  - npm
  - openssh-client
  - pkgconf
  - python-is-python3
  - python3-dev
  - ripgrep
  - rsync
  - sqlite3
  - unzip
  - vim-tiny
  - wget
env:
  EDITOR: nano
  # A global install then needs no sudo.
  NPM_CONFIG_PREFIX: /home/user/.local
