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
