# Sourced by the other scripts. `setup EXTRAS` makes .venv in the checkout, once, and enters it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

apt_install() {
    if ! command -v apt-get >/dev/null; then
        echo "Install these with your package manager, then run this again: $*" >&2
        exit 2
    fi
    local sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    echo "Installing $*" >&2
    $sudo apt-get update -qq >&2
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

setup() {
    local venv=$root/.venv
    local stamp=$venv/installed-$1
    local wanted=$(cat "$root/.python-version" "$root/setup.cfg")
    if [ "$wanted" != "$(cat "$stamp" 2>/dev/null)" ]; then
        local uv=$root/build/uv/bin/uv
        if [ ! -x "$uv" ]; then
            python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv ca-certificates
            python3 -m venv "$root/build/uv"
            "$root/build/uv/bin/pip" install -q --disable-pip-version-check uv >&2
        fi
        echo "Installing ftrain into $venv" >&2
        # uv takes the Python that .python-version names, and fetches it if the machine has none.
        export UV_SYSTEM_CERTS=1
        # An environment of that version stays, with whatever its user has added.
        [[ $("$venv/bin/python" -V 2>&1) == "Python $(cat "$root/.python-version")."* ]] ||
            "$uv" venv -q --seed --clear --project "$root" "$venv" >&2
        "$uv" pip install -q --python "$venv" -e "$root${1:+[$1]}" >&2
        echo "$wanted" >"$stamp"
    fi
    export PATH=$venv/bin:$PATH
}
