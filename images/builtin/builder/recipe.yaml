description: Buildah, with which carrel image build runs a Dockerfile
base: headless
packages: [buildah, crun, netavark] # Buildah looks for the last, even if it needs no network of its own.
