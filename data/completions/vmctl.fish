# vmctl itself knows the candidates.

function __vmctl_candidates
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l current (commandline --current-token --cut-at-cursor)
    $words[1] complete -- $words[2..] "$current" 2>/dev/null
end

complete --command vmctl --no-files --condition '__vmctl_candidates | string length --quiet' \
    --arguments '(__vmctl_candidates)'
