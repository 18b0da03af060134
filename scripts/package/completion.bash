# Bash completion for gpt2. Commands, options and values are parsed from --help.
_gpt2() {
  local word=$2 previous_word=$3 choices help=("${1/#\~/$HOME}" --help)
  [[ $previous_word != = ]] || previous_word=${COMP_WORDS[COMP_CWORD - 2]} # Bash splits --by=w into three words.
  ((COMP_CWORD == 1)) || help=("${help[0]}" "${COMP_WORDS[1]}" --help)
  if [[ $word == -* ]]; then
    choices=$("${help[@]}" 2>/dev/null | grep -E '^ +-' | grep -oE -- '--[a-z-]+')
  elif ((COMP_CWORD == 1)); then
    choices=$("${help[@]}" 2>/dev/null | sed -nE '/^S[Uu][Bb]/,/^$/s/^  ([a-z]+) .*/\1/p')
  elif [[ $previous_word =~ ^--[a-z-]+$ ]]; then
    choices=$("${help[@]}" 2>/dev/null | sed -nE "s/^ +$previous_word +([a-z0-9_]+(\|[a-z0-9_]+)+).*/\1/p" | tr '|' ' ')
  fi
  read -r -d '' -a COMPREPLY < <(compgen -W "$choices" -- "$word") || true # bash 3.2 has no mapfile.
}
complete -o default -F _gpt2 gpt2
