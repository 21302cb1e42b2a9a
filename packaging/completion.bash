# shellcheck shell=bash
# Completes the commands and options that the help lists, formats, and otherwise file names.

# _bespoke_listed HEADING COMMAND...: the first word of each line under a heading of its help.
_bespoke_listed() {
    "${@:2}" --help 2>/dev/null | sed -n "/^$1:\$/,/^\$/s/^  \([a-z-][a-z0-9-]*\).*/\1/p"
}

_bespoke() {
    local current=${COMP_WORDS[COMP_CWORD]} command=("${COMP_WORDS[0]/#\~/$HOME}") word choices
    choices=$(_bespoke_listed Commands "${command[@]}")
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ -n $word && $'\n'$choices$'\n' == *$'\n'"$word"$'\n'* ]]; then
            command+=("$word")
            choices=$(_bespoke_listed Commands "${command[@]}")
        fi
    done
    case ${COMP_WORDS[COMP_CWORD - 1]} in
        --format | --cache-type | formats)
            choices=$("${command[0]}" formats 2>/dev/null | sed '1d; s/ .*//')
            ;;
    esac
    [[ $current != -* ]] || choices=$(_bespoke_listed Options "${command[@]}")
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}

complete -o default -F _bespoke bespoke
