# shellcheck shell=bash
# Set-up shared by ./run and ./run-tests. The caller sets $top to the checkout.
# shellcheck disable=SC2154

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# install_packages LIST...: installs the Debian packages that the lists name and the machine lacks.
install_packages() {
    local package missing=() installed
    if ! command -v dpkg-query >/dev/null; then
        echo "vmctl: this is not Debian; install the equivalents of $* yourself" >&2
        return 0
    fi
    installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')
    while read -r package; do
        [[ $'\n'$installed$'\n' == *$'\n'"installed $package"$'\n'* ]] || missing+=("$package")
    done < <(cat "$@")
    [ ${#missing[@]} = 0 ] && return 0

    echo "vmctl: installing ${missing[*]}" >&2
    # One unreachable third-party source fails the update but not the install.
    as_root apt-get update -qq >&2 || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2 && return 0
    echo "vmctl: as root, run: apt-get install ${missing[*]}" >&2
    return 1
}

# build_in FOLDER [CONFIGURE-OPTION...]: brings a build up to date, silently unless it fails.
build_in() {
    local folder=$1
    shift
    mkdir -p "$folder"
    (
        cd "$folder" || exit
        flock 9
        [ -f Makefile ] || echo "vmctl: building in $folder" >&2
        {
            { [ -f "$top/configure" ] || autoreconf --install "$top"; } &&
                { [ -f Makefile ] || "$top/configure" "$@"; } &&
                make -j"$(nproc)"
        } >build.log 2>&1 && exit
        tail -n 40 build.log >&2
        exit 1
    ) 9>"$folder/build.lock"
}
