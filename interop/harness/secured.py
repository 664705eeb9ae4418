"""One node of ordlog or Apache Kafka with ACLs, and with a listener for each way in."""

import base64
import http.client
import json
import ssl
from pathlib import Path
from typing import Any

from .broker import Broker
from .logins import PASSWORD, PLAIN_MODULE, PROTOCOLS, SCRAM_MODULE, WAYS, Login
from .processes import KAFKA, free_address, output, unique
from .waiting import wait_for

# Kafka knows its users of PLAIN from its settings alone.
KAFKAS_PLAIN_USER = "clerk"
KAFKAS_SESSION_S = 2


def write_certificates(ordlog: str, folder: Path) -> list[str]:
    """Returns the settings by which a broker on 127.0.0.1 uses them."""
    output(ordlog, "secure", str(folder), "--hosts", "127.0.0.1")
    return [
        "ssl.keystore.type=PEM",
        f"ssl.keystore.location={folder}/127.0.0.1.pem",
        "ssl.truststore.type=PEM",
        f"ssl.truststore.location={folder}/ca.pem",
    ]


class Secured(Broker):
    """Only Kafka has a port without security, as `address`, so only there do `admin`, `stored` and `tool` work."""

    def __init__(self, program: str, folder: Path, ordlog: str) -> None:
        super().__init__(program, folder)
        self._ordlog, self.etc, (node,) = ordlog, folder / "etc", self.nodes
        self.settings += [*write_certificates(ordlog, self.etc), "listener.name.mutual.ssl.client.auth=required"]
        self._ports = {listener: free_address() for listener in PROTOCOLS}
        listeners = ",".join(f"{listener}://{address}" for listener, address in self._ports.items())
        protocols = ",".join(f"{listener}:{protocol}" for listener, protocol in PROTOCOLS.items())
        password = (self.etc / "admin.password").read_text().strip()
        self.root = Login("plain", self._ports["SASL_SSL"], self.etc, "admin", password)
        if program == "kafka":
            listeners += f",PLAINTEXT://{node.address}"
            protocols += ",PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"
            self.settings += [f"listeners={listeners},CONTROLLER://{node.peer_address}", *_kafkas_security(password)]
        else:
            node.listeners, node.config = listeners, self.etc / "127.0.0.1.properties"
        self.settings += [f"advertised.listeners={listeners}", f"listener.security.protocol.map={protocols}"]

    def start(self) -> None:
        if self.program == "kafka":
            super().start()
        else:
            self.start_nodes(self.nodes)

    def run(self, arguments: str, login: Login | None = None, stdin: str = "") -> str:
        """Runs ordlog's command line, by default as the super user. The arguments are split at spaces."""
        return output(self._ordlog, *arguments.split(), *(login or self.root).flags(), stdin=stdin)

    def json(self, arguments: str, login: Login | None = None) -> Any:
        return json.loads(self.run(f"{arguments} --json", login))

    def root_tool(self, name: str, arguments: str) -> str:
        """Runs one of Kafka's tools as the super user."""
        connection = ["--bootstrap-server", self.root.address, "--command-config", self.root.properties()]
        return output(KAFKA, name, *arguments.split(), *connection)

    def create(self, partitions: int, prefix: str = "events") -> str:
        topic = unique(prefix)
        self.run(f"topic create {topic} --partitions {partitions}")
        return topic

    def login(self, way: str, user: str) -> Login:
        return Login(way, self._ports[WAYS[way][0]], self.etc, user)

    def add_user(self, way: str) -> Login:
        """A user who can come in that way, and has no rights."""
        if (self.program, way) == ("kafka", "plain"):
            return self.login(way, KAFKAS_PLAIN_USER)
        login = self.login(way, unique("shop"))
        if way == "mtls":
            output(self._ordlog, "secure", str(self.etc), "--client", login.user)
        elif way not in {"tls", "oauth"}:
            self.run(f"user add {login.user}", stdin=login.password)
            wait_for("the new user", lambda: self.user(login.user))
        return login

    def user(self, name: str) -> dict[str, Any] | None:
        return next((row for row in self.json("user list") if row["user"] == name), None)

    def allow(self, login: Login, rights: str) -> None:
        added = self.json(f"acl allow {login.principal} {rights}")
        # Kafka's broker learns of them after its controller has answered.
        wait_for("the ACLs", lambda: all(map(self.json("acl list").__contains__, added)))

    def https(self, address: str, path: str, login: Login | None = None) -> tuple[int, str]:
        """Asks a console that has this broker's certificate."""
        context = ssl.create_default_context(cafile=self.root.authority)
        connection, headers = http.client.HTTPSConnection(address, timeout=60, context=context), {}
        if login:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{login.user}:{login.password}".encode()).decode()
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read().decode()


def _kafkas_security(roots_password: str) -> list[str]:
    users = f'user_admin="{roots_password}" user_{KAFKAS_PLAIN_USER}="{PASSWORD}"'
    oauth_module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
    modules = {
        "sasl_ssl.plain": f"{PLAIN_MODULE} required {users}",
        "sasl_ssl.scram-sha-256": f"{SCRAM_MODULE} required",
        "sasl_ssl.scram-sha-512": f"{SCRAM_MODULE} required",
        "sasl_ssl.oauthbearer": f'{oauth_module} required unsecuredLoginStringClaim_sub="broker"',
        "sasl_plaintext.scram-sha-512": f"{SCRAM_MODULE} required",
    }
    return [
        *(f"listener.name.{name}.sasl.jaas.config={module};" for name, module in modules.items()),
        "listener.name.sasl_ssl.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_plaintext.sasl.enabled.mechanisms=SCRAM-SHA-512",
        f"connections.max.reauth.ms={KAFKAS_SESSION_S * 1000}",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        # The broker reaches its own controller without a login.
        "super.users=User:admin;User:ANONYMOUS",
        "offsets.topic.num.partitions=1",
    ]
