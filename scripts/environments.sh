# Shell functions for the scripts beside this file. They run in the root of the repository.

# Prints the path of a CPython of this version, such as 3.14.
find_python() {
  local candidate
  for candidate in $(type -ap "python$1" python3) \
    "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1"*/bin/python "$(uv python find "$1" 2>/dev/null)"; do
    if is_python "$candidate" "$1"; then echo "$candidate"; return; fi
  done
  return 1
}

is_python() {
  [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$2" ]
}

how_to_install() {
  echo "Install it with \`uv python install $1\` or \`pyenv install $1\`, or put python$1 on PATH."
}

# pip_install FOLDER ARGUMENTS... installs packages. Compiling all their modules takes minutes, so that is
# left to the first import, unless Python has been told not to keep what it compiles.
pip_install() {
  "$1/bin/pip" install --quiet --no-compile ${PYTHONDONTWRITEBYTECODE:+--compile} "${@:2}"
}

# make_environment FOLDER VERSION makes a virtual environment, unless that Python's is there.
make_environment() {
  local python
  if is_python "$1/bin/python" "$2" && [ -x "$1/bin/pip" ]; then return; fi
  if ! python=$(find_python "$2"); then
    echo "This needs Python $2. $(how_to_install "$2")" >&2
    return 1
  fi
  "$python" -m venv --clear "$1"
}

# install_project EXTRAS installs ttweave, and sets $venv to its environment. That is .venv, with the
# Python of .python-version. PYTHON_VERSION=3.15 asks for another one, in .venv-3.15.
install_project() {
  local version newest=3.15
  version=${PYTHON_VERSION:-$(tr -d '[:space:]' <.python-version)}
  venv=.venv${PYTHON_VERSION:+-$PYTHON_VERSION}
  if [ "$venv" = .venv ] && ! is_python .venv/bin/python "$version" &&
    ! find_python "$version" >/dev/null && find_python $newest >/dev/null; then
    echo "Using Python $newest, so tests that need onnxruntime will skip." >&2
    echo "They need Python $version. $(how_to_install "$version")" >&2
    version=$newest
  fi
  make_environment "$venv" "$version"
  pip_install "$venv" --editable ".[$1]"
}
