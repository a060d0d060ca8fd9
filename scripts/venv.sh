# shellcheck shell=sh
# Sourced by ./run, ./test and .ci/run, which set $root to the checkout.

venv="${root:?}/.venv"

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

is_new_enough() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null
}

create_venv() {
    lacking=
    for python in python3 python python3.14 python3.13 python3.12 python3.11 python3.10; do
        python=${PYTHON:-$python}
        is_new_enough "$python" || continue
        if "$python" -c 'import ensurepip, venv' 2>/dev/null; then
            "$python" -m venv "$venv" >&2 || fail "Could not create $venv; the cause is above."
            return
        fi
        lacking=${lacking:-$python}
    done
    [ -z "$lacking" ] || fail "$lacking cannot create a virtual environment: it has no venv or ensurepip module." \
        "On Debian or Ubuntu, add them with: sudo apt install python3-venv"
    fail "Patchbay needs Python 3.10 or newer, and found none${PYTHON:+ at $PYTHON}." \
        "Install one, or name it, as in: PYTHON=/path/to/python3 $0"
}

# What an install depends on: where the checkout is, and what it requires.
fingerprint() {
    printf '%s\n' "$root"
    cat "$root/pyproject.toml"
}

is_installed() {
    [ -x "$venv/bin/python" ] && [ -x "$venv/bin/patchbay" ] && [ -f "$venv/.installed-$1" ] &&
        [ "$(fingerprint)" = "$(cat "$venv/.installed-$1")" ]
}

# Usage: set_up app|dev
set_up() {
    if is_installed "$1" || is_installed dev; then
        return
    fi
    echo "Setting up $venv; later runs skip this." >&2
    [ -e "$venv/pyvenv.cfg" ] || create_venv
    # Never cleared here: it may be an environment that the operator made.
    is_new_enough "$venv/bin/python" || fail "$venv has no working Python 3.10 or newer." "Remove it and try again."
    "$venv/bin/python" -m pip --version >/dev/null 2>&1 || "$venv/bin/python" -m ensurepip >&2 ||
        fail "$venv has no pip." "Remove it and try again."
    case $1 in
    dev) project=".[dev]" ;;
    *) project="." ;;
    esac
    if ! (cd "$root" && "$venv/bin/python" -m pip install --editable "$project") >"$venv/pip.log" 2>&1; then
        tail -n 20 "$venv/pip.log" >&2
        fail "pip could not install Patchbay's dependencies; all that it said is in $venv/pip.log." \
            "Check the network and your package index, then try again."
    fi
    compile_source
    fingerprint >"$venv/.installed-$1"
}

# An editable install has no bytecode, and under PYTHONDONTWRITEBYTECODE every start would compile anew.
compile_source() {
    "$venv/bin/python" -m compileall -qq "$root/tui" || true
}
