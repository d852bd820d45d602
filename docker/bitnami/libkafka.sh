#!/bin/bash
# Stands in for the shell libraries of Bitnami's image, with the functions that its chart calls.

info() { echo "INFO  $*" >&2; }
warn() { echo "WARN  $*" >&2; }
error() { echo "ERROR $*" >&2; }

is_boolean_yes() { [[ ${1,,} =~ ^(1|yes|true)$ ]]; }

# retry_while COMMAND [TRIES] [SECONDS]: succeeds as soon as the command does.
retry_while() {
  local words tries
  read -r -a words <<<"$1"
  for ((tries = ${2:-12}; tries > 0; tries--)); do
    "${words[@]}" && return
    sleep "${3:-5}"
  done
  return 1
}

# replace_in_file FILE PATTERN REPLACEMENT. It writes in place, because the file may be a mount.
replace_in_file() {
  local edited separator=$'\001'
  edited=$(sed -E "s$separator$2$separator$3${separator}g" "$1") || return
  printf '%s\n' "$edited" >"$1"
}

# kafka_common_conf_set FILE KEY VALUE: sets a property, in place of any line that sets it.
kafka_common_conf_set() {
  local line lines=()
  while IFS= read -r line || [[ -n $line ]]; do
    [[ $line == "$2"=* ]] || lines+=("$line")
  done <"$1"
  printf '%s\n' "${lines[@]}" "$2=$3" >"$1"
}

kafka_server_conf_set() {
  kafka_common_conf_set "${KAFKA_CONF_FILE:-/opt/bitnami/kafka/config/server.properties}" "$@"
}

# The chart turns PEM files into Java's stores with openssl and keytool, which this image lacks. ottla
# tells a store's format by its content, so these two functions pass the PEM text on under the names
# that the chart gives. Any other use of them fails.

# Prints the value that follows OPTION among the other arguments.
option_value() {
  local option=$1
  while (($# > 2)) && [[ $2 != "$option" ]]; do shift; done
  [[ ${2-} == "$option" ]] && echo "${3-}"
}

openssl() {
  local input
  input=$(option_value -in "$@") || input=/dev/null
  if [[ $1 == pkcs8 ]] && grep -q 'PRIVATE KEY' "$input" && ! grep -q ENCRYPTED "$input"; then
    if option_value -out "$@" >/dev/null; then cp "$input" "$(option_value -out "$@")"; else cat "$input"; fi
  elif [[ $1 == pkcs12 && $2 == -export ]]; then
    awk 1 "$(option_value -inkey "$@")" "$input" >"$(option_value -out "$@")"
  else
    error "openssl $1 cannot be run in this image; give it a PEM key that is not encrypted, or JKS stores"
    return 1
  fi
}

keytool() {
  if [[ $1 == -importkeystore ]]; then
    cp "$(option_value -srckeystore "$@")" "$(option_value -destkeystore "$@")"
  elif [[ " $* " == *" -import "* ]]; then
    # Like keytool, trust only the first certificate in the file.
    sed '/-----END CERTIFICATE-----/q' "$(option_value -file "$@")" >>"$(option_value -keystore "$@")"
  else
    error "keytool $1 cannot be run in this image"
    return 1
  fi
}
