# A kernel for Bash. piped.go has its protocol. The argument is the marker.
__carrel_marker=$1 __carrel_count=0 __carrel_interrupted=
set --
shopt -s expand_aliases
# The code may read its standard input, and send its output elsewhere.
exec {__carrel_in}<&0 {__carrel_out}>&1 {__carrel_err}>&2 </dev/null

# A return leaves only one function, so after an interrupt every command of the code is replaced by one.
# A builtin that waits, such as read, comes to no next command. The trap for the agent's SIGURG gives it one.
trap '{
	__carrel_interrupted=1
	builtin trap : URG
	builtin shopt -s extdebug
	builtin trap "[[ \${FUNCNAME[*]}\${BASH_SOURCE[*]} ]] && builtin return 130 || builtin true" DEBUG
} 2>/dev/null' INT

while {
	IFS= builtin read -rd '' -u "$__carrel_in" __carrel_env &&
		IFS= builtin read -rd '' -u "$__carrel_in" __carrel_code
} 2>/dev/null; do
	{
		# This is undone here, since an interrupt may also come after its code has ended.
		if [[ $__carrel_interrupted ]]; then
			builtin trap - DEBUG URG
			builtin shopt -u extdebug
		fi
		__carrel_interrupted=
		exec {__carrel_script}<<<"$__carrel_code"
		builtin printf '%sexecute_input {}\n' "$__carrel_marker" >&"$__carrel_out"
	} 2>/dev/null
	# This loop takes a stray break.
	for _ in once; do builtin eval "$__carrel_env source /dev/fd/$__carrel_script"; done
	{
		__carrel_status=$? __carrel_failure=
		exec {__carrel_script}<&-
		if [[ $__carrel_interrupted ]]; then
			__carrel_failure=', "ename": "KeyboardInterrupt", "evalue": "the code was interrupted"'
		elif ((__carrel_status)); then
			__carrel_failure=", \"ename\": \"ExitStatus\", \"evalue\": \"$__carrel_status\""
		fi
		builtin printf '%sexecute_reply {"execution_count": %d%s}\n' \
			"$__carrel_marker" $((__carrel_count++)) "$__carrel_failure" >&"$__carrel_out"
		builtin printf '%sstatus {"execution_state": "idle"}\n' "$__carrel_marker" >&"$__carrel_err"
	} 2>/dev/null
done
