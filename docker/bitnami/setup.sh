#!/bin/bash
# Stands in for the set-up of Bitnami's image, as far as ottla does not read its variables itself.
# The start script sources this file, and a wrapper may have run it before.
set -eo pipefail

bitnami_config=/opt/bitnami/kafka/config

# A variable that ends in _COMMAND holds a command, which prints the value of a setting.
export_command_outputs() {
  local pair variable value
  for pair in KAFKA_NODE_ID:NODE_ID KAFKA_BROKER_ID:BROKER_ID BROKER_ID:BROKER_ID NODE_ID:NODE_ID \
    KAFKA_CONTROLLER_QUORUM_VOTERS:CONTROLLER_QUORUM_VOTERS; do
    variable=${pair%:*}_COMMAND
    [[ -n ${!variable-} ]] || continue
    value=$(eval "${!variable}")
    export "KAFKA_CFG_${pair#*:}=$value"
  done
}

# Prints the settings with which a tool in this container connects to the listener for clients.
client_settings() {
  local listener=${KAFKA_CLIENT_LISTENER_NAME:-CLIENT} certificates extension=jks
  local protocol=$listener user=${KAFKA_CLIENT_USERS:-user} password=${KAFKA_CLIENT_PASSWORDS-}
  local enabled=${KAFKA_CFG_SASL_ENABLED_MECHANISMS:-SCRAM-SHA-512} mechanism module=scram.ScramLoginModule
  if [[ ,${KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP-} =~ ,\ *$listener:([A-Z_]+) ]]; then
    protocol=${BASH_REMATCH[1]}
  fi
  [[ ${KAFKA_TLS_TYPE-} != [Pp][Ee][Mm] ]] || extension=pem
  for certificates in /bitnami/kafka/config/certs "$bitnami_config/certs"; do
    [[ -e $certificates/kafka.keystore.$extension ]] || continue
    echo "ssl.keystore.location=$certificates/kafka.keystore.$extension"
    echo "ssl.truststore.location=${KAFKA_TLS_TRUSTSTORE_FILE:-$certificates/kafka.truststore.$extension}"
    printf '%s\n' ssl.{key,keystore,truststore}.password="${KAFKA_CERTIFICATE_PASSWORD-}"
  done
  [[ $protocol != *SSL && $protocol != SASL_PLAINTEXT ]] || echo "security.protocol=$protocol"
  [[ $protocol == SASL_* ]] || return 0
  [[ -z ${KAFKA_CLIENT_PASSWORDS_FILE-} ]] || password=$(<"$KAFKA_CLIENT_PASSWORDS_FILE")
  for mechanism in ${KAFKA_CLIENT_SASL_MECHANISM-} SCRAM-SHA-512 SCRAM-SHA-256 PLAIN; do
    [[ $enabled != *$mechanism* && -z ${KAFKA_CLIENT_SASL_MECHANISM-} ]] || break
  done
  [[ $mechanism != PLAIN ]] || module=plain.PlainLoginModule
  # The password is in quotes, and then in a properties file, so it is escaped twice.
  password=$(sed 's/[\\"]/\\&/g; s/\\/\\\\/g' <<<"${password%%[,;]*}")
  echo "sasl.mechanism=$mechanism"
  echo "sasl.jaas.config=org.apache.kafka.common.security.$module required" \
    "username=\"${user%%[,;]*}\" password=\"$password\";"
}

# Health checks pass these two files to the tools. A file that has been mounted or changed stays as it is.
write_client_files() {
  local file settings
  settings=$(client_settings)
  for file in "$bitnami_config"/{producer,consumer}.properties; do
    if [[ -n $settings && -w $file && $(<"$file") == bootstrap.servers=localhost:9092 ]]; then
      echo "$settings" >>"$file"
    fi
  done
}

# Runs the user's scripts, once for each data volume and before the broker starts.
run_init_scripts() {
  local script marker=/bitnami/kafka/.user_scripts_initialized
  [[ ! -e $marker ]] || return 0
  for script in /docker-entrypoint-initdb.d/*.sh; do
    if [[ -x $script ]]; then
      "$script"
    elif [[ -e $script ]]; then
      # shellcheck source=/dev/null
      . "$script"
    else
      return 0
    fi
  done
  touch "$marker"
}

# A wrapper that runs this script goes on to append to the settings file.
if [[ ${BASH_SOURCE[0]} == "$0" && ! -e $bitnami_config/server.properties && -w $bitnami_config ]]; then
  cp /usr/share/ottla/appended.properties "$bitnami_config/server.properties"
fi
export_command_outputs
write_client_files
run_init_scripts
