# shellcheck shell=bash
# Runs `ottla` with this script's arguments, and with the settings that differ between the pods of
# one StatefulSet or come from a Secret. It also writes /tmp/admin.properties for ottla's commands.
set -euo pipefail
umask 077

fail() {
  echo "error: $*" >&2
  exit 2
}

# Prints a password from the SASL Secret as a quoted JAAS value.
quoted_password() {
  local password
  password=$(cat "/etc/ottla/sasl/$1") || fail "the Secret in sasl.secretName has no key $1"
  [[ -n $password ]] || fail "$1 is empty in the Secret in sasl.secretName"
  password=${password//\\/\\\\}
  printf '"%s"' "${password//\"/\\\"}"
}

host=$STATEFUL_SET-$NODE_INDEX.$NODES_DOMAIN
roles=broker
listeners=CLIENT://:9092,BROKER://:9094
advertised=CLIENT://$host:9092,BROKER://$host:9094
if ((NODE_INDEX < VOTERS)); then
  roles+=,controller
  listeners+=,CONTROLLER://:9093
fi

if [[ -v EXTERNAL_PORT ]]; then
  read -ra hosts <<<"$EXTERNAL_HOSTS"
  external_host=${hosts[NODE_INDEX]:-$MACHINE_ADDRESS}
  [[ $external_host != *:* ]] || external_host=[$external_host]
  [[ $EXTERNAL_TYPE != NodePort ]] || EXTERNAL_PORT=$((EXTERNAL_PORT + NODE_INDEX))
  listeners+=,EXTERNAL://:9095
  advertised+=,EXTERNAL://$external_host:$EXTERNAL_PORT
fi

settings=("node.id=$NODE_INDEX" "process.roles=$roles")
settings+=("listeners=$listeners" "advertised.listeners=$advertised")

if [[ -v ZONE ]]; then
  [[ -n $ZONE ]] || fail "racksFromZones is set, but this pod has no label" \
    "topology.kubernetes.io/zone. Kubernetes copies it from the machine from version 1.35 on."
  settings+=("broker.rack=$ZONE")
fi

admin=("bootstrap.servers=$ADMIN_SERVERS" "security.protocol=$SECURITY_PROTOCOL")
if [[ $SECURITY_PROTOCOL == *SSL ]]; then
  admin+=(ssl.truststore.location=/etc/ottla/tls/ca.crt ssl.keystore.location=/etc/ottla/tls/tls.crt)
fi
if [[ $SECURITY_PROTOCOL == SASL_* ]]; then
  module="org.apache.kafka.common.security.scram.ScramLoginModule required"
  admin_password=$(quoted_password admin-password)
  options="username=\"node\" password=$(quoted_password node-password)"
  if [[ -e /etc/ottla/sasl/previous-node-password ]]; then
    options+=" previous_password=$(quoted_password previous-node-password)"
  fi
  # The setting sasl.jaas.config refers to this file, so no password is in the process's arguments.
  printf '%s\n' "$module $options user_admin=$admin_password;" >/tmp/jaas
  # A properties file takes one more level of backslashes.
  login="$module username=\"admin\" password=${admin_password//\\/\\\\};"
  admin+=(sasl.mechanism=SCRAM-SHA-512 "sasl.jaas.config=$login")
fi
printf '%s\n' "${admin[@]}" >/tmp/admin.properties

umask 007
exec ottla "$@" "${settings[@]/#/--set=}"
