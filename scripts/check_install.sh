#!/usr/bin/env bash
# Installs torchcaps into a clean environment outside the checkout, from a wheel and from a
# git+file:// URL. Each install trains on digits, also with site-packages and home read-only.
# The wheel holds the working tree, and the URL the last commit. It takes a few minutes.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
PYTHON=${PYTHON:-python3}
TORCH=${TORCH:-torch==2.13.0}

work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
step() { printf '\n== %s\n' "$*"; }
fail() { echo "FAILED: $*" >&2; exit 1; }

# Permissions do not bind root, unless it gives up the capabilities that override them.
bound=(env)
if [ "$(id -u)" = 0 ]; then
  command -v setpriv >/dev/null || fail "as root this needs setpriv. Run it as another user."
  bound=(setpriv --inh-caps=-all --bounding-set=-all env)
fi

# Runs a program of the environment in the current folder, with only $home to put caches in.
run() {
  "${bound[@]}" -i HOME="$home" PATH="$work/env/bin:/usr/bin:/bin" LANG=C.UTF-8 \
    TMPDIR="$work/tmp" ${OMP_NUM_THREADS:+OMP_NUM_THREADS="$OMP_NUM_THREADS"} "$@"
}

use() {
  mkdir "$work/$1"
  cd "$work/$1"
  if ! {
    run torchcaps train digits --epochs 1 --out run &&
      run torchcaps explain run --max-examples 32
  } 2>log; then
    cat log >&2
    fail "$1"
  fi
  if grep -iE 'traceback|permission|read-only|matplotlib|numba|cache' log; then
    fail "$1 was not quiet"
  fi
  cd "$work"
}

check() {
  step "$1: read-only site-packages and home"
  home=$work/home-$1
  mkdir "$home"
  chmod -R a-w env "$home"
  if run touch "$home/file" 2>/dev/null; then fail "the home is still writable"; fi
  use "$1-read-only"
  chmod -R u+w env "$home"
  step "$1: writable"
  use "$1"
}

step "A clean environment with $TORCH"
mkdir tmp
"$PYTHON" -m venv env
pip=("$work/env/bin/python" -m pip --quiet)
# Compiling every module would take longer than the rest of this script.
"${pip[@]}" install --no-compile "$TORCH"

step "Installing the wheel"
"${pip[@]}" wheel --no-deps --wheel-dir dist "$checkout"
"${pip[@]}" install --no-compile dist/torchcaps-*.whl
package=$(env/bin/python -c 'import torchcaps; print(torchcaps.__path__[0])')
[ -f "$package/py.typed" ] || fail "py.typed is missing"
# Compiles the largest imports, which could not be done once they are read-only.
env/bin/python -c 'import torch._dynamo, numba, sklearn.datasets'
check wheel

# The dependencies stay, and came from the same list. Compiled kernels do not.
step "Installing from git"
"${pip[@]}" uninstall --yes torchcaps
rm -rf "$package"
"${pip[@]}" install "git+$("$PYTHON" -c 'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$checkout")"
check git

step "Both installs work."
