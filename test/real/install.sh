#!/usr/bin/env bash
# Installs the programs that `npm run test:real` drives. Needs root on x86_64 Debian 12, and micromamba.
# Safe to run again: each step is skipped when its result is there.
set -euo pipefail

lab="$(cd "$(dirname "$0")/../.." && pwd)/.lab"
debian_packages=(
  busybox-static containerd docker-registry docker.io haproxy iproute2 nginx openssl qemu-user-static runc
  tinyproxy-bin util-linux
)
conda_packages=(
  crane etcd flux 'kubernetes-client=1.34' 'kubernetes-helm=4' 'kubernetes-server=1.34' kustomize skopeo zstd
)
conda_programs=(crane etcd flux helm kube-apiserver kube-controller-manager kube-scheduler kubectl kustomize skopeo zstd)
# These stay off the PATH, where they would hide Helm 4, and Debian's runc and Docker client.
side_packages=(buildah cosign 'docker-cli=28' 'kubernetes-helm=3' podman)
side_programs=(buildah cosign docker helm podman)
# dockerd and the libraries that it loads.
foreign_packages=(
  docker.io libblkid1 libc6 libcap2 libdevmapper1.02.1 libgcc-s1 libgcrypt20 libgpg-error0 liblz4-1 liblzma5
  libpcre2-8-0 libselinux1 libsystemd0 libudev1 libzstd1
)
# What the images for the tests of verifying are built from.
program_packages=(busybox-static coreutils dash dumb-init libc6 tini)
cross_packages=(gcc-12-aarch64-linux-gnu libc6-arm64-cross libc6-dev-arm64-cross libgcc-12-dev-arm64-cross libstdc++6-arm64-cross)
# Packages of the first kind have one prebuilt add-on, and those of the second have many.
addon_packages=(@node-rs/crc32-linux-{x64,arm64}-gnu@1.10.6 bcrypt@6.0.0 leveldown@6.1.1)
# The C libraries of Enterprise Linux 8, 9 and 10.
sysroot_versions=(2.28 2.34 2.39)

install_debian_packages() {
  local package missing=()
  for package in "${debian_packages[@]}"; do
    [[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  apt-get update -qq
  # --no-remove: stop rather than replace a Docker that was installed from other packages.
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends --no-remove "${missing[@]}"
}

# Uses package lists of its own, so that the machine's dpkg learns no new architecture.
unpack_packages() {
  local folder="$lab/$1" architecture=$2 work="$lab/$1.partial" deb
  shift 2
  [[ -d "$folder" ]] && return 0
  rm -rf "$work"
  mkdir -p "$work"/{lists/partial,cache,root}
  local apt=(
    apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" -o APT::Sandbox::User=root
    -o "Dir::State::Lists=$work/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$work/cache"
  )
  "${apt[@]}" update
  (cd "$work" && "${apt[@]}" download "$@")
  for deb in "$work"/*.deb; do dpkg-deb -x "$deb" "$work/root"; done
  mv "$work/root" "$folder"
  rm -rf "$work"
}

install_conda_packages() {
  local folder="$lab/$1" program
  local -n packages=$2 programs=$3
  for program in "${programs[@]}"; do
    [[ -x "$folder/bin/$program" ]] && continue
    if ! command -v micromamba >/dev/null; then
      echo "micromamba is missing. It installs ${packages[*]} from conda-forge." >&2
      exit 1
    fi
    rm -rf "$folder"
    micromamba create -q -y -p "$folder" -c conda-forge "${packages[@]}"
    return 0
  done
}

# Fills .lab/parts/NAME by running a command, whose last argument is the folder to fill.
install_part() {
  local folder="$lab/parts/$1"
  shift
  [[ -d "$folder" ]] && return 0
  rm -rf "$folder.partial"
  "$@" "$folder.partial"
  mv "$folder.partial" "$folder"
}

conda_part() {
  micromamba create -q -y -c conda-forge "${@:1:$#-1}" -p "${!#}"
}

npm_part() {
  mkdir -p "$2"
  tar -xf "$2/$(npm pack --loglevel error --pack-destination "$2" "$1")" -C "$2" --strip-components 1
  rm "$2"/*.tgz
}

mkdir -p "$lab/parts"
install_debian_packages
for architecture in arm64 armhf; do unpack_packages "$architecture" "$architecture" "${foreign_packages[@]}"; done
for architecture in amd64 arm64 armhf; do
  unpack_packages "programs-$architecture" "$architecture" "${program_packages[@]}"
done
install_conda_packages conda conda_packages conda_programs
install_conda_packages side side_packages side_programs
unpack_packages cross amd64 "${cross_packages[@]}"
for package in "${addon_packages[@]}"; do install_part "$(basename "${package%@*}")" npm_part "$package"; done
install_part python conda_part python=3.12 markupsafe
install_part markupsafe-arm64 conda_part --platform linux-aarch64 --no-deps 'markupsafe=*=py312*'
for version in "${sysroot_versions[@]}"; do
  install_part "sysroot-$version" conda_part --no-deps "sysroot_linux-64=$version"
done
echo 'The programs for npm run test:real are installed.'
