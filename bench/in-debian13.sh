#!/usr/bin/env bash
# Usage, as root: bench/in-debian13.sh NAME...
# Runs those modules in the tests' Debian 13 container, and adds their figures to the report.
set -eu
top=$(dirname "$(dirname "$(readlink -f "$0")")")
# shellcheck source=scripts/setup.sh
. "$top/scripts/setup.sh"
# shellcheck source=scripts/container.sh
. "$top/scripts/container.sh"

kept=/var/tmp/vmctl-tests
tree=$kept/debian13
python=(env PYTHONPATH=tests /usr/bin/python3 -B)
cd "$top"
install_packages packages/test-host.txt
container_prepare "$tree" packages/{test,bench}.txt
container_run "$tree" env -C "$checkout_inside" "${python[@]}" bench/stock.py

trap container_halt EXIT
container_boot "$tree"
container_enter env -C "$checkout_inside" "${python[@]}" bench/main.py --for-other-host "$@"
mkdir -p build/bench/debian13
for name; do
    cp "$tree$checkout_inside/build/bench/$name.json" build/bench/debian13
done
"${python[@]}" bench/main.py --report-only
