# shellcheck shell=bash
# Other Debian hosts to test on, as systemd-nspawn containers. The caller is root and sets $top.
# shellcheck disable=SC2154

checkout_inside=/var/tmp/vmctl-tests/checkout

debian_mirror() {
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p |
        grep . || echo "apt lists no Debian archive; run apt-get update on a Debian host" >&2
}

# container_make TREE SUITE: a bare Debian with systemd, which reaches packages as this host does.
container_make() {
    local tree=$1 suite=$2 file
    [ -e "$tree/etc/vmctl-container" ] && return
    rm -rf --one-file-system "$tree"
    mkdir -p "$(dirname "$tree")"
    # In a mount namespace, so that an interruption leaves nothing mounted in the tree.
    unshare --mount mmdebstrap --quiet --mode=root --variant=apt --dpkgopt=force-unsafe-io \
        --include=ca-certificates,dbus,dbus-user-session,libpam-systemd,systemd-sysv \
        "$suite" "$tree" "$(debian_mirror)" || return
    cp --dereference /etc/ssl/certs/ca-certificates.crt \
        "$tree/usr/local/share/ca-certificates/host.crt"
    for file in /etc/hosts /etc/resolv.conf /etc/pip.conf /etc/npmrc; do
        [ ! -e $file ] || cp --dereference --remove-destination $file "$tree$file"
    done
    container_run "$tree" sh -c 'update-ca-certificates >/dev/null 2>&1 && touch /etc/vmctl-container'
}

# container_copy_checkout TREE FOLDER: the files that git knows or would add, with their times.
container_copy_checkout() {
    mkdir -p "$1$2"
    find "$1$2" -mindepth 1 -maxdepth 1 -type d ! -name 'build*' -exec rm -rf {} +
    git -C "$top" ls-files -z --cached --others --exclude-standard |
        tar -C "$top" --null --files-from=- --ignore-failed-read --create |
        tar -C "$1$2" --extract --no-same-owner
}

# Sets $nspawn to the command line that starts a container in TREE.
container_command() {
    nspawn=(env SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 systemd-nspawn --quiet --directory="$1"
        --register=no --keep-unit --resolv-conf=off --timezone=off --link-journal=no
        --capability=CAP_NET_ADMIN --console=pipe)
}

# nspawn covers parts of /proc, and the kernel lets a user namespace mount a new /proc only where a
# whole one is in sight. A real host has that, and a tun device that udev has opened to all.
like_a_real_host='mkdir -p /run/whole-proc && mount -t proc proc /run/whole-proc &&
    { [ ! -e /dev/net/tun ] || chmod 666 /dev/net/tun; }'

# container_run TREE COMMAND...: runs it without booting, on this host's network, to install things.
container_run() {
    local nspawn name variables=()
    container_command "$1"
    shift
    for name in $(compgen -e | grep -iE '_proxy$|index_url$|_registry$'); do
        variables+=("--setenv=$name=${!name}")
    done
    "${nspawn[@]}" "${variables[@]}" --as-pid2 sh -c "$like_a_real_host"' && exec "$@"' - "$@" \
        </dev/null
}

# container_prepare TREE PACKAGE-LIST...: a Debian 13 with vmctl built and a base image, which is all
# that needs the network.
container_prepare() {
    container_make "$1" trixie &&
        container_copy_checkout "$1" $checkout_inside &&
        container_run "$1" env top=$checkout_inside bash -ec "
            cd $checkout_inside
            . scripts/setup.sh
            ./run --version
            install_packages ${*:2}
            python3 -B tests/home.py"
}

# container_boot TREE: boots it with no network, for container_enter and then container_halt.
container_boot() {
    local nspawn
    container_command "$1"
    "${nspawn[@]}" --private-network --boot </dev/null >"$1.log" 2>&1 &
    container_pid=$!
    for _ in $(seq 600); do
        kill -0 "$container_pid" 2>/dev/null || break
        container_init=$(pgrep --parent "$container_pid" --exact systemd) &&
            case $(container_enter systemctl is-system-running 2>/dev/null) in
            running | degraded)
                container_enter sh -c "$like_a_real_host"
                return
                ;;
            esac
        sleep 0.2
    done
    echo "the container in $1 did not boot:" >&2
    cat "$1.log" >&2
    return 1
}

container_enter() {
    nsenter --target "$container_init" --all \
        env -i PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 "$@"
}

container_halt() {
    [ -n "${container_pid:-}" ] || return 0
    kill "$container_pid" 2>/dev/null
    wait "$container_pid"
    container_pid=
}
