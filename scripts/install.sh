# shellcheck shell=bash
# Gets the programs that the checks need into .test-cache. Sourced from the repository's root.

cache=$PWD/.test-cache
mkdir -p "$cache"

# program NAME PACKAGE: prints the path of NAME, from PATH or else from conda-forge's PACKAGE.
program() {
    command -v "$1" || conda_program "$@"
}

# conda_program NAME PACKAGE: the same, whatever is on PATH.
conda_program() {
    local name=$1 package=$2 dir=$cache/${2%%=*}
    if [ ! -x "$dir/bin/$name" ] && command -v micromamba >/dev/null; then
        echo "installing $package" >&2
        micromamba create -y -q -p "$dir" --override-channels -c conda-forge "$package" >&2
    fi
    [ -x "$dir/bin/$name" ] && echo "$dir/bin/$name"
}

# python_packages NAME PIP_ARGUMENT...: a virtual environment in .test-cache/NAME that has them.
python_packages() {
    local dir=$cache/$1
    shift
    { [ -x "$dir/bin/pip" ] || python3 -m venv "$dir"; } && "$dir/bin/pip" install -q --disable-pip-version-check "$@"
}

# system_packages PROGRAM PACKAGE...: installs Debian's packages if PROGRAM is missing and this user may.
system_packages() {
    command -v "$1" >/dev/null && return
    shift
    [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || return
    echo "installing $*" >&2
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}
