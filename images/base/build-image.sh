#!/bin/sh
# Runs as root in a throwaway guest, never on the host: core/builder.c passes its
# text to sh.  Builds from the working folder, and leaves an archive at OUTPUT.
#
# Usage: build-image OUTPUT container CONTAINERFILE
#        build-image OUTPUT flake ATTRIBUTE
set -eu
output=$1
scratch=$(dirname "$output")

buildah() {
  command buildah --root "$scratch/containers" --runroot /run/containers \
    --storage-driver overlay "$@"
}

# The VM is the isolation, so a chroot on its network is enough.  Each step is
# lent the variables and files by which this guest reaches its registries, and
# none of them stays in the image.
build_container() {
  set -- --file "$1"
  for name in $(env | sed -nE 's/^((npm_config|NPM_CONFIG|PIP|UV)_\w+|\w*(CERT|CA_|CAINFO)\w*)=.*/\1/p'); do
    value=$(printenv "$name")
    set -- "$@" --env "$name=$value" --unsetenv "$name"
    if [ -f "$value" ]; then
      case " $* " in
        *" $value:$value:ro "*) ;;
        *) set -- "$@" --volume "$value:$value:ro" ;;
      esac
    fi
  done
  buildah build --isolation chroot --network host --tag vmctl-build "$@" .
  buildah push --disable-compression vmctl-build "oci-archive:$output"
}

nix() {
  command nix --extra-experimental-features 'nix-command flakes' \
    --option build-users-group '' "$@"
}

# A result that is a file is an image already, as dockerTools makes them.  One
# that is a folder becomes the root, over the store paths that it needs.
build_flake() {
  nix build --print-build-logs --no-write-lock-file --out-link "$scratch/result" "path:.#$1"
  result=$(readlink -f "$scratch/result")
  if [ -f "$result" ]; then
    cp "$result" "$output"
    return
  fi
  mkdir "$scratch/root"
  cp -a "$result/." "$scratch/root"
  find "$scratch/root" -type d -exec chmod u+w {} +
  mkdir -p "$scratch/root/etc"
  tar -cf "$output" -C "$scratch/root" .
  nix path-info --recursive "$result" >"$scratch/closure"
  tar -rf "$output" --files-from "$scratch/closure"
}

"build_$2" "$3"
