"""The ways into a secured broker, and the settings by which each client takes them."""

import base64
import json
import shlex
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .processes import unique

# Each way's listener and SASL mechanism.
WAYS = {
    "tls": ("SSL", None),
    "mtls": ("MUTUAL", None),
    "plain": ("SASL_SSL", "PLAIN"),
    "scram256": ("SASL_SSL", "SCRAM-SHA-256"),
    "scram512": ("SASL_SSL", "SCRAM-SHA-512"),
    "scram512_bare": ("SASL_PLAINTEXT", "SCRAM-SHA-512"),
    "oauth": ("SASL_SSL", "OAUTHBEARER"),
}
PROTOCOLS = {"SSL": "SSL", "MUTUAL": "SSL", "SASL_SSL": "SASL_SSL", "SASL_PLAINTEXT": "SASL_PLAINTEXT"}
PASSWORD = "open-sesame"
PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"


@dataclass(frozen=True)
class Login:
    way: str
    address: str
    # What `ordlog secure` wrote.
    folder: Path
    user: str
    password: str = PASSWORD

    @property
    def protocol(self) -> str:
        return PROTOCOLS[WAYS[self.way][0]]

    @property
    def mechanism(self) -> str | None:
        return WAYS[self.way][1]

    @property
    def principal(self) -> str:
        """As ACLs name it, after `User:`."""
        return {"tls": "ANONYMOUS", "mtls": f"CN={self.user}"}.get(self.way, self.user)

    @property
    def authority(self) -> Path:
        return self.folder / "ca.pem"

    @property
    def certificate(self) -> Path:
        return self.folder / f"{self.user}.client.pem"

    def java(self) -> dict[str, str]:
        settings = {"bootstrap.servers": self.address, "security.protocol": self.protocol}
        if self.protocol.endswith("SSL"):
            settings |= {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(self.authority)}
        if self.way == "mtls":
            settings |= {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(self.certificate)}
        if self.mechanism:
            settings["sasl.mechanism"] = self.mechanism
        if self.mechanism and self.way != "oauth":
            module = PLAIN_MODULE if self.way == "plain" else SCRAM_MODULE
            settings["sasl.jaas.config"] = f'{module} required username="{self.user}" password="{self.password}";'
        return settings

    def librdkafka(self) -> dict[str, str]:
        settings = {"bootstrap.servers": self.address, "security.protocol": self.protocol}
        if self.protocol.endswith("SSL"):
            settings["ssl.ca.location"] = str(self.authority)
        if self.way == "mtls":
            settings |= dict.fromkeys(["ssl.certificate.location", "ssl.key.location"], str(self.certificate))
        if self.mechanism:
            settings |= {"sasl.mechanisms": self.mechanism, "sasl.username": self.user, "sasl.password": self.password}
        return settings

    def kafkajs(self) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        if self.protocol.endswith("SSL"):
            settings["ssl"] = {"ca": self.authority.read_text()}
        if self.way == "mtls":
            settings["ssl"] |= dict.fromkeys(["cert", "key"], self.certificate.read_text())
        if self.mechanism:
            settings["sasl"] = {"mechanism": self.mechanism.lower(), "username": self.user, "password": self.password}
        return settings

    def options(self, client: str) -> dict[str, Any]:
        """For a driver."""
        settings = {"java": self.java, "kafkajs": self.kafkajs}.get(client, self.librdkafka)()
        return {"broker": self.address, "settings": settings}

    def kcat(self) -> list[str]:
        """Its command, up to the mode."""
        return ["kcat", *(word for name, value in self.librdkafka().items() for word in ("-X", f"{name}={value}"))]

    def properties(self) -> str:
        """The path of a file that both Kafka's tools and ordlog read."""
        path = self.folder / f"{unique(self.user)}.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in self.java().items()))
        return str(path)

    def flags(self) -> list[str]:
        """For ordlog's command line."""
        token = ["--token-command", shlex.join(["echo", unsigned_token(self.user)])] if self.way == "oauth" else []
        return ["--config", self.properties(), *token]


def unsigned_token(user: str) -> str:
    """A JWT for an hour, which Kafka's default validator believes."""
    now = int(time.time())
    parts = [{"alg": "none"}, {"sub": user, "iat": now - 60, "exp": now + 3600}]
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)
