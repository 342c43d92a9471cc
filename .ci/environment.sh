# Sourced from the repository's root. `use_environment EXTRAS` makes .venv if need be, installs
# this checkout into it, and puts it on the PATH. It builds again when the kernels have changed.
use_environment() {
    local target=.${1:+[$1]} python=${PYTHON:-python3} stamp extras
    local pip=(python -m pip install --quiet --disable-pip-version-check --no-compile)
    if [ ! -x .venv/bin/pip ]; then
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
            echo "gpuzarr needs Python 3.11 or later: set PYTHON to one" >&2
            return 1
        }
        "$python" -m venv .venv || return
    fi
    export PATH=$PWD/.venv/bin:$PATH
    unset PYTHONDONTWRITEBYTECODE # only the modules that are used get compiled, when they first are
    stamp=$(cat pyproject.toml CMakeLists.txt codecs/*/* | cksum)
    if [ "$(cat ".venv/installed-$1" 2>/dev/null)" != "$stamp" ]; then
        echo "Installing gpuzarr into .venv, which takes a minute or two" >&2
        # uv unpacks several times faster than pip, and during the build, but ignores pip's settings.
        "${pip[@]}" uv &&
            uv pip install --quiet --python .venv/bin/python --reinstall-package gpuzarr --editable "$target" ||
            "${pip[@]}" --editable "$target" || return
        rm -f .venv/installed-*
        for extras in "" "$1" ${1//,/ }; do echo "$stamp" >".venv/installed-$extras"; done
    fi
}
