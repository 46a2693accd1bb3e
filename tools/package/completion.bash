# shellcheck shell=bash
# Completion for weft. Its words come from the command's own help.
_weft() {
	local words='' word=${COMP_WORDS[COMP_CWORD]}
	if [ "$COMP_CWORD" = 1 ]; then
		words="--help --prefix --version $("$1" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p')"
	elif [[ $word = -* ]]; then
		words="--help $("$1" "${COMP_WORDS[1]}" --help 2>/dev/null |
			sed '/^Example/d' | grep -oE -- '--[a-z][a-z_-]*')"
	fi
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word" | sort -u)
}
complete -o default -F _weft weft
