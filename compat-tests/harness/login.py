"""The credentials for a SASL_SSL listener, as settings for each kind of client."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

MECHANISMS = PLAIN, SCRAM_256, SCRAM_512 = "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"
"""The SASL mechanisms that take a password."""
OAUTHBEARER = "OAUTHBEARER"


@dataclass(frozen=True)
class Login:
    authority: Path
    """The PEM certificate that the client trusts."""
    mechanism: str
    user: str
    password: str

    def driver_environment(self) -> dict[str, str]:
        return {
            "DRIVER_CA_FILE": str(self.authority),
            "DRIVER_MECHANISM": self.mechanism,
            "DRIVER_USER": self.user,
            "DRIVER_PASSWORD": self.password,
        }

    def java_settings(self) -> dict[str, str]:
        return {
            "security.protocol": "SASL_SSL",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.authority),
            "sasl.mechanism": self.mechanism,
            "sasl.jaas.config": jaas(self.mechanism, username=self.user, password=self.password),
        }

    def librdkafka_settings(self) -> dict[str, str]:
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.authority),
            "sasl.mechanism": self.mechanism,
            "sasl.username": self.user,
            "sasl.password": self.password,
        }


def jaas(mechanism: str, **options: str) -> str:
    """A value for `sasl.jaas.config`."""
    module = {
        PLAIN: "plain.PlainLoginModule",
        SCRAM_256: "scram.ScramLoginModule",
        SCRAM_512: "scram.ScramLoginModule",
        OAUTHBEARER: "oauthbearer.OAuthBearerLoginModule",
    }[mechanism]
    pairs = "".join(f' {name}="{value}"' for name, value in options.items())
    return f"org.apache.kafka.common.security.{module} required{pairs};"


def kcat_flags(settings: Mapping[str, str]) -> list[str]:
    return [word for item in settings.items() for word in ("-X", "=".join(item))]
