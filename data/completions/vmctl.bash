# shellcheck shell=bash
# vmctl itself knows the candidates.

_vmctl() {
    local word _summary
    COMPREPLY=()
    while IFS=$'\t' read -r word _summary; do
        printf -v word %q "$word"
        COMPREPLY+=("$word")
    done < <("$1" complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _vmctl vmctl
