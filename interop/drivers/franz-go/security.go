package main

import (
	"crypto/tls"
	"crypto/x509"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// security reads the settings for TLS and SASL, which have librdkafka's names.
func security(given map[string]string) (settings []kgo.Opt) {
	if authority := given["ssl.ca.location"]; authority != "" {
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(authority)))
		if own := given["ssl.certificate.location"]; own != "" {
			config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(own, given["ssl.key.location"]))}
		}
		settings = append(settings, kgo.DialTLSConfig(config))
	}
	user, password := given["sasl.username"], given["sasl.password"]
	switch given["sasl.mechanisms"] {
	case "PLAIN":
		settings = append(settings, kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism()))
	case "SCRAM-SHA-256":
		settings = append(settings, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()))
	case "SCRAM-SHA-512":
		settings = append(settings, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism()))
	}
	if user != "" {
		// A producer retries a failed login for ever, and only logs it.
		settings = append(settings, kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelError, nil)))
	}
	return settings
}
