package main

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

var withTLS = flag.Bool("tls", false, "encrypt the clients' connections, and those between nodes")

// secure gives a broker's flags for TLS. Both brokers take the same, with certificates that ordlog has made.
func (c *cluster) secure(address, private string) []string {
	if c.tls == nil {
		check(exec.Command(*brokerProgram, "secure", c.folder, "--hosts", "127.0.0.1").Run())
		c.tls = &tls.Config{RootCAs: x509.NewCertPool()}
		c.tls.RootCAs.AppendCertsFromPEM(must(os.ReadFile(filepath.Join(c.folder, "ca.pem"))))
	}
	settings := fmt.Sprintf("listeners=SSL://%s,CONTROLLER://%s advertised.listeners=SSL://%[1]s "+
		"inter.broker.listener.name=SSL listener.security.protocol.map=SSL:SSL,CONTROLLER:PLAINTEXT "+
		"ssl.keystore.type=PEM ssl.keystore.location=%[3]s/127.0.0.1.pem "+
		"ssl.truststore.type=PEM ssl.truststore.location=%[3]s/ca.pem", address, private, c.folder)
	flags := []string{"--listen", "SSL://" + address}
	for _, setting := range strings.Fields(settings) {
		flags = append(flags, "-X", setting)
	}
	return flags
}

func (c *cluster) newClient(options ...kgo.Opt) *kgo.Client {
	if c.tls != nil {
		options = append(options, kgo.DialTLSConfig(c.tls))
	}
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(c.addresses...))...))
}

func (c *cluster) open(address string) net.Conn {
	if c.tls != nil {
		return must(tls.Dial("tcp", address, c.tls))
	}
	return must(net.Dial("tcp", address))
}
