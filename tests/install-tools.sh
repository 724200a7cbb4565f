#!/bin/sh
# Installs the programs that the tests run: samtools, minimap2, racon, Chromium, NanoPlot, pycoQC.
#
#     tests/install-tools.sh DIR
#
# Whatever is not on PATH afterwards is in DIR/bin. Root gets Debian's packages installed; anyone
# else gets them unpacked under DIR. PYTHON names the interpreter for NanoPlot and pycoQC.
set -eu

mkdir -p "${1:?usage: install-tools.sh DIR}/bin"
dir=$(cd "$1" && pwd)
PATH="$dir/bin:$PATH"

unpack_packages() {
    state="$dir/apt"
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    # An empty list of hooks, since those of the system tidy folders that only root may write to.
    printf '#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n' \
        >"$state/apt.conf"
    own_apt() {
        apt-get -qq -c "$state/apt.conf" -o Dir::State::Lists="$state/lists" \
            -o Dir::Cache="$state" -o Debug::NoLocking=1 "$@"
    }
    own_apt update
    own_apt install -y --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$dir/debian"; done
    rm -rf "$state"
    libraries=$(find "$dir/debian" -name '*.so*' -printf '%h\n' | sort -u | paste -sd: -)
    for program; do
        # Debian's /usr/bin/chromium is a script that holds absolute paths.
        binary="$dir/debian/usr/lib/$program/$program"
        [ -x "$binary" ] || binary="$dir/debian/usr/bin/$program"
        printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$libraries" "$binary" \
            >"$dir/bin/$program"
        chmod +x "$dir/bin/$program"
    done
}

# Gives the program an environment of its own, and makes it anew when the requirements change.
install_python_tool() {
    program=$1
    shift
    home="$dir/$program"
    if [ -x "$dir/bin/$program" ] && [ "$(cat "$home/requirements" 2>/dev/null)" = "$*" ]; then
        return
    fi
    echo "installing $program"
    "${PYTHON:-python3}" -m venv --clear "$home"
    "$home/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@"
    ln -sf "$home/bin/$program" "$dir/bin/$program"
    echo "$*" >"$home/requirements"
}

set --
for program in samtools minimap2 racon chromium; do
    command -v "$program" >/dev/null || set -- "$@" "$program"
done
if [ $# -gt 0 ]; then
    if ! command -v apt-get >/dev/null; then
        echo "install-tools.sh: put these on PATH, then run this again: $*" >&2
        exit 1
    fi
    echo "installing $*"
    if [ "$(id -u)" = 0 ]; then
        apt-get -qq -o DPkg::Lock::Timeout=300 update
        DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install -y \
            --no-install-recommends "$@" >/dev/null
    else
        unpack_packages "$@"
    fi
fi

install_python_tool NanoPlot NanoPlot==1.48.0
# pycoQC pins a plotly of 2019, which NanoPlot cannot use, and predates pandas 3.
install_python_tool pycoQC pycoQC==2.5.2 'pandas<3' 'setuptools<80'
