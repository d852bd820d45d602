package verbs

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"
)

// The SASL credentials. Mechanism is empty if the broker has neither TLS nor SASL.
var (
	Mechanism = os.Getenv("DRIVER_MECHANISM")
	User      = os.Getenv("DRIVER_USER")
	Password  = os.Getenv("DRIVER_PASSWORD")
)

// TLS returns a configuration that trusts the broker's certificate authority, or nil if Mechanism
// is empty.
func TLS() *tls.Config {
	if Mechanism == "" {
		return nil
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(Must(os.ReadFile(os.Getenv("DRIVER_CA_FILE")))) {
		log.Panic("DRIVER_CA_FILE holds no certificate")
	}
	return &tls.Config{RootCAs: roots}
}
