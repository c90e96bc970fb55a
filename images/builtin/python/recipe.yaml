description: A Jupyter kernel that is already running, with NumPy, pandas and matplotlib; and Node
base: headless
packages:
  - esbuild # The interpreter's TypeScript.
  - nodejs
  - python3-matplotlib
  - python3-numpy
  - python3-pandas
  - python3-requests
preload: [numpy, matplotlib.pyplot, matplotlib_inline.backend_inline]
setup: |
  # The first import lists the fonts.
  runuser -u user -- env HOME=/home/user python3 -c 'import matplotlib.font_manager'
