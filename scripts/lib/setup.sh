# shellcheck shell=bash
# Installs what is missing, and builds. Everything it says goes to stderr, which leaves stdout to the user's command.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
VENV=$ROOT/.venv
BUILD=$ROOT/build
# From 22 on, clang-tidy passes over the system's headers, which halves its time.
TIDY_RELEASE=${TIDY_RELEASE:-22}
BUILD_PACKAGES=(g++ pkg-config python3-venv libcli11-dev libfmt-dev libtoml11-dev nlohmann-json3-dev libzstd-dev
  liblz4-dev libxxhash-dev libgtest-dev libgmock-dev)
# shellcheck disable=SC2034 # other scripts use it
LINT_PACKAGES=(git python3-venv clang-format-19 shellcheck shfmt)
# Without its bytecode, each import of a large package takes several times as long.
unset PYTHONDONTWRITEBYTECODE

say() { echo "cmpshim: $*" >&2; }

fail() {
  say "$*"
  exit 1
}

has_new_nvcc() { [[ $("$1" --version 2>/dev/null) == *release\ 1[2-9]* ]]; }

# Ubuntu 22.04's own nvcc is too old, and comes before NVIDIA's in PATH.
need_cuda() {
  local folder
  for folder in "${CUDA_HOME:-}" /usr/local/cuda; do
    if ! has_new_nvcc nvcc && has_new_nvcc "$folder/bin/nvcc"; then PATH=$folder/bin:$PATH; fi
  done
  has_new_nvcc nvcc ||
    fail "no nvcc of CUDA 12 or later was found. Install the package cuda-toolkit from NVIDIA's repository," \
      "and put its bin folder first in PATH."
}

# One for each core, and for each gigabyte of memory.
build_jobs() {
  awk -v cores="$(nproc)" '/^MemTotal/ { fit = int($2 / 1000000); print fit < 1 ? 1 : fit < cores ? fit : cores }' /proc/meminfo
}

cuda_major() { nvcc --version | sed -n 's/.*release \([0-9]*\).*/\1/p'; }

need_system_packages() {
  local package missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu; if the build fails, install your system's equivalents of: $*"
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  say "installing with apt: ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  # A repository that is out of reach need not stop the install.
  "${sudo[@]}" apt-get update -qq >&2 || true
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2 ||
    fail "could not install them. As root, run: apt-get install ${missing[*]}"
}

# Takes an environment, and what to install. uv unpacks a large package with less work than pip, but does not know a
# mirror that only pip's settings name.
install_into() {
  [[ -x $VENV/bin/uv ]] && "$VENV/bin/uv" pip install --quiet --no-cache --python "$1/bin/python" "${@:2}" >&2 && return
  [[ -x $1/bin/pip ]] || python3 -m venv "$1" >&2
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${@:2}" >&2
}

# Takes the name of a list in scripts/requirements.
need_python_packages() {
  local list=$ROOT/scripts/requirements/$1.txt stamp=$VENV/$1.installed
  cmp -s "$list" "$stamp" && "$VENV/bin/python" -c '' && return
  if ! "$VENV/bin/python" -m pip --version >/dev/null 2>&1; then
    python3 -m venv --clear "$VENV" >&2 || fail "could not make $VENV. Install the package python3-venv."
  fi
  say "installing into .venv: $(grep -v '^#' "$list" | xargs)"
  install_into "$VENV" -r "$list" || fail "pip could not install the packages in $list."
  cp "$list" "$stamp"
}

# Each release of PyTorch gets an environment of its own, of about 5 GB.
need_torch() {
  local home=$VENV/torch-$1 packages=("torch==$1" numpy pytest)
  [[ -f $home/installed ]] && return
  say "installing into .venv/torch-$1: ${packages[*]}"
  python3 -m venv --clear --without-pip "$home" >&2
  install_into "$home" "${packages[@]}" ||
    fail "could not install torch $1. Name another release in TORCH_RELEASES, or set it empty to skip those tests."
  # This compiles the bytecode, which would be far slower under the tests' sanitizer.
  "$home/bin/python" -c 'import pytest, torch._inductor.compile_fx' >&2
  touch "$home/installed"
}

need_build_tools() {
  need_cuda
  need_system_packages "${BUILD_PACKAGES[@]}"
  need_python_packages build
}

# Only the tests and the benchmarks need it.
need_cudnn() {
  need_build_tools
  [[ ! -f $VENV/cudnn-cu$(cuda_major).installed ]] || return 0
  ! nvcc -E -x c++ -include cudnn.h /dev/null >/dev/null 2>&1 || return 0
  need_python_packages "cudnn-cu$(cuda_major)"
  [[ ! -f $BUILD/build.ninja ]] || PATH=$VENV/bin:$PATH meson setup --reconfigure "$BUILD" "$ROOT" >&2
}

# Takes the name of a list in scripts/requirements, and options for micromamba. It installs into that folder of .venv.
need_conda_packages() {
  local list=$ROOT/scripts/requirements/$1.txt home=$VENV/$1
  cmp -s "$list" "$home/installed" && return
  command -v micromamba >/dev/null || fail "micromamba was not found. See https://mamba.readthedocs.io for how to install it."
  say "installing into .venv/$1 with micromamba: $(grep -v '^#' "$list" | xargs)"
  rm -rf "$home"
  micromamba create --quiet --yes --prefix "$home" --override-channels --channel conda-forge --file "$list" "${@:2}" >&2
  cp "$list" "$home/installed"
}

# Makes the compilers and libraries of such a folder the ones in use.
use_conda_tools() {
  export PATH=$VENV/bin:$1/bin:$1/nvvm/bin:$PATH CXX=$1/bin/x86_64-conda-linux-gnu-g++
  export NVCC_PREPEND_FLAGS="-ccbin $CXX -isystem $1/include" CPPFLAGS="-isystem $1/include"
  export PKG_CONFIG_LIBDIR=$1/lib/pkgconfig:$1/share/pkgconfig
}

# What the tests need besides the build. TORCH_RELEASES lists the releases of PyTorch. They arrive during the build.
build_for_tests() {
  local release install installs=()
  need_build_tools
  need_python_packages test
  need_cudnn # before the rest, so that only one installer writes to .venv at a time
  # The preload is tested against both major versions of cuBLAS. The toolkit has one of them.
  need_python_packages "cublas$(($(cuda_major) == 12 ? 13 : 12))" &
  installs+=($!)
  for release in ${TORCH_RELEASES-2.16.0}; do
    need_torch "$release" &
    installs+=($!)
  done
  build_targets tests
  for install in "${installs[@]}"; do wait "$install"; done
}

# Builds the libraries, and any further targets that are named. CUDA_ARCHS, such as "75,86", sets the architectures.
# BUILD_OPTIONS holds further options for meson.
build_targets() {
  local options
  read -ra options <<<"${BUILD_OPTIONS:-}"
  need_build_tools
  [[ -z ${CUDA_ARCHS:-} ]] || options+=("-Dcuda-archs=$CUDA_ARCHS")
  if [[ ! -f $BUILD/build.ninja ]]; then
    PATH=$VENV/bin:$PATH meson setup "${options[@]}" "$BUILD" "$ROOT" >&2
  elif ((${#options[@]})); then
    PATH=$VENV/bin:$PATH meson configure "${options[@]}" "$BUILD" >&2
  fi
  PATH=$VENV/bin:$PATH ninja -C "$BUILD" -j "$(build_jobs)" all "$@" >&2
}

# The kernels are checked as the C++ that the emulator compiles, since this clang cannot read CUDA 13's headers.
run_clang_tidy() {
  nice "run-clang-tidy-$TIDY_RELEASE" -quiet -p "$BUILD" -j "$(nproc)" -extra-arg=-Wno-unused-command-line-argument \
    '^(?!.*/libchecked_).*\.cpp$' >"$BUILD/clang-tidy.log" 2>&1 || {
    grep -A3 -E '(error|warning): ' "$BUILD/clang-tidy.log" >&2
    fail "clang-tidy found faults"
  }
}
