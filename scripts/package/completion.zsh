#compdef gpt2
# Zsh completion for gpt2. Commands, options and values are parsed from --help.
local previous_word=$words[CURRENT-1] choices
local -a help=(${words[1]/#\~/$HOME} ${words[2,CURRENT-1][1]} --help)
compset -P 1 '--[a-z-]##=' && previous_word=${IPREFIX%=}
if [[ $PREFIX == -* ]]; then
  choices=$($help 2>/dev/null | grep -E '^ +-' | grep -oE -- '--[a-z-]+')
elif (( CURRENT == 2 )); then
  choices=$($help 2>/dev/null | sed -nE '/^S[Uu][Bb]/,/^$/s/^  ([a-z]+) .*/\1/p')
elif [[ $previous_word == --[a-z-]## ]]; then
  choices=$($help 2>/dev/null | sed -nE "s/^ +$previous_word +([a-z0-9_]+(\|[a-z0-9_]+)+).*/\1/p" | tr '|' '\n')
fi
if [[ -n $choices ]]; then compadd -- ${(f)choices}; else _files; fi
